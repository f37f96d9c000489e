//! What a call does when it ends, and when things go wrong.

/// What happens to a body whose lease or `duration` ends before it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// Drop the body at its await, and return `Lost` or `Expired`.
    #[default]
    Cancel,
    /// Let it run on unguarded, log a warning, and return its result.
    Finish,
}

/// What happens to the handler behind a layer when its client hangs up.
#[cfg(feature = "tower")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDrop {
    /// Drop it at its await, and keep the key for the cooldown.
    #[default]
    Cancel,
    /// Once it has started, let it run to its end under the lock.
    Finish,
}

/// What happens to a body whose lease has not been confirmed for 2 s.
///
/// Redis and PostgreSQL can forget a lease, in a crash or a failover. They then start no body for
/// 2.5 s, so a body that runs only on a fresh confirmation never meets its successor. Backends that
/// cannot forget never leave a lease unconfirmed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnUnconfirmed {
    /// Leave the body at its await until a renewal is confirmed, or the lease is lost.
    #[default]
    Pause,
    /// Let it run on until the lease is lost. If the server has forgotten it meanwhile, another
    /// body can run beside it.
    Run,
}

/// Whether a call that is over waits until the backend has freed its keys.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), cluster_lock::Error> {
/// # let client = cluster_lock::Client::builder().url("memory://").build()?;
/// client.lock("cart:7").release(cluster_lock::Release::Background).run(async {}).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// Wait for up to a second, and return `Lost` if the release finds the key gone.
    #[default]
    Wait,
    /// Return once the release is on its way, which saves a round trip.
    ///
    /// Other processes may find the key taken for that moment, but the next call of this client
    /// never does. `flush`, `shutdown` and the exit of the process wait for the release. If it finds
    /// the key gone, that is logged.
    ///
    /// A success under `once_per` still waits, since it is the release that marks the key done.
    Background,
}

/// What a limit does while its backend is down. Locks always refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnUnavailable {
    /// Return `Unavailable`.
    #[default]
    Refuse,
    /// Run the body without the limit, and log a warning.
    Run,
}
