//! Rate checks, as jobs for `rate.lua`.

use super::job::{Job, Script};
use super::layout::Layout;
use crate::backend::{Rate, Reply, Resource, Verdict};

static SCRIPT: Script = Script::new("");

pub(super) fn spend(
    layout: &Layout,
    resource: &Resource,
    _rate: &Rate,
    reply: Reply<Verdict>,
) -> Job {
    Job::new(
        &SCRIPT,
        layout,
        resource,
        |_| {},
        |_| {},
        reply,
        |_, _| Some(Verdict {}),
    )
}
