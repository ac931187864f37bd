//! The server's clock as the client knows it: its readings, plus the time since on a monotonic clock.
//!
//! The client's wall clock plays no part. The server checks every write against the real time.

use std::time::Duration;

use boot_time::Instant;

use super::session::Reading;
use crate::store::ledger::{Micros, after};

/// How much faster or slower than ours the server's clock may run.
const DRIFT: f64 = 0.001;
/// A reading that is this much later than it can be shows a jump. No delay makes one so, and [`Instant`] counts
/// the time that this machine is suspended.
pub(super) const JUMP: Duration = Duration::from_secs(1);

/// Bounds on the server's time. Claims lapse by the earliest, and new leases count from the latest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Now {
    pub earliest: Micros,
    pub latest: Micros,
    /// The floor under new sequences, as last read.
    pub floor: i64,
    /// How often the clock has been seen to jump forward.
    pub jumps: u64,
}

#[derive(Default)]
pub(super) struct Clock(Option<(Now, Instant)>);

impl Clock {
    pub fn at(&self, instant: Instant) -> Now {
        self.0.map_or(Now::default(), |(now, then)| {
            let passed = |rate| (instant - then).mul_f64(rate);
            Now {
                earliest: after(now.earliest, passed(1.0 - DRIFT)),
                latest: after(now.latest, passed(1.0 + DRIFT)),
                ..now
            }
        })
    }

    /// Takes in a reading that was made between `sent` and `received`. Returns its *lag*: how much later than the
    /// latest time at `sent` the statement reached the server.
    pub fn set(&mut self, Reading { clock, floor }: Reading, sent: Instant, received: Instant) -> Duration {
        let known = self.at(received);
        let jumps = known.jumps + u64::from(self.0.is_some() && clock > after(known.latest, JUMP));
        let read = Now { earliest: clock, latest: after(clock, received - sent), floor: floor.max(known.floor), jumps };
        let both = Now { earliest: read.earliest.max(known.earliest), latest: read.latest.min(known.latest), ..read };
        // A slow reply must not blur what is known. One that contradicts it means that the clock was set.
        let now = if both.earliest <= both.latest { both } else { read };
        self.0 = Some((now, received));
        Duration::from_micros(read.latest - now.latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_reply_keeps_the_bounds_and_a_step_replaces_them() {
        let (start, mut clock) = (Instant::now(), Clock::default());
        let mut read = |clock_millis: u64, sent, received| {
            let [sent, received] = [sent, received].map(|millis| start + Duration::from_millis(millis));
            let lag = clock.set(Reading { clock: clock_millis * 1000, floor: 0 }, sent, received);
            let now = clock.at(received);
            [now.earliest, now.latest, after(0, lag)].map(|micros| (micros + 500) / 1000)
        };
        assert_eq!(read(50_000, 0, 2), [50_000, 50_002, 0]);
        assert_eq!(read(50_990, 2, 1002), [50_999, 51_003, 987]);
        assert_eq!(read(20_000, 1002, 1003), [20_000, 20_001, 0]);
        assert_eq!(read(90_000, 1003, 1004), [90_000, 90_001, 0]);
        assert_eq!(read(150_000, 1004, 61_004)[0], 150_000);
        assert_eq!(clock.at(start + Duration::from_secs(62)).jumps, 1, "only the step forward is a jump");
    }
}
