//! Listing, inspecting and revoking.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::timeout;
use zookeeper_client::Error;

use super::connection::{Connection, found};
use super::layout::{Folder, NodeData, is_cut_short, resource_of};
use super::queue::QueuedNode;
use super::{Ensemble, ZooKeeper, diagnosis};
use crate::backend::{
    Admin, Cursor, Diagnosis, Fault, FaultKind, Holding, LockStatus, Outcome, Page, Pattern,
    Resource, Rule,
};

const PAGE: usize = 128;
/// The most holders, and the most waiters, that are described for one key.
const MOST_DESCRIBED: usize = 1000;
/// This is less than a caller waits, or a revocation that was given up could stop a later holder.
/// It is more than it takes to skip one silent server.
const CONNECT_WITHIN: Duration = Duration::from_secs(4);

/// ZooKeeper gives the names of all folders at once. Only their contents come in pages.
#[derive(Clone)]
struct Scan {
    names: Arc<[String]>,
    done: usize,
}

impl Admin for ZooKeeper {
    fn scan(&self, pattern: Pattern, cursor: Option<Cursor>) -> Outcome<'_, Page> {
        let scan = cursor.and_then(|cursor| cursor.0.downcast_ref().cloned());
        self.administer(async move |console| console.page(&pattern, scan).await)
    }

    fn inspect(&self, resource: Resource) -> Outcome<'_, Option<LockStatus>> {
        self.administer(async move |console| console.status(&resource).await)
    }

    fn revoke(&self, resource: Resource) -> Outcome<'_, Vec<Holding>> {
        let folder = self.0.layout.folder(&resource);
        self.administer(async move |console| {
            let (holders, _) = console.connection.queue(&folder).await?.split();
            let marking = holders.iter().map(|node| console.mark(&folder, node));
            Ok(try_join_all(marking).await?.into_iter().flatten().collect())
        })
    }

    fn diagnose(&self) -> Outcome<'_, Diagnosis> {
        self.administer(async |Console { ensemble, connection }| {
            diagnosis::examine(&ensemble, &connection).await
        })
    }
}

impl ZooKeeper {
    fn administer<T, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        work: impl FnOnce(Console) -> F + Send + 'static,
    ) -> Outcome<'_, T> {
        let ensemble = &self.0;
        Box::pin(async move {
            let connection = timeout(CONNECT_WITHIN, ensemble.session.connection()).await;
            let connection = connection.map_err(|_| {
                let cause = format!("{}: no server answered in time", ensemble.address);
                Fault::new(FaultKind::Down, cause)
            })??;
            // A follower may lag behind. What follows queues behind this request.
            drop(connection.client.sync("/"));
            let outcome = work(Console { ensemble: ensemble.clone(), connection }).await;
            outcome.map_err(|error| ensemble.address.fault(&error))
        })
    }
}

struct Console {
    ensemble: Arc<Ensemble>,
    connection: Arc<Connection>,
}

impl Console {
    async fn page(&self, pattern: &Pattern, scan: Option<Scan>) -> Result<Page, Error> {
        let Scan { names, done } = match scan {
            Some(scan) => scan,
            None => {
                let mut names = self.connection.children(self.ensemble.layout.root()).await?;
                let matches = |resource: Resource| pattern.matches(&resource.key);
                names.retain(|name| is_cut_short(name) || resource_of(name).is_some_and(matches));
                Scan { names: names.into(), done: 0 }
            }
        };
        let end = names.len().min(done + PAGE);
        let statuses = try_join_all(names[done..end].iter().map(|name| self.listed(name))).await?;
        Ok(Page {
            locks: statuses.into_iter().flatten().collect(),
            next: (end < names.len()).then(|| Cursor(Arc::new(Scan { names, done: end }))),
        })
    }

    async fn listed(&self, name: &str) -> Result<Option<LockStatus>, Error> {
        let resource = if is_cut_short(name) {
            let path = self.ensemble.layout.in_root(name);
            let folder = found(self.connection.client.get_data(&path).await)?;
            folder.and_then(|(title, _)| resource_of(&String::from_utf8_lossy(&title)))
        } else {
            resource_of(name)
        };
        match resource {
            Some(resource) => self.status(&resource).await,
            None => Ok(None),
        }
    }

    async fn status(&self, resource: &Resource) -> Result<Option<LockStatus>, Error> {
        let folder = self.ensemble.layout.folder(resource);
        let queue = self.connection.queue(&folder).await?;
        let shared = queue.first().is_some_and(|first| first.rule == Rule::Shared);
        let (holders, waiters) = queue.split();
        let (holders, waiters) =
            tokio::try_join!(self.describe(&folder, &holders), self.describe(&folder, &waiters))?;
        let waiters: Vec<_> = waiters.into_iter().filter_map(|each| each.holder).collect();
        let in_use = !holders.is_empty() || !waiters.is_empty();
        Ok(in_use.then(|| LockStatus::new(resource, shared, holders, waiters)))
    }

    async fn describe(&self, folder: &Folder, nodes: &[QueuedNode]) -> Result<Vec<Holding>, Error> {
        let reading = nodes.iter().take(MOST_DESCRIBED).map(|node| async {
            let data = self.connection.data(&folder.child(&node.name)).await?;
            Ok::<_, Error>(data.map(|(data, _)| holding(node, &data)))
        });
        Ok(try_join_all(reading).await?.into_iter().flatten().collect())
    }

    /// Marks a node as revoked, unless it has gone.
    async fn mark(&self, folder: &Folder, node: &QueuedNode) -> Result<Option<Holding>, Error> {
        let path = folder.child(&node.name);
        let Some((mut data, _)) = self.connection.data(&path).await? else {
            return Ok(None);
        };
        data.revoked = true;
        let marking = self.connection.client.set_data(&path, &data.to_bytes(), None);
        Ok(found(marking.await)?.map(|_| holding(node, &data)))
    }
}

fn holding(node: &QueuedNode, data: &NodeData) -> Holding {
    Holding {
        holder: data.holder(),
        expires_in: None,
        finished: false,
        done: false,
        id: node.name.clone().into(),
    }
}
