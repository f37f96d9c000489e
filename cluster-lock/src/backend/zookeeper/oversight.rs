//! Looking at the lines in ZooKeeper, and at the ensemble itself.

use std::sync::Arc;

use futures_util::future::try_join_all;
use humantime::format_duration;
use zookeeper_client::{CreateMode, Error};

use super::layout::{Folder, Note, is_cut_short, resource_of};
use super::line::Place;
use super::link::{Link, found};
use super::{Ensemble, ZooKeeper};
use crate::backend::{
    Cursor, Diagnosis, Holding, LockStatus, Oversight, Page, Pattern, Problem, Reply, Resource,
    Rule,
};
use crate::runtime::keeper;

const PAGE: usize = 128;
/// The most holders, and the most waiters, that are described for one key.
const MOST_DESCRIBED: usize = 1000;

/// ZooKeeper gives the names of all folders at once. Only their contents come in pages.
#[derive(Clone)]
struct Scan {
    names: Arc<[String]>,
    done: usize,
}

impl Oversight for ZooKeeper {
    fn scan(&self, pattern: &Pattern, cursor: Option<Cursor>, reply: Reply<Page>) {
        let pattern = pattern.clone();
        let scan = cursor.and_then(|cursor| cursor.0.downcast_ref().cloned());
        self.oversee(reply, async move |overseer| overseer.page(&pattern, scan).await);
    }

    fn inspect(&self, resource: &Resource, reply: Reply<Option<LockStatus>>) {
        let resource = resource.clone();
        self.oversee(reply, async move |overseer| overseer.status(&resource).await);
    }

    fn revoke(&self, resource: &Resource, reply: Reply<Vec<Holding>>) {
        let folder = self.0.layout.folder(resource);
        self.oversee(reply, async move |overseer| {
            let (holders, _) = overseer.link.line(&folder).await?.split();
            let marking = holders.iter().map(|place| overseer.mark(&folder, place));
            Ok(try_join_all(marking).await?.into_iter().flatten().collect())
        });
    }

    fn diagnose(&self, reply: Reply<Diagnosis>) {
        self.oversee(reply, async |overseer| overseer.diagnose().await);
    }
}

impl ZooKeeper {
    fn oversee<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        reply: Reply<T>,
        work: impl FnOnce(Overseer) -> F + Send + 'static,
    ) {
        let ensemble = self.0.clone();
        keeper().spawn(async move {
            let link = match ensemble.session.link().await {
                Ok(link) => link,
                Err(fault) => return reply.send(Err(fault)),
            };
            // A follower may lag behind. What follows queues behind this request.
            drop(link.client.sync("/"));
            let overseer = Overseer { ensemble: ensemble.clone(), link };
            let outcome = work(overseer).await;
            reply.send(outcome.map_err(|error| ensemble.address.fault(&error)));
        });
    }
}

struct Overseer {
    ensemble: Arc<Ensemble>,
    link: Arc<Link>,
}

