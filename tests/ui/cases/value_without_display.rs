use lock_runtime::{LockError, distributed_lock};

struct Order {
    id: u64,
}

#[distributed_lock(key = "order:<order>")]
async fn placeholder(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ids)]
async fn expression(ids: Vec<u64>) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "order:<orders[*]>")]
async fn element(orders: &[Order]) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
