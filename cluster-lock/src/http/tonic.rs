//! [`ClientIp`], [`Error`] and the layers in tonic.

use tonic::server::NamedService;
use tonic::{Request, Status};

use super::refusal::Refusal;
use super::{ClientIp, HoldService, RateLimitService, grpc};
use crate::Error;

/// The status that a layer would answer with. It names no key and no backend.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::from_header_map(&grpc::trailers(&Refusal::new(&error))).expect("a status of ours")
    }
}

impl<T> TryFrom<&Request<T>> for ClientIp {
    type Error = Error;

    fn try_from(request: &Request<T>) -> Result<Self, Error> {
        Self::find(request.extensions(), request.metadata().as_ref())
    }
}

impl<S: NamedService> NamedService for HoldService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: NamedService> NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}
