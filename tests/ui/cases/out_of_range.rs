use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k", lease = "1h")]
async fn lease() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", max_hold = "0s")]
async fn max_hold() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "0s")]
async fn min_hold() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", permits = 0)]
async fn permits() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
