use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "k")]
struct Shop;

#[distributed_lock(key = "k")]
impl Shop {}

trait Service {
    #[distributed_lock(key = "k")]
    async fn call(&self) -> Result<(), LockError>;
}

fn main() {}
