//! `cluster-lock revoke`

use cluster_lock::{Client, Holding, Revocation};

use crate::failure::{Failure, Status};
use crate::print;

pub async fn revoke(client: &Client, key: &str, limit: Option<&str>) -> Result<(), Failure> {
    let revocation = match limit {
        Some(name) => client.revoke_permits(name, key).await?,
        None => client.revoke(key).await?,
    };
    print::out(&match revocation {
        Revocation::Freed(holdings) => {
            let ended: String = holdings.iter().map(ended).collect();
            format!("{ended}{key:?} was freed\n")
        }
        Revocation::StillHeld(holdings) => {
            return Err(Failure::new(Status::Busy, still_held(key, &holdings)));
        }
        _ => print::not_held(key),
    })?;
    Ok(())
}

fn ended(holding: &Holding) -> String {
    let what = if holding.finished { "cleared what was kept for" } else { "stopped" };
    format!("{what} {}\n", print::who(holding))
}

/// Speaks of the holder that will be the last to go.
fn still_held(key: &str, holdings: &[Holding]) -> String {
    let Some(last) = holdings.iter().max_by_key(|holding| holding.expires_in) else {
        return format!("{key:?} stays taken");
    };
    let who = print::who(last);
    let (reason, end) = if last.holder.is_none() {
        ("holds it, and cannot be told to stop", "that lets go, or its key expires")
    } else if last.done {
        ("has succeeded meanwhile", "it is revoked again, or its once-per time ends")
    } else if last.finished {
        ("has finished", "its cooldown or at-least time ends")
    } else {
        ("has not let go, and can no longer renew", "its lease ends")
    };
    let when = last.expires_in.map(print::span);
    let when = when.map_or(String::new(), |left| format!(" in {left}"));
    let others = match holdings.len() {
        1 => String::new(),
        all => format!(" (one of {all} holders)"),
    };
    format!("{who}{others} {reason}; {key:?} stays taken until {end}{when}")
}
