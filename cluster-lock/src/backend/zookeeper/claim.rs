//! One ticket's node: making it, finding its turn, keeping it and removing it.
//!
//! zookeeper-client sends a request when its method is called, and the server keeps their order.
//! So requests that are made before the first is awaited share a round trip.

use std::sync::Arc;
use std::time::Duration;

use zookeeper_client::{CreateMode, Error, MultiWriteError, MultiWriteResult, SessionId};

use super::Ensemble;
use super::layout::{Folder, Note, stem};
use super::line::{Cue, Line, Turn};
use super::link::{Alarm, Link, found};
use crate::Holder;
use crate::backend::{Answer, Confirmation, Ticket};

pub(super) struct Claim {
    pub ensemble: Arc<Ensemble>,
    pub ticket: Arc<Ticket>,
    pub folder: Folder,
    /// The session in which a node may exist. Set before the request that creates it is sent.
    session: Option<SessionId>,
    /// Set once the node is known to exist.
    node: Option<Node>,
    pub wait: Option<Wait>,
}

/// A refusal, which stands until its alarm rings.
pub(super) struct Wait {
    pub alarm: Alarm,
    holder: Option<Holder>,
}

struct Node {
    name: String,
    note: Note,
    /// Writes name the version that they replace, so that none can erase a revocation.
    version: i32,
    /// The call that the note names, if that is not the ticket's.
    successor: Option<String>,
    /// It was made together with its folder, and may well still be alone there.
    founder: bool,
}

/// How an attempt to make a node ended.
enum Arrival {
    /// The node has the key to itself.
    Alone,
    Joined(Line),
    /// It would have had to wait, and may not. No node was made.
    TurnedAway(Line),
}

impl Claim {
    pub fn new(ensemble: Arc<Ensemble>, ticket: Arc<Ticket>, folder: Folder) -> Self {
        Self { ensemble, ticket, folder, session: None, node: None, wait: None }
    }

    pub fn may_have_node(&self) -> bool {
        self.session.is_some()
    }

    /// `None` if the ticket has lost its node. The next call makes a new one.
    pub async fn acquire(
        &mut self,
        link: &Arc<Link>,
        queue: bool,
    ) -> Result<Option<Answer>, Error> {
        let had_node = self.node.is_some();
        self.recall(link).await?;
        if let Some(wait) = &self.wait {
            return Ok(Some(refusal(wait.holder.clone())));
        }
        let granted = Answer::Granted(Confirmation::new(link.valid_for));
        let created = self.node.is_none();
        let mut line = match (created, had_node) {
            (true, true) => return Ok(None),
            (true, false) => match self.create(link, queue).await? {
                Arrival::Alone => return Ok(Some(granted)),
                Arrival::Joined(line) => line,
                Arrival::TurnedAway(line) => {
                    return Ok(Some(refusal(self.holder(link, &line).await)));
                }
            },
            (false, _) => link.line(&self.folder).await?,
        };

        let mut watching: Option<(Cue, Wait)> = None;
        while let Some(node) = &mut self.node {
            match (line.turn_of(&node.name), watching.take()) {
                (Turn::Missing, _) => _ = self.leave(link).await?,
                // A grant counts from a write, and the creation was one.
                (Turn::Admitted { awaited: false }, None) if created => return Ok(Some(granted)),
                (Turn::Admitted { .. }, _) => {
                    node.note.sign(&self.ticket.name);
                    return Ok(self.write(link).await?.map(|_| granted));
                }
                (Turn::Waiting(_), _) if !queue => {
                    let holder = self.holder(link, &line).await;
                    self.leave(link).await?;
                    return Ok(Some(refusal(holder)));
                }
                (Turn::Waiting(cue), Some((watched, wait))) if cue == watched => {
                    return Ok(Some(refusal(self.wait.insert(wait).holder.clone())));
                }
                // The cue may come before the watch is set, so the line is read again after it.
                (Turn::Waiting(cue), _) => {
                    let (alarm, holder, again) = tokio::join!(
                        biased;
                        link.watch(&self.folder, &cue),
                        self.holder(link, &line),
                        link.line(&self.folder),
                    );
                    watching = alarm?.map(|alarm| (cue, Wait { alarm, holder }));
                    line = again?;
                }
            }
        }
        Ok(None)
    }

    /// Whether the node is still there and not revoked, in a session that is alive.
    pub async fn renew(&mut self, link: &Link, successor: Option<String>) -> Result<bool, Error> {
        self.recall(link).await?;
        let Some(node) = &mut self.node else {
            return Ok(false);
        };
        if node.successor != successor {
            node.note.sign(successor.as_deref().unwrap_or(&self.ticket.name));
            node.successor = successor;
            return Ok(self.fence(link).await?.is_some());
        }
        let path = self.folder.child(&node.name);
        let (note, confirmed) =
            tokio::join!(link.note(&path), link.confirm(self.ensemble.layout.root()));
        match note? {
            Some((note, _)) if !note.revoked => Ok(found(confirmed)?.is_some()),
            _ => Ok(false),
        }
    }

    /// The id of a write to the node, unless it is gone or revoked. Each write has a higher one.
    pub async fn fence(&mut self, link: &Link) -> Result<Option<u64>, Error> {
        self.recall(link).await?;
        let id = self.write(link).await?;
        Ok(id.filter(|_| self.node.as_ref().is_some_and(|node| !node.note.revoked)))
    }

