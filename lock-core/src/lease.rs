//! Lease arithmetic.
//!
//! A lease counts from when its request was *sent*, so the store's copy always ends later:
//!
//! ```text
//! sent        renew          too late to start     lost()   stop   the store may free the key
//!  0           1/3                  1/2              4/5    9/10    1
//! ```

use std::{
    num::NonZeroU64,
    ops::{Add, Sub},
    time::Duration,
};

/// A point on one monotonic clock, in nanoseconds from its start. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// The clock's start.
    pub const START: Self = Self(0);
    /// Later than any reading.
    pub const NEVER: Self = Self(u64::MAX);
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// One confirmed stretch of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    sent: Moment,
    nanos: NonZeroU64,
}

impl Term {
    /// The term that a request sent at `sent` has won.
    pub fn new(sent: Moment, length: Duration) -> Self {
        Self { sent, nanos: NonZeroU64::new((Moment::START + length).0).unwrap_or(NonZeroU64::MIN) }
    }

    /// When to ask for the next term.
    pub fn renew_at(self) -> Moment {
        self.part(1, 3)
    }

    /// How long a renewal may go unanswered before another is sent.
    pub fn retry_after(self) -> Duration {
        self.part(1, 10) - self.sent
    }

    /// From when a body must not start on this term: too little is left to renew it safely.
    pub fn stale_at(self) -> Moment {
        self.part(1, 2)
    }

    /// When the holder is told that the lock is lost.
    pub fn lost_at(self) -> Moment {
        self.part(4, 5)
    }

    /// When the body must stop. The rest of the term is the margin for clock drift.
    pub fn stop_at(self) -> Moment {
        self.part(9, 10)
    }

    /// When the store may give the key to another.
    pub fn ends_at(self) -> Moment {
        self.part(1, 1)
    }

    #[inline]
    fn part(self, numerator: u64, denominator: u64) -> Moment {
        Moment(self.sent.0.saturating_add(self.nanos.get() / denominator * numerator))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_counts_from_the_request() {
        let at = |millis| Moment::START + Duration::from_millis(millis);
        let term = Term::new(at(1000), Duration::from_secs(3));
        let moments = [term.renew_at(), term.stale_at(), term.lost_at(), term.stop_at(), term.ends_at()];
        assert_eq!(moments, [2000, 2500, 3400, 3700, 4000].map(at));
        assert_eq!(term.retry_after(), Duration::from_millis(300));
    }

    #[test]
    fn moments_saturate() {
        assert_eq!(Moment(5) + Duration::MAX, Moment::NEVER);
        assert_eq!(Moment(5) - Moment(9), Duration::ZERO);
    }
}