impl Overseer {
    async fn page(&self, pattern: &Pattern, scan: Option<Scan>) -> Result<Page, Error> {
        let Scan { names, done } = match scan {
            Some(scan) => scan,
            None => {
                let mut names = self.link.children(self.ensemble.layout.root()).await?;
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
            let folder = found(self.link.client.get_data(&path).await)?;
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
        let line = self.link.line(&folder).await?;
        let shared = line.first().is_some_and(|first| first.rule == Rule::Shared);
        let (holders, waiters) = line.split();
        let (holders, waiters) =
            tokio::try_join!(self.describe(&folder, &holders), self.describe(&folder, &waiters),)?;
        let waiters: Vec<_> = waiters.into_iter().filter_map(|each| each.holder).collect();
        let in_use = !holders.is_empty() || !waiters.is_empty();
        Ok(in_use.then(|| LockStatus::new(resource, shared, holders, waiters)))
    }

    async fn describe(&self, folder: &Folder, places: &[Place]) -> Result<Vec<Holding>, Error> {
        let reading = places.iter().take(MOST_DESCRIBED).map(|place| async {
            let note = self.link.note(&folder.child(&place.name)).await?;
            Ok::<_, Error>(note.map(|(note, _)| holding(place, &note)))
        });
        Ok(try_join_all(reading).await?.into_iter().flatten().collect())
    }

    /// Marks a node as revoked, unless it has gone.
    async fn mark(&self, folder: &Folder, place: &Place) -> Result<Option<Holding>, Error> {
        let path = folder.child(&place.name);
        let Some((mut note, _)) = self.link.note(&path).await? else {
            return Ok(None);
        };
        note.revoked = true;
        let marking = self.link.client.set_data(&path, &note.to_bytes(), None);
        Ok(found(marking.await)?.map(|_| holding(place, &note)))
    }

    async fn diagnose(&self) -> Result<Diagnosis, Error> {
        let Ensemble { address, layout, session, .. } = &*self.ensemble;
        let mut problems = Vec::new();
        let mut report = |serious, summary: &str, fix: &str| {
            problems.push(Problem { summary: summary.to_owned(), fix: fix.to_owned(), serious });
        };

        let servers = self.count_servers().await?;
        let topology = match servers {
            None => "ZooKeeper, whose configuration this user cannot read".to_owned(),
            Some(0 | 1) => {
                report(
                    false,
                    "there is only one server, so no lock can be taken or kept while it is down",
                    "run an ensemble of three or five",
                );
                "one ZooKeeper server".to_owned()
            }
            Some(servers) => format!("a ZooKeeper ensemble of {servers}"),
        };
        if servers > Some(1) && address.servers.len() == 1 {
            report(
                false,
                "the URL names one server, so this client cannot move to another when it fails",
                "list every server in the URL, separated by commas",
            );
        }

        let timeout = self.link.client.session_timeout();
        let (asked, given) = (format_duration(session.lease), format_duration(timeout));
        if timeout.as_millis() != session.lease.as_millis() {
            report(
                false,
                &format!("the lease is {asked}, but a crashed holder blocks others for {given}"),
                "choose a lease of a second or more, between the servers' minSessionTimeout and \
                 maxSessionTimeout",
            );
        }

        let root = layout.root();
        match self.try_rights().await {
            Err(Error::NoAuth) => report(
                true,
                &format!("this client may not create, list and delete nodes under {root}"),
                &format!("put user:password@ in the URL, and give that user cdrw on {root}"),
            ),
            outcome => _ = found(outcome)?,
        }

        let facts = vec![
            ("topology", topology),
            ("session timeout", given.to_string()),
            ("path", root.to_owned()),
        ];
        Ok(Diagnosis { facts, problems })
    }

    async fn count_servers(&self) -> Result<Option<usize>, Error> {
        let config = match self.link.client.get_config().await {
            Err(Error::NoAuth | Error::NoNode) => return Ok(None),
            config => config?.0,
        };
        let lines = config.split(|&byte| byte == b'\n');
        Ok(Some(lines.filter(|line| line.starts_with(b"server.")).count()))
    }

    /// Uses each right that a lock needs, in one write that leaves nothing behind.
    async fn try_rights(&self) -> Result<(), Error> {
        let Self { ensemble, link } = self;
        ensemble.make_root(link).await?;
        let probe = ensemble.layout.in_root("cluster-lock-probe");
        let mut write = link.client.new_multi_writer();
        write.add_check_version(ensemble.layout.root(), -1)?;
        write.add_create(&probe, &[], &CreateMode::Container.with_acls(link.acls))?;
        write.add_delete(&probe, None)?;
        write.commit().await?;
        Ok(())
    }
}

fn holding(place: &Place, note: &Note) -> Holding {
    Holding {
        holder: note.holder(),
        expires_in: None,
        finished: false,
        id: place.name.clone().into(),
    }
}
