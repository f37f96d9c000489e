//! One ZooKeeper server.
