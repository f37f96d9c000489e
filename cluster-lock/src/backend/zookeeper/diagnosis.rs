//! How an ensemble is set up, and what about that is bad for locks.

use humantime::format_duration;
use zookeeper_client::{CreateMode, Error};

use super::Ensemble;
use super::connection::{Connection, found};
use crate::backend::{Diagnosis, Problem};

pub(super) async fn examine(
    ensemble: &Ensemble,
    connection: &Connection,
) -> Result<Diagnosis, Error> {
    let Ensemble { address, layout, session, .. } = ensemble;
    let mut problems = Vec::new();
    let mut report = |serious, summary: &str, fix: &str| {
        problems.push(Problem { summary: summary.to_owned(), fix: fix.to_owned(), serious });
    };

    let servers = count_servers(connection).await?;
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

    let timeout = connection.client.session_timeout();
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
    match try_rights(ensemble, connection).await {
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

async fn count_servers(connection: &Connection) -> Result<Option<usize>, Error> {
    let config = match connection.client.get_config().await {
        Err(Error::NoAuth | Error::NoNode) => return Ok(None),
        config => config?.0,
    };
    let lines = config.split(|&byte| byte == b'\n');
    Ok(Some(lines.filter(|queue| queue.starts_with(b"server.")).count()))
}

/// Uses each right that a lock needs, in one write that leaves nothing behind.
async fn try_rights(ensemble: &Ensemble, connection: &Connection) -> Result<(), Error> {
    ensemble.make_root(connection).await?;
    let probe = ensemble.layout.in_root("cluster-lock-probe");
    let mut write = connection.client.new_multi_writer();
    write.add_check_version(ensemble.layout.root(), -1)?;
    write.add_create(&probe, &[], &CreateMode::Container.with_acls(connection.acls))?;
    write.add_delete(&probe, None)?;
    write.commit().await?;
    Ok(())
}
