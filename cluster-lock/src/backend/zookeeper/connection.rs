//! One connection to one server.
//!
//! zookeeper-client would reconnect by itself, but with pauses that double without limit: long
//! enough to lose a session that could have been saved. So its task is taken over, and dropped
//! when the connection breaks. [`super::session`] then resumes the session on a new connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use zookeeper_client::{Acls, Client, Error, OneshotWatcher, SessionInfo};

use super::Address;
use super::layout::{Folder, NodeData};
use super::queue::{NodeQueue, WatchTarget};

/// Renewals that fall this close together share one write.
const CONFIRM_BATCH_WINDOW: Duration = Duration::from_millis(10);

/// Ends when a watch fires, or its connection closes.
pub(super) type Watch = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

pub(super) struct Connection {
    pub client: Client,
    /// The access list of the nodes that are made through this connection.
    pub acls: Acls<'static>,
    /// How long the session is sure to last, from the sending of a write that succeeds.
    pub valid_for: Duration,
    /// No ticket may join a queue before this.
    pub opens_at: Instant,
    closed: AtomicBool,
    confirmations: Mutex<Vec<oneshot::Sender<Result<(), Error>>>>,
}

/// Carries the connection's requests while it is polled, and closes it when it is dropped.
pub(super) struct Driver {
    pub connection: Arc<Connection>,
    task: BoxFuture<'static, ()>,
}

/// What a connection is opened with.
pub(super) struct ConnectOptions {
    pub timeout: Duration,
    pub resume: Option<SessionInfo>,
    pub opens_at: Instant,
}

impl ConnectOptions {
    pub async fn connect(&self, address: &Address, server: &str) -> Result<Driver, Error> {
        let read_timeout = (self.timeout / 3).clamp(Duration::from_secs(1), Duration::from_secs(3));
        let mut connector = Client::connector()
            .with_session_timeout(self.timeout)
            .with_connection_timeout(read_timeout)
            .with_fail_eagerly();
        let mut acls = Acls::anyone_all();
        if let Some(credentials) = &address.credentials {
            connector = connector.with_auth("digest", credentials);
            acls = Acls::creator_all();
        }
        if let Some(session) = &self.resume {
            connector = connector.with_session(session.clone());
        }

        let capture = TaskCapture::default();
        let mut connecting = pin!(connector.connect(server));
        let client = poll_fn(|cx| {
            let _scope = spawns_core::enter(&capture);
            connecting.as_mut().poll(cx)
        })
        .await?;
        let task = capture.0.into_inner().ok_or(Error::ClientClosed)?;

        // This server may lag behind the last one. The request is sent without being awaited,
        // and all later ones queue behind it.
        drop(client.sync("/"));
        let connection = Arc::new(Connection {
            valid_for: valid_for(client.session_timeout(), read_timeout),
            client,
            acls,
            opens_at: self.opens_at,
            closed: AtomicBool::new(false),
            confirmations: Mutex::default(),
        });
        Ok(Driver { connection, task })
    }
}

/// A write shows that the session is alive, but does not prolong it: a follower reports its
/// clients to the leader only every half tick, and may die before it does. The leader then counts
/// from the last report that named the session. That is at most half a tick old, unless reports
/// can fall between two pings: then the two intervals add up.
fn valid_for(timeout: Duration, read_timeout: Duration) -> Duration {
    // zookeeper-client overrules too long a read timeout, and pings twice within it.
    let between_pings = if read_timeout > timeout * 3 / 5 { timeout / 5 } else { read_timeout / 2 };
    // A session lasts two ticks or more, so this is the most that half a tick can be.
    let between_reports = timeout / 4;
    timeout - between_reports.max(between_pings + between_reports.min(between_pings))
}

/// Takes the task that zookeeper-client spawns.
#[derive(Default)]
struct TaskCapture(Mutex<Option<BoxFuture<'static, ()>>>);

impl spawns_core::Spawn for TaskCapture {
    fn spawn(&self, task: spawns_core::Task) {
        *self.0.lock() = Some(task.future.into());
    }
}

impl Driver {
    pub async fn until_broken(&mut self) {
        let mut state = self.connection.client.state_watcher();
        tokio::select! {
            biased;
            _ = state.changed() => {}
            () = &mut self.task => {}
        }
    }

    /// A task that ends the session once the connection is dropped.
    pub fn into_close_task(mut self) -> BoxFuture<'static, ()> {
        std::mem::replace(&mut self.task, async {}.boxed())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.connection.closed.store(true, Ordering::Relaxed);
    }
}

