use lock_runtime::{LockError, LockManager, distributed_lock};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

static STOCK: AtomicU32 = AtomicU32::new(1); // stands for your database

#[distributed_lock(key = "stock:<sku_id>", wait = "3s")]
async fn buy(sku_id: u64) -> Result<bool, LockError> {
    let left = STOCK.load(SeqCst);
    tokio::task::yield_now().await; // without the lock, the other buyer reads here too
    STOCK.store(left.saturating_sub(1), SeqCst);
    Ok(left > 0)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Across processes and machines: "redis://127.0.0.1:6379"
    LockManager::connect("memory://").await?.install()?;

    let (first, second) = tokio::try_join!(buy(42), buy(42))?;
    println!("first buyer: {first}, second buyer: {second}");
    assert!(first != second, "the last one is sold once");
    Ok(())
}
