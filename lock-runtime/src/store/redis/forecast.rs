//! How far a server's clock can have got, unless it has jumped.

use boot_time::Instant;

use super::bytes::millis;

/// The jump that is let pass, in milliseconds. On top of it, the server's clock may run 1% faster than ours.
const MARGIN: u64 = 1000;

/// One reading of a server's clock. It counts from before the request, so any delay only makes the bound looser.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forecast {
    pub asked: Instant,
    /// The answer, in milliseconds.
    pub time: u64,
}

impl Forecast {
    /// The latest time that the server can have told by now.
    pub fn latest(&self) -> u64 {
        let passed = millis(self.asked.elapsed());
        self.time + passed + passed / 100 + MARGIN
    }
}
