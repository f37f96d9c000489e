//! `cluster-lock list`

use std::pin::pin;

use cluster_lock::{Client, LockStatus};
use futures_util::TryStreamExt;

use crate::args::Format;
use crate::failure::Failure;
use crate::print::{self, Table, json};

/// This many locks are sorted and lined up at a time, which bounds the memory of any listing.
const PART: usize = 1000;

const HEADINGS: [&str; 8] = ["KEY", "MODE", "WAITING", "HOST", "PID", "NAME", "AGE", "EXPIRES"];

pub async fn list(client: &Client, pattern: &str, format: Format) -> Result<(), Failure> {
    let mut parts = pin!(client.list(pattern).try_chunks(PART));
    let mut table = Table::default();
    let mut first = true;
    while let Some(mut locks) = parts.try_next().await.map_err(|error| error.1)? {
        locks.sort_by(|a, b| a.key.cmp(&b.key));
        let text = if format.json {
            let lines: Vec<_> = locks.iter().map(json::held).collect();
            format!("{}\n{}", if first { "[" } else { "," }, lines.join(",\n"))
        } else {
            let headings = first.then(|| HEADINGS.map(str::to_owned).into());
            table.render(headings.into_iter().chain(locks.iter().flat_map(rows)))
        };
        first = false;
        if !print::out(&text)? {
            return Ok(());
        }
    }
    if format.json {
        print::out(if first { "[]\n" } else { "\n]\n" })?;
    } else if first {
        print::note(format_args!("no held lock matches {pattern:?}"));
    }
    Ok(())
}

/// A row for each holder.
fn rows(lock: &LockStatus) -> impl Iterator<Item = Vec<String>> {
    lock.holders.iter().map(|holding| {
        let waiting = lock.waiters.len().to_string();
        let mut row = vec![lock.key.clone(), print::mode(&lock.mode), waiting];
        row.extend(print::holder_cells(holding.holder.as_ref()));
        row.push(print::expiry_cell(holding));
        row
    })
}
