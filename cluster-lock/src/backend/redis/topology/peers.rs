//! Asking Sentinels and cluster nodes who the primaries are.

use std::collections::HashMap;
use std::io;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult};

use crate::backend::hosts::Host;
use crate::backend::redis::dial::{Dialer, TIMEOUT};
use crate::runtime::Clock;

/// Enough for polls that overlap on a slow link.
const IDLE_SOCKETS: usize = 3;

pub(super) struct Peers {
    pub setting: &'static str,
    /// Has the credentials and certificates for them all.
    pub template: Dialer,
    idle: Mutex<HashMap<Host, Vec<MultiplexedConnection>>>,
}

impl Peers {
    pub fn new(setting: &'static str, template: Dialer) -> Self {
        Self { setting, template, idle: Mutex::default() }
    }

    /// A socket serves one question at a time, so one that falls silent delays no later question.
    pub async fn ask<T: FromRedisValue>(&self, host: &Host, question: &Cmd) -> RedisResult<T> {
        let dialer = self.template.to(host);
        let ask = async {
            loop {
                let idle = self.idle.lock().get_mut(host).and_then(Vec::pop);
                let (is_new, mut socket) = match idle {
                    Some(socket) => (false, socket),
                    None => (true, dialer.connect().await?),
                };
                match question.query_async(&mut socket).await {
                    // The server may have closed it while it was idle.
                    Err(error) if error.is_io_error() && !is_new => {}
                    answer => return Ok((answer?, socket)),
                }
            }
        };
        let answered: Option<RedisResult<_>> =
            Clock::Real.within(TIMEOUT, dialer.diagnosed(ask)).await;
        let (answer, socket) = answered.ok_or(io::Error::from(io::ErrorKind::TimedOut))??;
        let mut idle = self.idle.lock();
        let sockets = idle.entry(host.clone()).or_default();
        sockets.extend((sockets.len() < IDLE_SOCKETS).then_some(socket));
        Ok(answer)
    }

    /// Closes the sockets to hosts that are no longer of interest.
    pub fn retain(&self, keep: impl Fn(&Host) -> bool) {
        self.idle.lock().retain(|host, _| keep(host));
    }
}
