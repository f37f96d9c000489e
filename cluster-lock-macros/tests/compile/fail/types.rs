use cluster_lock::{Error, cluster_lock};

struct Order {
    id: u64,
}

struct Closed;

#[cluster_lock("'order:' + order")]
async fn operand_without_display(order: Order) -> Result<(), Error> { Ok(()) }

#[cluster_lock("'order:' + order.number")]
async fn unknown_field(order: Order) -> Result<u64, Error> { Ok(order.id) }

#[cluster_lock("'k'")]
async fn no_result() -> u32 { 1 }

#[cluster_lock("'k'")]
async fn no_return_type() {}

#[cluster_lock("'k'")]
async fn error_without_from() -> Result<(), Closed> { Ok(()) }

#[cluster_lock("'k'")]
async fn wrong_value() -> Result<u32, Error> { "one" }

#[cluster_lock("'k'", fallback = |_| "busy")]
async fn wrong_fallback() -> u32 { 1 }

#[cluster_lock("'k'", when = id)]
async fn wrong_condition(id: u64) -> Result<(), Error> { Ok(()) }

fn main() {}
