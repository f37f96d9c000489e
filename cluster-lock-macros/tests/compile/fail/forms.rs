use std::rc::Rc;

use cluster_lock::{Error, cluster_lock, rate_limit};

struct Ledger(u8);

impl Ledger {
    #[cluster_lock("'k'", on_drop = "finish")]
    async fn borrows(&self, note: &str, unused: &str) -> Result<usize, Error> {
        Ok(self.0 as usize + note.len())
    }
}

#[cluster_lock("'k'", on_drop = "finish")]
async fn hides_a_borrow(note: Option<&str>) -> Result<bool, Error> {
    Ok(note.is_some())
}

#[cluster_lock("'k'", on_drop = "finish")]
async fn is_not_send(count: Rc<u8>) -> Result<u8, Error> {
    Ok(*count)
}

#[cluster_lock("'k'", on_drop = "detach")]
async fn unknown_policy() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", cooldown = "forever")]
async fn endless_cooldown() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", blocking)]
async fn blocking_and_async() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", blocking, on_drop = "finish")]
fn blocking_and_finish() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", blocking, fallback = async |_| 0)]
fn blocking_with_an_async_fallback() -> u8 {
    1
}

#[cluster_lock("'k'", blocking)]
#[rate_limit(limit = 1, per = 1)]
fn half_blocking() -> Result<(), Error> {
    Ok(())
}

fn main() {}
