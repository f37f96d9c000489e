//! What a server is asked on a new socket, before any job goes over it.

use redis::RedisResult;
use redis::aio::MultiplexedConnection;

use super::dialer::Dialer;
use super::failure;
use super::info::Info;
use crate::backend::redis::fault::rejected;
use crate::backend::{Fault, FaultKind};

/// How a server takes `INFO`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InfoSupport {
    /// It says that it is Redis itself. Anything else may be a sharding proxy.
    Answers,
    Refuses,
    /// It closes the connection, as proxies do on a command that they do not know.
    HangsUp,
}

type Handshake = (MultiplexedConnection, Result<Info, InfoSupport>);

/// Opens a socket, and refuses a server that does not run in `mode` or is not a primary.
pub async fn handshake(
    dialer: &Dialer,
    setting: &'static str,
    mode: &str,
    may_be_proxy: bool,
) -> Result<Handshake, Fault> {
    let opened = dialer.diagnosed(ask_for_info(dialer, may_be_proxy)).await;
    let (socket, info) = match opened.map_err(|error| failure::of_dial(setting, dialer, &error))? {
        (socket, Ok(info)) => (socket, info),
        denied => return Ok(denied),
    };
    // No answer shows this fault, so here the brand has to decide.
    if info.field("garnet_version").is_some() {
        let cause = "is Garnet, whose scripts are not atomic; use Redis, Valkey or ZooKeeper";
        return Err(rejected(setting, format_args!("{dialer} {cause}")));
    }
    match info.field("redis_mode").or_else(|| info.field("server_mode")).as_deref() {
        Some(found) if found == mode && info.is_replica() => {
            Err(Fault::new(FaultKind::NotYet, format_args!("{dialer} is a replica")))
        }
        Some(found) if found == mode => Ok((socket, Ok(info))),
        Some(found @ ("standalone" | "cluster" | "sentinel")) => {
            Err(failure::wrong_mode(setting, dialer, dialer.scheme(), found))
        }
        _ => Ok((socket, Err(InfoSupport::Refuses))),
    }
}

async fn ask_for_info(dialer: &Dialer, may_be_proxy: bool) -> RedisResult<Handshake> {
    // One hang-up may be a cut link.
    for is_last in [false, true] {
        let mut socket = dialer.connect().await?;
        match redis::cmd("INFO").query_async(&mut socket).await {
            Ok(info) => return Ok((socket, Ok(Info(info)))),
            // An error that passes by itself must not be taken for a denial.
            Err(error)
                if matches!(error.code(), Some("NOAUTH" | "DENIED" | "BUSY" | "LOADING"))
                    || error.kind() == redis::ErrorKind::Parse
                    || failure::is_full(&error) =>
            {
                return Err(error);
            }
            Err(error) if !error.is_io_error() => return Ok((socket, Err(InfoSupport::Refuses))),
            Err(error) if is_last && !may_be_proxy => return Err(error),
            Err(_) => {}
        }
    }
    let mut socket = dialer.connect().await?;
    redis::cmd("PING").exec_async(&mut socket).await?;
    Ok((socket, Err(InfoSupport::HangsUp)))
}

/// Stands in for `INFO`, on a socket of its own in case a proxy hangs up. A server with no replicas
/// takes 100 ms to say so.
pub async fn count_replicas(dialer: &Dialer) -> Option<u32> {
    redis::cmd("WAIT").arg(1).arg(100).query_async(&mut dialer.connect().await.ok()?).await.ok()
}
