//! The timeout of a request to one of several servers.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures_timer::Delay;
use futures_util::future::{Either, select};
use lock_core::StoreError;

use super::{endpoint::Endpoint, error::silence};

/// It uses no runtime's clock, which a test may pause. Setting a timer wakes another thread, so one that bounds
/// request after request is only moved on when it rings.
pub(crate) struct Alarm {
    delay: Delay,
    limit: Duration,
}

impl Alarm {
    pub fn new(limit: Duration) -> Self {
        Self { delay: Delay::new(limit), limit }
    }

    pub async fn bound<T>(
        &mut self,
        endpoint: &Endpoint,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let (mut request, start) = (pin!(request), Instant::now());
        loop {
            if let Either::Left((outcome, _)) = select(&mut request, &mut self.delay).await {
                return outcome;
            }
            self.delay.reset(self.limit.checked_sub(start.elapsed()).ok_or_else(|| silence(endpoint, self.limit))?);
        }
    }
}
