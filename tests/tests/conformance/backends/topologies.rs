//! Redis behind Sentinel, as a Cluster and over TLS.
