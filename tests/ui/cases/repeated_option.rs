use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "a", key = "b")]
async fn key() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", wait = "1s", wait = "2s")]
async fn wait() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
