//! One ticket's node: making it, finding its turn, keeping it and removing it.
//!
//! zookeeper-client sends a request when its method is called, and the server keeps their order.
//! So requests that are made before the first is awaited share a round trip.

use std::sync::Arc;
use std::time::Duration;

use zookeeper_client::{CreateMode, Error, MultiWriteError, MultiWriteResult, SessionId};

use super::Ensemble;
use super::connection::{Connection, Watch, found};
use super::layout::{Folder, NodeData, name_prefix};
use super::queue::{NodeQueue, NodeState, WatchTarget};
use crate::Holder;
use crate::backend::{Answer, Confirmation, Ticket};

pub(super) struct Contender {
    pub ensemble: Arc<Ensemble>,
    pub ticket: Arc<Ticket>,
    pub folder: Folder,
    /// The session in which a node may exist. Set before the request that creates it is sent.
    session: Option<SessionId>,
    /// Set once the node is known to exist.
    node: Option<Node>,
    pub waiting: Option<Waiting>,
}

/// A refusal, which stands until its watch fires.
pub(super) struct Waiting {
    pub watch: Watch,
    holder: Option<Holder>,
}

struct Node {
    name: String,
    data: NodeData,
    /// Writes name the version that they replace, so that none can erase a revocation.
    version: i32,
    /// The call that inherited the lease, if the node's data names one.
    successor: Option<String>,
    /// It was made together with its folder, and may well still be alone there.
    made_folder: bool,
}

/// How an attempt to make a node ended.
enum Creation {
    /// The node has the key to itself.
    Alone,
    Joined(NodeQueue),
    /// It would have had to wait, and may not. No node was made.
    Refused(NodeQueue),
}

impl Contender {
    pub fn new(ensemble: Arc<Ensemble>, ticket: Arc<Ticket>, folder: Folder) -> Self {
        Self { ensemble, ticket, folder, session: None, node: None, waiting: None }
    }

    pub fn may_have_node(&self) -> bool {
        self.session.is_some()
    }

    /// Asks for the key. The answer is `None` if the ticket has lost its node, and the next call
    /// then makes a new one.
    pub async fn acquire(
        &mut self,
        connection: &Arc<Connection>,
        may_wait: bool,
    ) -> Result<Option<Answer>, Error> {
        let had_node = self.node.is_some();
        self.reconcile(connection).await?;
        if let Some(waiting) = &self.waiting {
            return Ok(Some(refusal(waiting.holder.clone())));
        }
        let granted = Answer::Granted(Confirmation::new(connection.valid_for));
        let created = self.node.is_none();
        let mut queue = match (created, had_node) {
            (true, true) => return Ok(None),
            (true, false) => match self.create(connection, may_wait).await? {
                Creation::Alone => return Ok(Some(granted)),
                Creation::Joined(queue) => queue,
                Creation::Refused(queue) => {
                    return Ok(Some(refusal(self.holder(connection, &queue).await)));
                }
            },
            (false, _) => connection.queue(&self.folder).await?,
        };

        let mut watching: Option<(WatchTarget, Waiting)> = None;
        while let Some(node) = &mut self.node {
            match (queue.state_of(&node.name), watching.take()) {
                (NodeState::Missing, _) => _ = self.leave(connection).await?,
                // A lease counts from a write to the leader. The creation was one, so no other is needed.
                (NodeState::Admitted { awaited: false }, None) if created => {
                    return Ok(Some(granted));
                }
                (NodeState::Admitted { .. }, _) => {
                    node.data.set_holder(&self.ticket.name);
                    return Ok(self.write(connection).await?.map(|_| granted));
                }
                (NodeState::Waiting(_), _) if !may_wait => {
                    let holder = self.holder(connection, &queue).await;
                    self.leave(connection).await?;
                    return Ok(Some(refusal(holder)));
                }
                (NodeState::Waiting(target), Some((watched, waiting))) if target == watched => {
                    return Ok(Some(refusal(self.waiting.insert(waiting).holder.clone())));
                }
                // The change may come before the watch is set, so the queue is read again after it.
                (NodeState::Waiting(target), _) => {
                    let (watch, holder, again) = tokio::join!(
                        biased;
                        connection.watch(&self.folder, &target),
                        self.holder(connection, &queue),
                        connection.queue(&self.folder),
                    );
                    watching = watch?.map(|watch| (target, Waiting { watch, holder }));
                    queue = again?;
                }
            }
        }
        Ok(None)
    }

    /// Whether the node is still there and not revoked, in a session that is alive.
    pub async fn renew(
        &mut self,
        connection: &Connection,
        successor: Option<String>,
    ) -> Result<bool, Error> {
        self.reconcile(connection).await?;
        let Some(node) = &mut self.node else {
            return Ok(false);
        };
        if node.successor != successor {
            node.data.set_holder(successor.as_deref().unwrap_or(&self.ticket.name));
            node.successor = successor;
            return Ok(self.fence(connection).await?.is_some());
        }
        let path = self.folder.child(&node.name);
        let (data, confirmed) =
            tokio::join!(connection.data(&path), connection.confirm(self.ensemble.layout.root()));
        match data? {
            Some((data, _)) if !data.revoked => Ok(found(confirmed)?.is_some()),
            _ => Ok(false),
        }
    }

    /// The id of a write to the node, unless it is gone or revoked. Each write has a higher one.
    pub async fn fence(&mut self, connection: &Connection) -> Result<Option<u64>, Error> {
        self.reconcile(connection).await?;
        let id = self.write(connection).await?;
        Ok(id.filter(|_| self.node.as_ref().is_some_and(|node| !node.data.revoked)))
    }

