use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:<sku_id[*]>")]
async fn number(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:<ids[*]>")]
async fn iterator(ids: impl Iterator<Item = u64>) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:<ids.len()[*]>")]
async fn method(ids: &[u64]) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
