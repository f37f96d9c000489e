//! The command line.

use std::env;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Parser, Subcommand, ValueEnum};
#[cfg(unix)]
use cluster_lock::OnUnconfirmed;

use crate::failure::{Failure, Status};
use crate::url;

const ENVIRONMENT: &str = "\
Environment:
  CLUSTER_LOCK_URL            The backend [default: $REDIS_URL, else redis://127.0.0.1:6379]
  CLUSTER_LOCK_PREFIX         What stands before every key [default: cluster-lock]
  CLUSTER_LOCK_LEASE          How long a crashed holder blocks others [default: 30s]
  CLUSTER_LOCK_REPLICAS       Replicas that must have a lock before it counts [default: auto]
  CLUSTER_LOCK_RESTART_PAUSE  Wait 2.5 s on a server that is new or was emptied [default: on]";

/// See and revoke distributed locks, and run commands under them
#[derive(Parser)]
#[command(name = "cluster-lock", version, after_help = ENVIRONMENT)]
pub enum Action {
    /// List the locks and permits that are held
    List {
        /// Only keys that match: * is any text, and ? any one character
        #[arg(default_value = "*")]
        pattern: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show who holds a lock, and who waits for it
    Show {
        /// The key, without the prefix
        key: String,
        #[command(flatten)]
        format: Format,
    },
    /// Stop the holders of a lock, or clear a key that is kept for a call that has ended
    Revoke {
        /// The key, without the prefix; '' for a concurrency limit that has none
        key: String,
        /// Revoke the permits of this concurrency limit, in place of a lock
        #[arg(long, value_name = "NAME")]
        limit: Option<String>,
    },
    /// Show or reset the quota of a rate limit
    #[command(subcommand)]
    Quota(QuotaAction),
    /// Run a command while holding a lock
    #[cfg(unix)]
    Run(Job),
    /// Take and free a lock, and report on the backend's set-up
    Check,
    /// Print the SQL that sets PostgreSQL up, for a role that may not do so itself
    #[cfg(feature = "postgres")]
    Schema,
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON in place of a table
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum QuotaAction {
    /// Show what is left of a quota
    Show {
        #[command(flatten)]
        id: QuotaId,
        /// The limit's `limit`, which the backend does not store
        #[arg(long, value_name = "UNITS")]
        limit: u32,
        /// A bucket's `burst` [default: the limit]
        #[arg(long, value_name = "UNITS")]
        burst: Option<u32>,
        #[command(flatten)]
        format: Format,
    },
    /// Make a quota full again
    Reset {
        #[command(flatten)]
        id: QuotaId,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
#[command(after_help = "\
The key, --name, --per and --algorithm must all be the limit's own. If nothing is spent under
them, the exit status is 1: an unused quota cannot be told from one that does not exist.")]
pub struct QuotaId {
    /// The key; leave it out for a limit that has none
    #[arg(required_unless_present = "name")]
    pub key: Option<String>,
    /// The limit's `name`. An attribute's default is its function's path, as in shop::api::log_in
    #[arg(long)]
    pub name: Option<String>,
    /// The limit's `per`: seconds, or a number with a unit (15m)
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    pub per: String,
    /// The limit's `algorithm`
    #[arg(long, value_enum, ignore_case = true, default_value = "sliding")]
    pub algorithm: Algorithm,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Algorithm {
    Sliding,
    Fixed,
    Bucket,
}

// Times stay text here: the library reads them.
#[cfg(unix)]
#[derive(Args)]
#[command(after_help = "\
A TIME is seconds (30, 0.5), a number with a unit (250ms, 5m, 2h), or `forever`.
The command finds its fencing token in $CLUSTER_LOCK_FENCING_TOKEN.

The exit status is the command's, or:
   69  the backend is unavailable; the command did not run
   75  the lock is busy or already done; the command did not run
   76  the lock was lost or revoked, and the command was ended
  124  the command outran --duration, and was ended")]
pub struct Job {
    /// The key, without the prefix
    pub key: String,
    /// The longest wait for the lock; 0 is one try [default: 120s, or 0 with --at-least]
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    pub timeout: Option<String>,
    /// End the command if it takes this long
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    #[arg(default_value = "forever")]
    pub duration: String,
    /// Keep the key taken for this long, even if the command ends sooner
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    pub at_least: Option<String>,
    /// If the command exits with 0, mark the key done for this long, so that later runs are refused
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["at_least", "shared"])]
    pub once_per: Option<String>,
    /// The exit status if the lock is busy or already done
    #[arg(long, value_name = "STATUS", default_value_t = Status::Busy as u8)]
    pub conflict_exit_code: u8,
    /// Say nothing of waiting, or of a lock that is busy or already done
    #[arg(long)]
    pub quiet: bool,
    /// Take a read lock: shared holders run together, and exclude plain ones
    #[arg(long)]
    pub shared: bool,
    /// While the server has not confirmed the lease for 2 s, `pause` the command or let it `run`
    #[arg(long, value_name = "POLICY", default_value = "pause", value_parser = on_unconfirmed)]
    pub on_unconfirmed: OnUnconfirmed,
    /// What others are told holds the lock [default: the command's program]
    #[arg(long)]
    pub name: Option<String>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<std::ffi::OsString>,
}

#[cfg(unix)]
fn on_unconfirmed(text: &str) -> Result<OnUnconfirmed, &'static str> {
    match &*text.trim().to_ascii_lowercase() {
        "pause" => Ok(OnUnconfirmed::Pause),
        "run" => Ok(OnUnconfirmed::Run),
        _ => Err("write `pause` or `run`"),
    }
}

pub fn parse() -> Result<Action, Failure> {
    refuse_passwords()?;
    Action::try_parse().map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.print().ok();
            return Failure::silent(Status::Usage);
        }
        Failure::new(Status::Usage, one_line(&without_stray_argument(&error)))
    })
}

/// Comes before all else, since messages quote arguments and end up in logs.
fn refuse_passwords() -> Result<(), Failure> {
    let args: Vec<_> = env::args_os().skip(1).map(|arg| arg.display().to_string()).collect();
    let has_command = args.first().is_some_and(|action| action == "run");
    for arg in args.iter().take_while(|&arg| !(has_command && arg == "--")) {
        if url::has_password(arg) {
            return Err(Failure::new(
                Status::Usage,
                "an argument holds a password; to choose the backend, set CLUSTER_LOCK_URL",
            ));
        }
    }
    Ok(())
}

/// Clap's message, without the argument that it did not expect. That may be a password in any form,
/// so only the name of a flag is repeated.
fn without_stray_argument(error: &clap::Error) -> String {
    let stray = error.get(match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    });
    let is_flag = |text: &String| {
        text.starts_with('-') && text.chars().all(|c| c == '-' || c.is_ascii_alphabetic())
    };
    match stray.map(ToString::to_string).filter(|text| !text.is_empty() && !is_flag(text)) {
        // A tip may repeat it after `--`.
        Some(text) => (error.to_string().replacen(&format!("'{text}'"), "'***'", 1)).replace(
            &format!("'{text}' as a value, use '-- {text}'"),
            "it as a value, put it after '--'",
        ),
        None => error.to_string(),
    }
}

/// Keeps clap's complaint, tip and usage, in a form that suits a log.
fn one_line(message: &str) -> String {
    let paragraphs = message.trim_start_matches("error: ").split("\n\n");
    paragraphs
        .filter(|paragraph| !paragraph.starts_with("For more information"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect::<Vec<_>>()
        .join("; ")
}
