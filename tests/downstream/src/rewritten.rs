//! No diagnostic under `#[async_trait]` either, which itself cannot be used where `unreachable_code` is forbidden.

use async_trait::async_trait;
use locks::distributed_lock;

use crate::lints::{Outcome, Path, Shop};

#[async_trait]
pub trait Service {
    async fn call(&self, id: u32, path: Path<u32>) -> Outcome;
}

#[async_trait]
impl Service for Shop {
    #[distributed_lock(crate = "locks", key = "a:<id>:<part>")]
    async fn call(&self, id: u32, Path(part): Path<u32>) -> Outcome {
        Ok(())
    }
}
