use lock_runtime::distributed_lock;

struct ShopError;

#[distributed_lock(key = "k")]
async fn no_from() -> Result<(), ShopError> {
    Err(ShopError)
}

#[distributed_lock(key = "k", on_busy = false)]
async fn no_result() -> bool {
    true
}

#[distributed_lock(key = "k")]
async fn nothing() {
    println!();
}

fn main() {}
