use cluster_lock::{Error, cluster_lock};

#[cluster_lock("'k'", once_per = "24h", shared)]
async fn shared() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", at_least = 5, once_per = "24h")]
async fn at_least() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", once_per = 0)]
async fn no_period() -> Result<(), Error> {
    Ok(())
}

#[cluster_lock("'k'", once_per = "24h", fallback = |_| 0)]
async fn no_result() -> u8 {
    1
}

#[cluster_lock("'k'", once_per = "24h", blocking, fallback = |_| None)]
fn no_result_when_blocking() -> Option<u8> {
    Some(1)
}

fn main() {}
