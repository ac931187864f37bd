//! When a lane sends, how much, and how long it waits for an answer.
//!
//! No timer fills a batch, so a lone call goes at once. Under load two things count. A batch costs both
//! sides system calls whatever its size, so small ones are gathered. And one large batch leaves the client
//! idle while the store works, and then the store while the client does, so large ones are split.
//!
//! A batch may also be more than an overloaded store can answer in time, and would then fail for ever. So after
//! a failure batches are smaller, until answers are quick again.

use std::time::Duration;

/// Above this size a batch saves little more, and is split if the link has room.
const FULL: usize = 64;
/// Below this size a batch is not worth sending beside another, unless the store is far away.
const WORTHWHILE: usize = 32;
/// Failures do not make batches smaller than this.
const SMALLEST: usize = 16;
/// Each such part of a round trip is a reason to let one more small batch go, and not wait for an answer.
const FAR: Duration = Duration::from_micros(250);
/// How often the runtime's other tasks get a turn before a batch goes, for as long as they add to it.
const YIELDS: u8 = 3;

#[derive(Default)]
pub(crate) struct Pace {
    /// The quickest round trip, which is the distance to the store without any load.
    fastest: Option<Duration>,
    /// The most requests in a batch, once one has failed.
    limit: Option<usize>,
    yields: u8,
    /// The backlog at the last yield.
    gathered: usize,
}

/// What a lane has, and what its link takes.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub backlog: usize,
    /// Whether other calls might add to the backlog.
    pub crowded: bool,
    pub in_flight: usize,
    pub max_in_flight: usize,
    pub max_batch: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Move {
    /// Send up to this many requests.
    Send(usize),
    /// Let the tasks that are ready run first.
    Yield,
    /// Wait for an answer, or for a backlog of this size.
    Wait(usize),
}

impl Pace {
    pub fn answered(&mut self, round_trip: Duration, request_timeout: Duration) {
        self.fastest = Some(self.fastest.map_or(round_trip, |fastest| fastest.min(round_trip)));
        // A store that is only far away gains nothing from small batches.
        if self.fastest.is_some_and(|fastest| round_trip - fastest < request_timeout / 8) {
            self.limit = self.limit.and_then(|limit| limit.checked_mul(2));
        }
    }

    /// A batch of this size has left, and got no answer.
    pub fn failed(&mut self, size: usize) {
        if size > SMALLEST {
            self.limit = Some((size / 2).max(SMALLEST).min(self.limit.unwrap_or(usize::MAX)));
        }
    }

    pub fn next(&mut self, load: Load) -> Move {
        let Load { backlog, crowded, in_flight, max_in_flight, max_batch } = load;
        let room = max_in_flight.max(1).saturating_sub(in_flight);
        let wanted = match room {
            0 => usize::MAX,
            _ if in_flight as u128 * FAR.as_nanos() <= self.fastest.unwrap_or_default().as_nanos() => 1,
            _ => WORTHWHILE,
        };
        if backlog < wanted {
            return Move::Wait(wanted);
        }
        if crowded && (self.gathered + 1..FULL).contains(&backlog) && self.yields < YIELDS {
            (self.yields, self.gathered) = (self.yields + 1, backlog);
            return Move::Yield;
        }
        (self.yields, self.gathered) = (0, 0);
        Move::Send((backlog / room).max(FULL).min(max_batch.max(1)).min(self.limit.unwrap_or(usize::MAX)))
    }
}

/// How long the keeper's link may be silent before renewals and releases take a new one.
#[derive(Default)]
pub(crate) struct Patience(Duration);

impl Patience {
    pub const LEAST: Duration = Duration::from_millis(100);

    pub fn limit(&self) -> Duration {
        self.0.max(Self::LEAST)
    }

    pub fn answered(&mut self, round_trip: Duration) {
        self.0 = round_trip * 4;
    }

    /// Each new link gets twice as long, or a store that is only overloaded would be flooded with them.
    pub fn stalled(&mut self, request_timeout: Duration) {
        self.0 = (self.limit() * 2).min(request_timeout / 2).max(self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(1);
    const LONE: Load = Load { backlog: 1, crowded: false, in_flight: 0, max_in_flight: 4, max_batch: 1024 };

    #[test]
    fn a_lone_request_goes_at_once_and_a_crowd_is_gathered_while_it_grows() {
        let mut pace = Pace::default();
        assert_eq!(pace.next(Load { backlog: 0, ..LONE }), Move::Wait(1));
        assert_eq!(pace.next(LONE), Move::Send(FULL));
        let mut moves = |backlogs: &[usize]| -> Vec<Move> {
            backlogs.iter().map(|&backlog| pace.next(Load { backlog, crowded: true, ..LONE })).collect()
        };
        assert_eq!(moves(&[1, 1]), [Move::Yield, Move::Send(FULL)]);
        assert_eq!(moves(&[1, 2, 3, 4]), [Move::Yield, Move::Yield, Move::Yield, Move::Send(FULL)]);
    }

    #[test]
    fn a_small_batch_waits_for_a_near_store_and_not_for_a_far_one() {
        let mut pace = Pace::default();
        pace.answered(Duration::from_millis(1), TIMEOUT);
        assert_eq!(pace.next(Load { in_flight: 3, ..LONE }), Move::Send(FULL));
        assert_eq!(pace.next(Load { in_flight: 4, ..LONE }), Move::Wait(usize::MAX));
        pace.answered(Duration::from_micros(50), TIMEOUT);
        assert_eq!(pace.next(Load { in_flight: 1, ..LONE }), Move::Wait(WORTHWHILE));
    }

    #[test]
    fn patience_doubles_with_each_stall_up_to_half_a_timeout_and_an_answer_resets_it() {
        let mut patience = Patience::default();
        let limits = [(); 5].map(|()| {
            let limit = patience.limit().as_millis();
            patience.stalled(TIMEOUT);
            limit
        });
        assert_eq!(limits, [100, 200, 400, 500, 500]);
        patience.answered(Duration::from_millis(30));
        assert_eq!(patience.limit(), Duration::from_millis(120));
    }

    #[test]
    fn batches_halve_with_each_failure_and_double_with_each_quick_answer() {
        let (mut pace, load) = (Pace::default(), Load { backlog: 5000, ..LONE });
        pace.answered(Duration::ZERO, TIMEOUT);
        pace.failed(1);
        assert_eq!(pace.next(load), Move::Send(1024));
        for (failed, next) in [(1024, 512), (100, 50), (1024, 50), (20, SMALLEST)] {
            pace.failed(failed);
            assert_eq!(pace.next(load), Move::Send(next));
        }
        for (round_trip, next) in [(TIMEOUT / 8, SMALLEST), (TIMEOUT / 9, 2 * SMALLEST)] {
            pace.answered(round_trip, TIMEOUT);
            assert_eq!(pace.next(load), Move::Send(next));
        }
    }

    #[test]
    fn a_large_backlog_is_spread_over_the_room_on_the_link() {
        let mut pace = Pace::default();
        assert_eq!(pace.next(Load { backlog: 1000, ..LONE }), Move::Send(250));
        assert_eq!(pace.next(Load { backlog: 5000, in_flight: 3, ..LONE }), Move::Send(1024));
    }
}
