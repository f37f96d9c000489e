//! Redis as it is run in production: replicated, sharded, encrypted and locked down.

mod oversight;
