use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:<skuid>")]
async fn misspelt(sku_id: u64, count: u32) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:<item>")]
async fn unlike_any(sku_id: u64, count: u32) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "stock:<self.id>")]
async fn no_parameters() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
