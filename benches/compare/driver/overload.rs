//! One run of an overloaded worker, on a Redis of its own that may be made to fail.

use std::thread::sleep;

use anyhow::Result;
use testbed::{Child, RedisServer, secs};

use super::{hear, worker};
use crate::plan::{Failure, Overload};
use crate::protocol::Figures;
use crate::worker::Job;

pub fn run(overload: Overload) -> Result<Figures> {
    let mut redis = RedisServer::start();
    let mut command = worker(&Job::Overload(overload))?;
    let mut worker = Child::spawn(command.env("CLUSTER_LOCK_URL", redis.url()));
    if let Overload::Outage { failure, seconds, .. } = overload {
        hear::<()>(&mut worker)?;
        // The outage meets a load that is in full flow.
        sleep(secs(1));
        match failure {
            Failure::Frozen => {
                redis.freeze();
                sleep(secs(seconds));
                redis.resume();
            }
            Failure::Killed => {
                redis.stop();
                sleep(secs(seconds));
                redis.restart();
            }
        }
        worker.say("back");
    }
    hear(&mut worker)
}
