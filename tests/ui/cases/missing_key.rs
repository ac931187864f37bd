use lock_runtime::{LockError, distributed_lock};

#[distributed_lock]
async fn no_options() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock("stock:<sku_id>")]
async fn unnamed(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "")]
async fn empty() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = [])]
async fn empty_list() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
