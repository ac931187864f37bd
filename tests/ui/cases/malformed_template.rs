use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:<sku_id")]
async fn unclosed(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:sku_id>")]
async fn unopened(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:<>")]
async fn empty(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:<sku_id % 16>")]
async fn arithmetic(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