    /// Removes the node, and the folder if that empties it. Tells whether there was a node.
    pub async fn leave(&mut self, connection: &Connection) -> Result<bool, Error> {
        self.waiting = None;
        self.reconcile(connection).await?;
        let existed = match &self.node {
            Some(node) => self.remove(connection, node).await?,
            None => false,
        };
        self.forget();
        Ok(existed)
    }

    /// Catches up with what an earlier connection left open: whether the session has expired, and
    /// whether an unanswered creation took place.
    async fn reconcile(&mut self, connection: &Connection) -> Result<(), Error> {
        if self.session != Some(connection.client.session_id()) {
            self.forget();
        } else if self.node.is_none() {
            let name_prefix = name_prefix(&self.ticket);
            let mut names = connection.children(&self.folder.path).await?.into_iter();
            match names.find(|name| name.starts_with(&name_prefix)) {
                Some(name) => self.node = Some(Node::new(name, self.data(), false)),
                None => self.forget(),
            }
        }
        Ok(())
    }

    pub fn forget(&mut self) {
        (self.session, self.node, self.waiting) = (None, None, None);
    }

    fn data(&self) -> NodeData {
        let mut data = NodeData::default();
        data.set_holder(&self.ticket.name);
        data
    }

    async fn create(&mut self, connection: &Connection, may_wait: bool) -> Result<Creation, Error> {
        let (name_prefix, data) = (name_prefix(&self.ticket), self.data());
        let (path, bytes) = (self.folder.child(&name_prefix), data.to_bytes());
        let as_node = CreateMode::EphemeralSequential.with_acls(connection.acls);
        // The server removes a container whose last node went with its session.
        let as_folder = CreateMode::Container.with_acls(connection.acls);
        self.session = Some(connection.client.session_id());
        loop {
            // A free key has no folder, so one write both takes it and shows that it was free.
            let mut both = connection.client.new_multi_writer();
            both.add_create(&self.folder.path, self.folder.title.as_bytes(), &as_folder)?;
            both.add_create(&path, &bytes, &as_node)?;
            match both.commit().await.map_err(Error::from) {
                Ok(mut results) => {
                    let Some(MultiWriteResult::Create { mut path, .. }) = results.pop() else {
                        return Err(Error::RuntimeInconsistent);
                    };
                    let name = path.split_off(self.folder.path.len() + 1);
                    self.node = Some(Node::new(name, data, true));
                    return Ok(Creation::Alone);
                }
                Err(Error::NoNode) => self.ensemble.make_root(connection).await?,
                Err(Error::NodeExists) => {
                    // The node of a call that gives up would refuse others until it was removed.
                    // Even a follower's queue is fresh here: a failed write goes through the leader
                    // too, and is answered only after all the writes before it are applied.
                    if !may_wait {
                        let queue = connection.queue(&self.folder).await?;
                        if !queue.has_room_for(self.ticket.terms.rule) {
                            self.forget();
                            return Ok(Creation::Refused(queue));
                        }
                    }
                    let creating = connection.client.create(&path, &bytes, &as_node);
                    let (created, names) =
                        tokio::join!(creating, connection.children(&self.folder.path));
                    if let Some((_, sequence)) = found(created)? {
                        let names = names?;
                        let listed =
                            names.iter().find(|name| name.starts_with(&name_prefix)).cloned();
                        let name = listed.unwrap_or_else(|| format!("{name_prefix}{sequence}"));
                        self.node = Some(Node::new(name, data, false));
                        return Ok(Creation::Joined(NodeQueue::new(names)));
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn remove(&self, connection: &Connection, node: &Node) -> Result<bool, Error> {
        let path = self.folder.child(&node.name);
        if node.made_folder {
            let mut both = connection.client.new_multi_writer();
            both.add_delete(&path, None)?;
            both.add_delete(&self.folder.path, None)?;
            match both.commit().await {
                Ok(_) => return Ok(true),
                Err(MultiWriteError::OperationFailed { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        // Deleting the folder fails, harmlessly, unless it is empty.
        let (removed, _) = tokio::join!(
            connection.client.delete(&path, None),
            connection.client.delete(&self.folder.path, None),
        );
        Ok(found(removed)?.is_some())
    }

    /// Writes the data, and returns the id of that write, or `None` if the node is gone.
    async fn write(&mut self, connection: &Connection) -> Result<Option<u64>, Error> {
        while let Some(node) = &mut self.node {
            let (path, bytes) = (self.folder.child(&node.name), node.data.to_bytes());
            match connection.client.set_data(&path, &bytes, Some(node.version)).await {
                Ok(stat) => {
                    node.version = stat.version;
                    return Ok(Some(stat.mzxid as u64));
                }
                // The node was changed by a revocation, or by a write of ours whose reply was lost.
                Err(Error::BadVersion) => {
                    if let Some((data, version)) = connection.data(&path).await? {
                        node.data.revoked |= data.revoked;
                        node.version = version;
                    }
                }
                Err(Error::NoNode) => _ = self.leave(connection).await?,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Who is at the head of `queue`.
    async fn holder(&self, connection: &Connection, queue: &NodeQueue) -> Option<Holder> {
        let path = self.folder.child(&queue.first()?.name);
        connection.data(&path).await.ok()??.0.holder()
    }
}

impl Node {
    fn new(name: String, data: NodeData, made_folder: bool) -> Self {
        Self { name, data, version: 0, successor: None, made_folder }
    }
}

/// There is no need to ask again until the watch fires.
fn refusal(holder: Option<Holder>) -> Answer {
    Answer::Refused { ask_again: Duration::MAX, holder: holder.map(Box::new) }
}
