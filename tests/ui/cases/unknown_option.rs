use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k", on_buzy = Ok(()))]
async fn misspelt() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "30s")]
async fn from_another_library() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", retries = 3)]
async fn unlike_any() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
