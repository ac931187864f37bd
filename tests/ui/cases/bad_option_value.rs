use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k", mode = read)]
async fn mode() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "ignore")]
async fn on_lost() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", fair)]
async fn fair() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", permits = "4")]
async fn permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", on_error = Ok(()))]
async fn on_error() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", manager = url)]
async fn manager(url: String) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", bind = "lock")]
async fn quoted_bind() -> Result<i64, LockError> {
    Ok(lock.token())
}

#[distributed_lock(key = "k", bind = sku_id)]
async fn bind_hides_a_parameter(sku_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", manager = "redis://127.0.0.1")]
async fn url_for_a_manager() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
