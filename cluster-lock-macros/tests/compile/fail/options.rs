use cluster_lock::{Error, cluster_lock, concurrency_limit, rate_limit};

#[cluster_lock("'k'", timout = 5)]
async fn misspelt() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", retries = 5)]
async fn unknown() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", waitTime = 120, invalidTime = 300)]
async fn from_spring() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", timeout = 5, timeout = 6)]
async fn repeated() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", on_unavailable = "run")]
async fn of_another_attribute() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", timeout)]
async fn no_value() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", duration = 0)]
async fn zero_duration() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", timeout = -2, duration = 30s, lease = "2d", at_least = "soon")]
async fn bad_times() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", on_lost = "ignore", shared = "yes", fallback = "busy")]
async fn bad_choices() -> Result<(), Error> { Ok(()) }

#[concurrency_limit(max = 0)]
async fn zero_max() -> Result<(), Error> { Ok(()) }

#[concurrency_limit(mx = 3)]
async fn misspelt_max() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 2)]
async fn no_per() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 2, per = 0)]
async fn zero_per() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 2, per = 1, cost = 3)]
async fn cost_over_limit() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 9, per = 1, algorithm = "bucket", burst = 2, cost = 3)]
async fn cost_over_burst() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 9, per = 1, burst = 2)]
async fn burst_without_bucket() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 5 * 1024 * 1024 * 1024, per = 1 / 2, cost = 4 << 30, timeout = 1 / 0)]
async fn bad_arithmetic() -> Result<(), Error> { Ok(()) }

#[rate_limit(limit = 1000, per = "1M")]
async fn minute_or_month() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'k'", timeout = "18446744073709551615s 1000000000ns")]
async fn past_the_longest_time() -> Result<(), Error> { Ok(()) }

fn main() {
    let _ = misspelt();
}
