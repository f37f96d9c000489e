use cluster_lock::{Error, cluster_lock, rate_limit};

#[cluster_lock("'shop:' + shopid")]
async fn misspelt_argument(shop_id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock("'shop: + shop_id")]
async fn missing_quote(shop_id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock("daily-report")]
async fn text_without_quotes() -> Result<(), Error> { Ok(()) }

#[cluster_lock("'shop:' + #p3")]
async fn position_out_of_range(shop_id: u64, item: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock("self.id")]
async fn no_self() -> Result<(), Error> { Ok(()) }

#[cluster_lock("shop:" + shop_id)]
async fn not_one_string(shop_id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock(shop_id)]
async fn not_a_string(shop_id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock(timeout = 5)]
async fn no_key() -> Result<(), Error> { Ok(()) }

#[cluster_lock(key = "shop_id")]
async fn named_key(shop_id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock("from", "to")]
async fn list_without_brackets(from: u64, to: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock(["form", "too"])]
async fn two_mistakes_in_a_list(from: u64, to: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock([])]
async fn empty_list() -> Result<(), Error> { Ok(()) }

#[cluster_lock(keys = ["#from", "#to"])]
async fn templates_as_computed_keys(from: u64, to: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock("'cart'", keys = skus)]
async fn key_and_keys(skus: &[u64]) -> Result<(), Error> { Ok(()) }

#[rate_limit(["from", "to"], limit = 1, per = 1)]
async fn list_on_a_limit(from: u64, to: u64) -> Result<(), Error> { Ok(()) }

struct Order { id: u64, paid: bool }

#[cluster_lock("#p0.id")]
async fn position_of_a_pattern(Order { id, .. }: Order) -> Result<(), Error> { Ok(()) }

#[cluster_lock("'shop:{id}'")]
async fn placeholder_in_quotes(id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock("shop:{}", id)]
async fn format_argument(id: u64) -> Result<(), Error> { Ok(()) }

#[rate_limit("order:{:04}", order.id, limit = 1, per = 1)]
async fn format_argument_with_a_field(order: Order) -> Result<(), Error> { Ok(()) }

#[cluster_lock(format!("shop:{id}"))]
async fn format_macro(id: u64) -> Result<(), Error> { Ok(()) }

#[cluster_lock(REPORT)]
async fn bare_constant() -> Result<(), Error> { Ok(()) }

#[cluster_lock([keys::REPORT, order.id])]
async fn bare_path_and_field(order: Order) -> Result<(), Error> { Ok(()) }

// The function is still there for its callers.
fn main() {
    let _ = misspelt_argument(1);
}
