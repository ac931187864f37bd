use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k", wait = "3")]
async fn no_unit() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", wait = 3000)]
async fn number() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", lease = "forever")]
async fn endless_lease() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", wait = seconds)]
async fn wrong_type(seconds: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
