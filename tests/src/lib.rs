//! Servers, proxies and child processes for the tests.
