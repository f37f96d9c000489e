//! `cluster-lock check`

use cluster_lock::{Client, Error};

use crate::failure::{Failure, Status};
use crate::print::{self, Table};
use crate::trial;
use crate::url::{self, MEMORY_FIX, MEMORY_WARNING};

pub async fn check(client: &Client) -> Result<(), Failure> {
    // The trial comes first, since the client learns from it what the server lacks.
    let (steps, outcome) = trial::run(client).await;
    let diagnosis = client.diagnose().await?;

    let rows = diagnosis.facts.into_iter().chain(steps);
    let mut text = Table::default().render(rows.map(|(fact, value)| vec![fact.to_owned(), value]));
    for problem in &diagnosis.problems {
        text += &paragraph(problem.serious, &problem.summary, &problem.fix);
    }
    let unsound = diagnosis.problems.iter().any(|problem| problem.serious);
    match &outcome {
        Ok(()) if url::is_memory() => text += &paragraph(false, MEMORY_WARNING, MEMORY_FIX),
        Ok(()) if diagnosis.problems.is_empty() => text += "\nno problems found\n",
        Ok(()) => {}
        Err(error) => text += &paragraph(true, &error.to_string(), advice(error)),
    }
    print::out(&text)?;

    outcome?;
    if unsound {
        return Err(Failure::new(Status::Problems, "locks on this backend can fail or be lost"));
    }
    Ok(())
}

fn paragraph(serious: bool, summary: &str, fix: &str) -> String {
    let level = if serious { "problem" } else { "warning" };
    let [summary, fix] = [summary, fix].map(print::sentence);
    format!("\n{level}: {summary}\n    fix: {fix}\n")
}

fn advice(error: &Error) -> &'static str {
    const BY_CAUSE: [(&str, &str); 6] = [
        ("OOM", "free memory on the server, or raise its maxmemory"),
        ("MISCONF", "mend the server's disk: it takes no writes until it can save again"),
        ("NOREPLICAS", "bring its replicas back, or lower its min-replicas-to-write"),
        ("READONLY", "name the primary in the URL"),
        ("read-only", "name the primary in the URL"),
        ("too few replicas", "bring its replicas back, or lower CLUSTER_LOCK_REPLICAS"),
    ];
    let cause = error.to_string();
    match (BY_CAUSE.iter().find(|(words, _)| cause.contains(words)), error) {
        (Some((_, fix)), _) => fix,
        (_, Error::Config { .. }) => "change what the message names: trying again will not help",
        (_, Error::Unavailable { .. }) => "see that the server is up and can be reached from here",
        _ => "see that nothing else changes or deletes the keys under the prefix",
    }
}
