//! The operator's command: see and revoke locks, check a backend, and run a command under a lock.

mod args;
mod check;
mod failure;
mod list;
mod print;
mod quota;
mod revoke;
#[cfg(unix)]
mod run;
mod show;
mod trial;
mod url;

use std::process::ExitCode;

use cluster_lock::Client;

use args::Action;
use failure::Failure;

fn main() -> ExitCode {
    #[cfg(unix)]
    if let Some(outcome) = run::run_subprocess() {
        return outcome.unwrap_or_else(Failure::report);
    }
    start().unwrap_or_else(Failure::report)
}

#[tokio::main(flavor = "current_thread")]
async fn start() -> Result<ExitCode, Failure> {
    let action = args::parse()?;
    let client = Client::global;
    match action {
        Action::List { pattern, format } => list::list(client()?, &pattern, format).await?,
        Action::Show { key, format } => show::show(client()?, &key, format).await?,
        Action::Revoke { key, limit } => revoke::revoke(client()?, &key, limit.as_deref()).await?,
        Action::Quota(action) => quota::quota(client()?, action).await?,
        Action::Check => check::check(client()?).await?,
        #[cfg(feature = "postgres")]
        Action::Schema => _ = print::out(cluster_lock::POSTGRES_SCHEMA)?,
        #[cfg(unix)]
        Action::Run(job) => return run::run(client()?, job).await,
    }
    Ok(ExitCode::SUCCESS)
}
