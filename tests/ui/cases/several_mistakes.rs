use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = ["a:<form>", "a:<to"], wait = "soon", bind = locks)]
async fn transfer(from: u64, to: u64) -> Result<usize, LockError> {
    Ok(locks.len())
}

async fn caller() -> Result<usize, LockError> {
    transfer(1, 2).await
}

fn main() {}
