use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:<shop_id><sku_id>")]
async fn deduct(shop_id: u64, sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
