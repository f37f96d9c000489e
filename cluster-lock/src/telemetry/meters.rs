//! What this crate tells the `metrics` recorder. No label is ever a key: keys are unbounded.

use std::cell::Cell;
use std::sync::Once;
use std::time::Duration;

use metrics::{IntoF64, Key, Level, Metadata, Recorder, Unit, counter, histogram};

use crate::Error;

const CALLS: &str = "cluster_lock_calls_total";
const WAIT: &str = "cluster_lock_wait_seconds";
const HOLD: &str = "cluster_lock_hold_seconds";
const STOPPED: &str = "cluster_lock_stopped_total";
const PAUSED: &str = "cluster_lock_paused_total";
const RESTART_PAUSES: &str = "cluster_lock_restart_pauses_total";
const UNGUARDED: &str = "cluster_lock_unguarded_total";
const FAILED_RELEASES: &str = "cluster_lock_failed_releases_total";

pub(super) enum Sample<'a> {
    Admitted { waited: Duration },
    Refused { waited: Duration, error: &'a Error },
    Released { held: Duration },
    Stopped(&'a Error),
    Paused,
    RestartPause,
    Unguarded,
    FailedRelease,
}

/// Labels are allocated and hashed, so none is made unless somebody listens.
#[inline]
pub(super) fn record(name: &str, sample: Sample<'_>) {
    if metrics::with_recorder(listens) {
        emit(name, sample);
    }
}

/// `metrics` does not say whether a recorder is installed. Its stand-in for none has no state, and
/// its handles never read the values that they are given.
#[inline]
fn listens(recorder: &dyn Recorder) -> bool {
    struct Probe<'a>(&'a Cell<bool>);

    impl IntoF64 for Probe<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            1.0
        }
    }

    static KEY: Key = Key::from_static_name("cluster_lock_up");
    static METADATA: Metadata<'_> = Metadata::new(module_path!(), Level::TRACE, None);
    size_of_val(recorder) > 0 || {
        let read = Cell::new(false);
        recorder.register_gauge(&KEY, &METADATA).set(Probe(&read));
        read.get()
    }
}

#[inline(never)]
fn emit(name: &str, sample: Sample<'_>) {
    static DESCRIBED: Once = Once::new();
    DESCRIBED.call_once(describe);

    let name = || name.to_owned();
    let answered = |outcome: &'static str, waited: Duration| {
        counter!(CALLS, "name" => name(), "outcome" => outcome).increment(1);
        histogram!(WAIT, "name" => name()).record(waited);
    };
    match sample {
        Sample::Admitted { waited } => answered("admitted", waited),
        Sample::Refused { waited, error } => answered(outcome(error), waited),
        Sample::Released { held } => histogram!(HOLD, "name" => name()).record(held),
        Sample::Stopped(error) => {
            counter!(STOPPED, "name" => name(), "outcome" => outcome(error)).increment(1);
        }
        Sample::Paused => counter!(PAUSED, "name" => name()).increment(1),
        Sample::RestartPause => counter!(RESTART_PAUSES).increment(1),
        Sample::Unguarded => counter!(UNGUARDED, "name" => name()).increment(1),
        Sample::FailedRelease => counter!(FAILED_RELEASES, "name" => name()).increment(1),
    }
}

fn outcome(error: &Error) -> &'static str {
    match error {
        Error::Busy { .. } => "busy",
        Error::AtCapacity { .. } => "at_capacity",
        Error::RateLimited { .. } => "rate_limited",
        Error::AlreadyDone { .. } => "already_done",
        Error::Expired { .. } => "expired",
        Error::Lost { .. } => "lost",
        Error::Deadlock { .. } => "deadlock",
        Error::Unavailable { .. } => "unavailable",
        Error::ShuttingDown => "shutting_down",
        Error::Key { .. } => "key",
        Error::Config { .. } => "config",
    }
}

fn describe() {
    metrics::describe_counter!(CALLS, "Calls that asked for admission, by the answer");
    metrics::describe_histogram!(WAIT, Unit::Seconds, "Time until admission or refusal");
    metrics::describe_histogram!(HOLD, Unit::Seconds, "Time from admission to release");
    metrics::describe_counter!(STOPPED, "Holds that ended before their bodies did");
    metrics::describe_counter!(PAUSED, "Bodies paused because their lease was unconfirmed");
    metrics::describe_counter!(RESTART_PAUSES, "Waits for a server that may have forgotten locks");
    metrics::describe_counter!(UNGUARDED, "Calls let in because the backend was down");
    metrics::describe_counter!(FAILED_RELEASES, "Keys that were left to expire");
}