    /// Removes the node, and the folder if that empties it. Tells whether there was a node.
    pub async fn leave(&mut self, link: &Link) -> Result<bool, Error> {
        self.wait = None;
        self.recall(link).await?;
        let existed = match &self.node {
            Some(node) => self.remove(link, node).await?,
            None => false,
        };
        self.forget();
        Ok(existed)
    }

    /// Catches up with what an earlier link left open: whether the session has expired, and
    /// whether an unanswered creation took place.
    async fn recall(&mut self, link: &Link) -> Result<(), Error> {
        if self.session != Some(link.client.session_id()) {
            self.forget();
        } else if self.node.is_none() {
            let stem = stem(&self.ticket);
            let mut names = link.children(&self.folder.path).await?.into_iter();
            match names.find(|name| name.starts_with(&stem)) {
                Some(name) => self.node = Some(Node::new(name, self.note(), false)),
                None => self.forget(),
            }
        }
        Ok(())
    }

    pub fn forget(&mut self) {
        (self.session, self.node, self.wait) = (None, None, None);
    }

    fn note(&self) -> Note {
        let mut note = Note::default();
        note.sign(&self.ticket.name);
        note
    }

    async fn create(&mut self, link: &Link, queue: bool) -> Result<Arrival, Error> {
        let (stem, note) = (stem(&self.ticket), self.note());
        let (path, data) = (self.folder.child(&stem), note.to_bytes());
        let as_node = CreateMode::EphemeralSequential.with_acls(link.acls);
        // The server removes a container whose last node went with its session.
        let as_folder = CreateMode::Container.with_acls(link.acls);
        self.session = Some(link.client.session_id());
        loop {
            // A free key has no folder, so one write both takes it and shows that it was free.
            let mut both = link.client.new_multi_writer();
            both.add_create(&self.folder.path, self.folder.title.as_bytes(), &as_folder)?;
            both.add_create(&path, &data, &as_node)?;
            match both.commit().await.map_err(Error::from) {
                Ok(mut results) => {
                    let Some(MultiWriteResult::Create { mut path, .. }) = results.pop() else {
                        return Err(Error::RuntimeInconsistent);
                    };
                    let name = path.split_off(self.folder.path.len() + 1);
                    self.node = Some(Node::new(name, note, true));
                    return Ok(Arrival::Alone);
                }
                Err(Error::NoNode) => self.ensemble.make_root(link).await?,
                Err(Error::NodeExists) => {
                    // The node of a call that gives up would refuse others until it was removed.
                    // Even a follower's line is fresh here: a failed write goes through the leader
                    // too, and is answered only after all the writes before it are applied.
                    if !queue {
                        let line = link.line(&self.folder).await?;
                        if !line.has_room_for(self.ticket.terms.rule) {
                            self.forget();
                            return Ok(Arrival::TurnedAway(line));
                        }
                    }
                    let creating = link.client.create(&path, &data, &as_node);
                    let (created, names) = tokio::join!(creating, link.children(&self.folder.path));
                    if let Some((_, sequence)) = found(created)? {
                        let names = names?;
                        let listed = names.iter().find(|name| name.starts_with(&stem)).cloned();
                        let name = listed.unwrap_or_else(|| format!("{stem}{sequence}"));
                        self.node = Some(Node::new(name, note, false));
                        return Ok(Arrival::Joined(Line::new(names)));
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn remove(&self, link: &Link, node: &Node) -> Result<bool, Error> {
        let path = self.folder.child(&node.name);
        if node.founder {
            let mut both = link.client.new_multi_writer();
            both.add_delete(&path, None)?;
            both.add_delete(&self.folder.path, None)?;
            match both.commit().await {
                Ok(_) => return Ok(true),
                Err(MultiWriteError::OperationFailed { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        // The second fails unless the folder is empty.
        let (removed, _) = tokio::join!(
            link.client.delete(&path, None),
            link.client.delete(&self.folder.path, None),
        );
        Ok(found(removed)?.is_some())
    }

    /// Writes the note, and returns the id of that write, or `None` if the node is gone.
    async fn write(&mut self, link: &Link) -> Result<Option<u64>, Error> {
        while let Some(node) = &mut self.node {
            let (path, data) = (self.folder.child(&node.name), node.note.to_bytes());
            match link.client.set_data(&path, &data, Some(node.version)).await {
                Ok(stat) => {
                    node.version = stat.version;
                    return Ok(Some(stat.mzxid as u64));
                }
                // Either a revocation, or a write of this ticket's whose reply was lost.
                Err(Error::BadVersion) => {
                    if let Some((note, version)) = link.note(&path).await? {
                        node.note.revoked |= note.revoked;
                        node.version = version;
                    }
                }
                Err(Error::NoNode) => _ = self.leave(link).await?,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Who is at the head of `line`.
    async fn holder(&self, link: &Link, line: &Line) -> Option<Holder> {
        let path = self.folder.child(&line.first()?.name);
        link.note(&path).await.ok()??.0.holder()
    }
}

impl Node {
    fn new(name: String, note: Note, founder: bool) -> Self {
        Self { name, note, version: 0, successor: None, founder }
    }
}

/// There is no need to ask again until the alarm rings.
fn refusal(holder: Option<Holder>) -> Answer {
    Answer::Refused { ask_again: Duration::MAX, holder: holder.map(Box::new) }
}
