use std::pin::Pin;

use cluster_lock::{Error, cluster_lock};

#[cluster_lock("'k'")]
fn not_async() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'")]
fn returns_another_future() -> impl Future<Output = Result<(), Error>> {
    std::future::ready(Ok(()))
}

#[cluster_lock("'k'")]
fn returns_early(fast: bool) -> Pin<Box<dyn Future<Output = Result<u8, Error>>>> {
    if fast {
        return Box::pin(async { Ok(1) });
    }
    Box::pin(async { Ok(2) })
}

#[cluster_lock("'k'")]
struct NotAFunction {}

trait Store {
    #[cluster_lock("'k'")]
    async fn no_body(&self) -> Result<(), Error>;
}

#[cluster_lock("name")]
async fn incomplete_body(name: String) -> Result<usize, Error> {
    name.len().;
    Ok(0)
}

#[tokio::main(flavor = "current_thread")]
#[cluster_lock("'k'")]
async fn below_a_runtime() -> Result<(), Error> {
    Ok(())
}

fn main() {
    let _ = (not_async(), NotAFunction {}, incomplete_body(String::new()));
}
