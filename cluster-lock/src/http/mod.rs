//! Guards for HTTP routes.
