//! `cluster-lock show`

use cluster_lock::{Client, Holder, LockStatus};

use crate::args::Format;
use crate::failure::Failure;
use crate::print::{self, Table, json};

const HEADINGS: [&str; 7] = ["ROLE", "SINCE", "HOST", "PID", "NAME", "AGE", "EXPIRES"];

pub async fn show(client: &Client, key: &str, format: Format) -> Result<(), Failure> {
    print::out(&match client.inspect(key).await? {
        Some(lock) if format.json => json::held(&lock) + "\n",
        None if format.json => json::free(key) + "\n",
        Some(lock) => describe(&lock),
        None => print::not_held(key),
    })?;
    Ok(())
}

fn describe(lock: &LockStatus) -> String {
    let holders = lock
        .holders
        .iter()
        .map(|holding| row("holder", holding.holder.as_ref(), print::expiry_cell(holding)));
    let waiters = lock.waiters.iter();
    let rows = std::iter::once(HEADINGS.map(str::to_owned).into())
        .chain(holders)
        .chain(waiters.map(|waiter| row("waiter", Some(waiter), String::new())));
    let state = if lock.holders.is_empty() {
        "is between holders".to_owned()
    } else if lock.holders.iter().any(|holding| holding.done) {
        "is marked done".to_owned()
    } else {
        format!("is held as a {} lock", print::mode(&lock.mode))
    };
    format!("{:?} {state}\n{}", lock.key, Table::default().render(rows))
}

fn row(role: &str, holder: Option<&Holder>, expiry: String) -> Vec<String> {
    let since = holder.map(|holder| print::timestamp(holder.since));
    let mut row = vec![role.to_owned(), since.unwrap_or_default()];
    row.extend(print::holder_cells(holder));
    row.push(expiry);
    row
}
