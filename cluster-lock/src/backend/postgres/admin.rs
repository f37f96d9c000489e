//! What an operator asks: listing, inspecting, revoking and checking.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Parameter, TIMEOUT};
use super::{Postgres, locks};
use crate::Holder;
use crate::backend::{
    Admin, Cursor, Diagnosis, Fault, Holding, LockStatus, Outcome, Page, Pattern, Reply, Resource,
    Token,
};

/// How many resources one query looks at.
const PAGE: i64 = 500;
/// The most holders, and the most waiters, that are described for one resource.
const MOST_DESCRIBED: i64 = 1000;

/// Every resource gives a row, so that the last tells where the next page begins.
const TICKETS: &str = "
    select resource, token, state, max, label, arrived, expires - now
    from (select distinct resource from cluster_lock.tickets
          where resource >= $1 and resource < $2 order by 1 limit $3) as page
    cross join cluster_lock.clock() as now
    left join lateral (
        select token, state, max, label, arrived, expires,
               row_number() over (partition by state = 'waiting' order by arrived) as rank
        from cluster_lock.tickets
        where resource = page.resource and expires > now and state <> 'tombstone'
    ) as live on rank <= $4
    order by resource, rank";

const SETTINGS: &str = "
    select current_setting('server_version'), current_setting('synchronous_standby_names'),
           current_setting('fsync'), current_setting('autovacuum'),
           (select count(*) from pg_stat_replication)::text";

impl Admin for Postgres {
    fn scan(&self, pattern: Pattern, cursor: Option<Cursor>) -> Outcome<'_, Page> {
        let left = cursor.and_then(|cursor| cursor.0.downcast_ref().cloned());
        let mut ranges: Vec<_> = left.unwrap_or_else(|| self.keys.ranges(&pattern.literal_start()));
        Box::pin(async move {
            let range = ranges.pop().unwrap_or_default();
            let found = self.statuses(&range, MOST_DESCRIBED).await?;
            if let Some((last, _)) = found.get(PAGE as usize - 1) {
                ranges.push(after(last)..range.end);
            }
            let statuses = found.into_iter().filter_map(|(_, status)| status);
            Ok(Page {
                locks: statuses.filter(|status| !status.holders.is_empty()).collect(),
                next: (!ranges.is_empty()).then(|| Cursor(Arc::new(ranges))),
            })
        })
    }

    fn inspect(&self, resource: Resource) -> Outcome<'_, Option<LockStatus>> {
        Box::pin(async move { self.status(&resource, MOST_DESCRIBED).await })
    }

    fn revoke(&self, resource: Resource) -> Outcome<'_, Vec<Holding>> {
        Box::pin(async move {
            let status = self.status(&resource, i64::MAX).await?;
            let mut holders = status.map(|status| status.holders).unwrap_or_default();
            let revoke = |holding: &Holding| {
                let (name, token) =
                    (self.keys.of_tickets(&resource), Token::from_hex(&holding.id)?);
                let (reply, revoked) = Reply::channel();
                self.tasks().locks.submit(locks::revoke(name, token, holding.finished, reply));
                Some(revoked)
            };
            try_join_all(holders.iter().filter_map(revoke).collect::<Vec<_>>()).await?;
            holders.truncate(MOST_DESCRIBED as usize);
            Ok(holders)
        })
    }

    fn diagnose(&self) -> Outcome<'_, Diagnosis> {
        Box::pin(async move {
            let rows = self.query(SETTINGS, &[]).await?;
            let column = |n: usize| rows.first().and_then(|row| row.try_get(n).ok());
            let [version, synchronous, fsync, autovacuum, standbys] =
                std::array::from_fn(|n| column(n).unwrap_or(""));
            let mut found = Diagnosis::default();
            found.fact("topology", "one primary".to_owned());
            found.fact("version", format!("PostgreSQL {version}"));
            let confirming = if synchronous.is_empty() { "none" } else { synchronous };
            found.fact("replicas", format!("{standbys} online; synchronous: {confirming}"));
            let hears = self.tasks().subscriber.channel().is_some();
            found.fact("waiters", if hears { "are woken by NOTIFY" } else { "poll" }.to_owned());
            if synchronous.is_empty() && standbys != "0" {
                found.minor(
                    "no standby confirms a lock, so a failover can lose it",
                    "set synchronous_standby_names",
                );
            }
            if fsync != "on" {
                found.minor("a power cut can lose tokens and marks of once_per", "turn fsync on");
            }
            if autovacuum != "on" {
                found.minor("the tables grow with every call", "turn autovacuum on");
            }
            Ok(found)
        })
    }
}

impl Postgres {
    async fn query(
        &self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Fault> {
        let console = &self.tasks().console;
        console.query(&*console.socket().await?, TIMEOUT, statement, parameters).await
    }

    async fn status(&self, resource: &Resource, most: i64) -> Result<Option<LockStatus>, Fault> {
        let name = self.keys.of_tickets(resource);
        let end = after(&name);
        Ok(self.statuses(&(name..end), most).await?.pop().and_then(|(_, status)| status))
    }

    /// A page of the names in `range`, each with its status if it is in use.
    async fn statuses(
        &self,
        range: &Range<Vec<u8>>,
        most: i64,
    ) -> Result<Vec<(Vec<u8>, Option<LockStatus>)>, Fault> {
        let parameters: [Parameter; 4] = [
            (&range.start, Type::BYTEA),
            (&range.end, Type::BYTEA),
            (&PAGE, Type::INT8),
            (&most, Type::INT8),
        ];
        let rows = self.query(TICKETS, &parameters).await?;
        let name = |row: &Row| row.try_get::<_, Vec<u8>>(0).unwrap_or_default();
        let of_one = |rows: &[Row]| {
            let name = name(&rows[0]);
            let status = self.keys.resource(&name).and_then(|resource| status(&resource, rows));
            (name, status)
        };
        Ok(rows.chunk_by(|a, b| name(a) == name(b)).map(of_one).collect())
    }
}

fn status(resource: &Resource, rows: &[Row]) -> Option<LockStatus> {
    let (mut holders, mut waiters, mut shared) = (Vec::new(), Vec::new(), false);
    for row in rows {
        let micros = |n: usize| Some(Duration::from_micros(row.try_get::<_, i64>(n).ok()? as u64));
        let (token, state): (&[u8], &str) = (row.try_get(1).ok()?, row.try_get(2).ok()?);
        let holder = row.try_get(4).ok().and_then(Holder::from_label);
        if state == "waiting" {
            let since = SystemTime::UNIX_EPOCH.checked_add(micros(5)?)?;
            waiters.extend(holder.map(|holder| Holder { since, ..holder }));
            continue;
        }
        shared = row.try_get::<_, i64>(3).ok()? == 0;
        holders.push(Holding {
            holder,
            expires_in: micros(6),
            finished: matches!(state, "kept" | "done"),
            done: state == "done",
            id: format!("{:032x}", u128::from_be_bytes(token.try_into().ok()?)).into(),
        });
    }
    Some(LockStatus::new(resource, shared, holders, waiters))
}

/// The first name that sorts after `name`.
fn after(name: &[u8]) -> Vec<u8> {
    [name, &[0]].concat()
}
