use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k", on_error = |_| Ok(sku_id))]
async fn deduct(sku_id: u64) -> Result<u64, LockError> {
    Ok(sku_id)
}

fn main() {}
