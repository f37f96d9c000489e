//! Why a layer does not serve a request.

use crate::Error;

pub(super) struct Denial {
    pub error: Error,
    /// What the client is told in place of the error's usual text.
    pub text: Option<String>,
}

impl Denial {
    pub fn bad_request(text: String) -> Self {
        Self { error: Error::key(&text), text: Some(text) }
    }
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self { error, text: None }
    }
}
