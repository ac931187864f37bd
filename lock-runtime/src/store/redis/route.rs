//! A way to a deployment's primaries, and the simplest one: a single address.

use std::sync::Arc;

use async_trait::async_trait;
use lock_core::StoreError;
use redis::{Cmd, Value};
use smallvec::SmallVec;

use super::{
    primary::{Hop, Primary, Witness},
    script::Script,
};
use crate::store::{Answer, Link, Request};

/// Writes a script's arguments, from the count of keys on, for the primary that it is to run on.
pub(super) type Arguments<'a> = &'a (dyn Fn(&Primary, &mut Cmd) + Sync);

/// A [`Link`] that also serves the store's own requests. Its connections belong to one runtime.
#[async_trait]
pub(super) trait Route: Link {
    /// Every primary, or why it is out of reach. With `afresh`, the deployment is asked who they are first.
    async fn primaries(&self, afresh: bool) -> Result<Vec<Result<Arc<Primary>, StoreError>>, StoreError>;

    /// Runs a script on the primary that has the lock of `key`.
    async fn eval(&self, key: &str, script: &Script, arguments: Arguments<'_>) -> Result<Value, StoreError>;

    fn witness(&self) -> Option<&dyn Witness>;
}

/// A Sentinel deployment's say in a route to one primary.
#[async_trait]
pub(super) trait Overseer: Witness + Send {
    /// Fails if another primary has been named. With `afresh`, it asks first.
    async fn check(&self, primary: &Primary, afresh: bool) -> Result<(), StoreError>;
}

/// The route to one primary. It fails once that is no longer the primary, and is then opened again.
pub(super) struct Direct {
    pub primary: Arc<Primary>,
    pub overseer: Option<Box<dyn Overseer>>,
}

#[async_trait]
impl Link for Direct {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        if let Some(overseer) = &self.overseer {
            overseer.check(&self.primary, false).await?;
        }
        let batch: SmallVec<[_; 8]> = batch.iter().collect();
        self.primary.send(&batch, &[], Hop::Mapped, self.witness()).await
    }

    /// Small batches keep both sides busy, unless each blocks the connection until a replica has it.
    fn max_in_flight(&self) -> Option<usize> {
        (!self.primary.waits_for_replica()).then_some(8)
    }
}

#[async_trait]
impl Route for Direct {
    async fn primaries(&self, afresh: bool) -> Result<Vec<Result<Arc<Primary>, StoreError>>, StoreError> {
        if let Some(overseer) = &self.overseer {
            overseer.check(&self.primary, afresh).await?;
        }
        Ok(vec![Ok(self.primary.clone())])
    }

    async fn eval(&self, _: &str, script: &Script, arguments: Arguments<'_>) -> Result<Value, StoreError> {
        self.primaries(false).await?;
        self.primary.connection.eval(script, false, |call| arguments(&self.primary, call)).await
    }

    fn witness(&self) -> Option<&dyn Witness> {
        self.overseer.as_deref().map(|overseer| overseer as _)
    }
}
