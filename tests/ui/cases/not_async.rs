use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:<sku_id>")]
fn deduct(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