impl Connection {
    /// The names of the children of `path`, or none if there is no such node.
    pub async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        Ok(found(self.client.list_children(path).await)?.unwrap_or_default())
    }

    pub async fn queue(&self, folder: &Folder) -> Result<NodeQueue, Error> {
        self.children(&folder.path).await.map(NodeQueue::new)
    }

    /// The data in a ticket's node, and its version.
    pub async fn data(&self, path: &str) -> Result<Option<(NodeData, i32)>, Error> {
        let node = found(self.client.get_data(path).await)?;
        Ok(node.map(|(bytes, stat)| (NodeData::parse(&bytes), stat.version)))
    }

    /// Sets a watch, or returns `None` if the node to be watched has already gone.
    pub async fn watch(
        self: &Arc<Self>,
        folder: &Folder,
        target: &WatchTarget,
    ) -> Result<Option<Watch>, Error> {
        let of_children = async |path: &str| {
            let watching = self.client.list_and_watch_children(path);
            watching.await.map(|(_, watcher)| watcher)
        };
        let watcher = match target {
            WatchTarget::Children => of_children(&folder.path).await,
            // The node can have no children, so this hears of its end and of none of its writes.
            WatchTarget::Deletion(name) => of_children(&folder.child(name)).await,
            WatchTarget::Change(name) => {
                let watching = self.client.get_and_watch_data(&folder.child(name));
                watching.await.map(|(.., watcher)| watcher)
            }
        };
        Ok(found(watcher)?.map(|watcher| self.until_fired(watcher)))
    }

    fn until_fired(self: &Arc<Self>, watcher: OneshotWatcher) -> Watch {
        let (connection, mut fired) = (self.clone(), Box::pin(watcher.changed().map(drop)));
        // Closing wakes the watcher, which would panic if it were polled. Both are on one thread.
        Box::pin(poll_fn(move |cx| match connection.closed.load(Ordering::Relaxed) {
            true => Poll::Ready(()),
            false => fired.poll_unpin(cx),
        }))
    }

    /// Succeeds if the leader has accepted a write that was sent after this call. A read would not
    /// do: a follower answers reads for a while after it is cut off.
    pub async fn confirm(&self, root: &str) -> Result<(), Error> {
        let (sender, confirmation) = oneshot::channel();
        let first = {
            let mut confirmations = self.confirmations.lock();
            confirmations.push(sender);
            confirmations.len() == 1
        };
        if first {
            sleep(CONFIRM_BATCH_WINDOW).await;
            let waiting = std::mem::take(&mut *self.confirmations.lock());
            let outcome = self.write_nothing(root).await;
            for sender in waiting {
                let _ = sender.send(outcome.clone());
            }
        }
        confirmation.await.unwrap_or(Err(Error::ConnectionLoss))
    }

    async fn write_nothing(&self, path: &str) -> Result<(), Error> {
        let mut write = self.client.new_multi_writer();
        write.add_check_version(path, -1)?;
        write.commit().await?;
        Ok(())
    }
}

/// `None` in place of [`Error::NoNode`].
pub(super) fn found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NoNode) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In milliseconds.
    fn valid(timeout: u64, read_timeout: u64) -> u64 {
        valid_for(Duration::from_millis(timeout), Duration::from_millis(read_timeout)).as_millis()
            as u64
    }

    /// With reports a second apart, a ping at -0.02 s is reported at 0, and the next, at 1.06 s,
    /// just misses a report. The follower dies before the one at 2 s.
    #[test]
    fn a_write_after_a_missed_report_does_not_outlast_the_session() {
        assert!(1990 + valid(6500, 2166) <= 6500);
    }

    #[test]
    fn the_margin_grows_as_the_session_shrinks() {
        assert_eq!(valid(30_000, 3000), 22_500);
        assert_eq!(valid(10_000, 3000), 7000);
        assert_eq!(valid(6000, 2000), 4000);
        assert_eq!(valid(1800, 1000), 850);
        assert_eq!(valid(1000, 1000), 600);
    }
}
