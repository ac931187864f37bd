//! The attribute on a tonic method: the key comes from the request, and a `LockError` becomes a `Status`.

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use lock_runtime::{LockError, LockManager, distributed_lock};
use tonic::{Request, Response, Status};

include!(concat!(env!("OUT_DIR"), "/shop.Inventory.rs"));

#[derive(Clone, prost::Message)]
pub struct Reservation {
    #[prost(string, tag = 1)]
    pub sku: String,
}

#[derive(Clone, prost::Message)]
pub struct Receipt {
    #[prost(uint32, tag = 1)]
    pub left: u32,
    #[prost(int64, tag = 2)]
    pub token: i64,
}

pub struct Warehouse {
    pub locks: LockManager,
    /// Stands for a database with one SKU.
    pub stock: AtomicU32,
}

#[tonic::async_trait]
impl inventory_server::Inventory for Warehouse {
    #[distributed_lock(key = "stock:<request.get_ref().sku>", manager = self.locks, bind = lock, on_error = to_status)]
    async fn reserve(&self, request: Request<Reservation>) -> Result<Response<Receipt>, Status> {
        let sold_out = || Status::failed_precondition(format!("{} is sold out", request.get_ref().sku));
        let left = self.stock.load(SeqCst).checked_sub(1).ok_or_else(sold_out)?;
        // Without the lock, other calls read here too.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        self.stock.store(left, SeqCst);
        Ok(Response::new(Receipt { left, token: lock.token() }))
    }
}

/// Both types are foreign, so there can be no `From`.
fn to_status<T>(error: LockError) -> Result<T, Status> {
    Err(match error {
        LockError::Busy { .. } => Status::resource_exhausted("busy; try again"),
        LockError::InvalidKey { reason, .. } => Status::invalid_argument(reason),
        LockError::Lost { .. } => Status::aborted("the lock was lost"),
        _ => Status::unavailable("the lock store is unavailable"),
    })
}
