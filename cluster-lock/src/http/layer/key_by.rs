//! How a layer tells callers apart.

use std::fmt::{self, Display};
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use super::denial::Denial;
use crate::Error;
use crate::http::ClientIp;
use crate::key::Key;

/// The part of a request that a layer's key is made from.
///
/// A request that lacks it, or whose key would pass 1,024 bytes, gets a 400.
#[derive(Clone)]
pub struct KeyBy(Arc<Extract>);

/// Makes the key from the request and the text that begins it.
type Extract = dyn Fn(&Parts, &str) -> Result<Key, Denial> + Send + Sync;

impl KeyBy {
    /// One key for all requests.
    pub fn nothing() -> Self {
        // A lock goes by the layer's bare name. A limit has no key prefix, and needs no key.
        Self::new(|_, key_prefix| match key_prefix.strip_suffix(':') {
            Some(name) => key(name, ""),
            None => Ok(Key::whole()),
        })
    }

    /// The client's address, as [`ClientIp`] finds it.
    pub fn client_ip() -> Self {
        Self::new(|request, key_prefix| key(key_prefix, ClientIp::of(request)?))
    }

    /// The value of a header, which a request must have exactly once.
    ///
    /// A client can send any value, so use one that your gateway sets or that a layer
    /// before this one has checked. The value is stored and logged as part of the key.
    pub fn header(name: &str) -> Self {
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| Error::config("header", format!("{name:?} is not a header name")));
        Self::new(move |request, key_prefix| {
            let name = name.as_ref().map_err(Error::clone)?;
            let bad = |fault| Denial::bad_request(format!("the {name} header {fault}"));
            let mut values = request.headers.get_all(name).iter();
            let value = match (values.next(), values.next()) {
                (Some(value), None) if !value.is_empty() => value.as_bytes(),
                // The handler might read a different one of the values than this layer did.
                (_, Some(_)) => return Err(bad("is repeated")),
                _ => return Err(bad("is missing")),
            };
            let text = str::from_utf8(value).map_err(|_| bad("is not UTF-8"))?;
            key(key_prefix, text).map_err(|_| bad("is too long"))
        })
    }

    /// The route that axum matched, such as `/users/{id}`.
    ///
    /// Add the layer with `Router::layer` or `Router::route_layer`, which run after routing.
    /// Requests that match no route share one key.
    #[cfg(feature = "axum")]
    pub fn route() -> Self {
        use axum::extract::MatchedPath;

        Self::new(|request, key_prefix| {
            let route = request.extensions.get().map(MatchedPath::as_str);
            key(key_prefix, route.unwrap_or("unmatched"))
        })
    }

    /// Whatever `part` finds in the request, such as the signed-in user.
    ///
    /// ```
    /// use cluster_lock::http::KeyBy;
    ///
    /// #[derive(Clone)]
    /// struct User {
    ///     id: u64,
    /// }
    ///
    /// let by_user = KeyBy::request(|request| Some(request.extensions.get::<User>()?.id));
    /// ```
    pub fn request<K: Display>(part: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        Self::new(move |request, key_prefix| {
            let absent = || Error::key("the request has no value for it");
            let key = key(key_prefix, part(request).ok_or_else(absent)?)?;
            if key.len() == key_prefix.len() {
                return Err(absent().into());
            }
            Ok(key)
        })
    }

    fn new(extract: impl Fn(&Parts, &str) -> Result<Key, Denial> + Send + Sync + 'static) -> Self {
        Self(Arc::new(extract))
    }

    pub(super) fn key(&self, request: &Parts, key_prefix: &str) -> Result<Key, Denial> {
        self.0(request, key_prefix)
    }
}

fn key(key_prefix: &str, part: impl Display) -> Result<Key, Denial> {
    Ok(Key::new(format_args!("{key_prefix}{part}"))?)
}

impl fmt::Debug for KeyBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyBy").finish_non_exhaustive()
    }
}
