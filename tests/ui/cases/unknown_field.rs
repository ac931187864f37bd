use lock_runtime::{LockError, distributed_lock};

struct Order {
    id: u64,
}

#[distributed_lock(key = "order:<order.ids>")]
async fn field(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "order:<order.id()>")]
async fn method(order: Order) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
