//! Finding the primary that owns a key: the one server, the one that Sentinels name, or a shard.

#[cfg(feature = "cluster")]
mod cluster;
#[cfg(any(feature = "sentinel", feature = "cluster"))]
mod peers;
#[cfg(feature = "sentinel")]
mod sentinel;

use std::sync::Arc;

use super::address::Shape;
use super::connection::Node;
use super::primary::Context;
use super::script::Job;
use crate::backend::Fault;

#[derive(Clone)]
pub struct Topology {
    pub context: Arc<Context>,
    nodes: Nodes,
}

#[derive(Clone)]
enum Nodes {
    One(Arc<Node>),
    #[cfg(feature = "cluster")]
    Cluster(Arc<cluster::Cluster>),
}

impl Topology {
    pub fn new(context: Context) -> Self {
        let context = Arc::new(context);
        let one = |locator| Nodes::One(Node::new(&context, locator));
        let nodes = match &context.address.shape {
            Shape::Single => one(Arc::new(context.address.dialer.clone())),
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(url) => one(Arc::new(sentinel::Monitor::new(&context.address, url))),
            #[cfg(feature = "cluster")]
            Shape::Cluster(seeds) => Nodes::Cluster(cluster::Cluster::new(&context, seeds)),
        };
        Self { context, nodes }
    }

    pub fn submit(&self, job: Job) {
        match &self.nodes {
            Nodes::One(node) => node.submit(job),
            #[cfg(feature = "cluster")]
            Nodes::Cluster(cluster) => cluster.submit(job),
        }
    }

    pub async fn primaries(&self) -> Result<Vec<Arc<Node>>, Fault> {
        match &self.nodes {
            Nodes::One(node) => Ok(vec![node.clone()]),
            #[cfg(feature = "cluster")]
            Nodes::Cluster(cluster) => cluster.primaries().await,
        }
    }
}
