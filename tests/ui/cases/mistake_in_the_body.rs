use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k")]
async fn early_return(sku_id: u64) -> Result<u64, LockError> {
    if sku_id == 0 {
        return "none";
    }
    Ok(sku_id)
}

#[distributed_lock(key = "k")]
async fn tail(sku_id: u64) -> Result<u64, LockError> {
    sku_id
}

#[distributed_lock(key = "k")]
async fn immutable(sku_id: u64) -> Result<u64, LockError> {
    sku_id += 1;
    Ok(sku_id)
}

#[distributed_lock(key = "k", on_busy = 0)]
async fn on_busy() -> Result<u64, LockError> {
    Ok(1)
}

#[async_trait::async_trait]
trait Service {
    #[distributed_lock(key = "k")]
    async fn call(&self) -> Result<u64, LockError> {
        Ok("none")
    }
}

fn main() {}
