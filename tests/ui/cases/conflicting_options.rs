use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k", mode = "read", permits = count)]
async fn permits_and_mode(count: u32) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", mode = "read", min_hold = "1s")]
async fn readers_and_min_hold() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "2m", max_hold = "1m")]
async fn min_over_max() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", wait = "forever", on_busy = Ok(()))]
async fn never_busy() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
