use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:{sku_id}")]
async fn braces(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:${sku_id}")]
async fn dollar(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:#sku_id")]
async fn hash(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
