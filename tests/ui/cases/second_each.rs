use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "stock:<items[*].0>:<items[*].1>")]
async fn deduct(items: &[(u64, u64)]) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
