//! The options of one call, checked the same way at compile time and at run time.

use std::time::Duration;

use crate::{Mode, limits};

/// A `wait` without end, which also waits through outages.
pub const FOREVER: Duration = Duration::MAX;

/// What becomes of a body whose lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// Drop the body and return [`LockError::Lost`](crate::LockError::Lost).
    #[default]
    Cancel,
    /// Let the body run on, unprotected, and return its value.
    Finish,
}

/// The options that a call has named. `None` stands for the manager's setting, or for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// How long to wait for other holders.
    pub wait: Option<Duration>,
    /// How long a dead holder blocks others.
    pub lease: Option<Duration>,
    /// After how long the lock counts as lost.
    pub max_hold: Option<Duration>,
    /// How long the key stays taken from entry.
    pub min_hold: Option<Duration>,
    /// [`Mode::Write`] or [`Mode::Read`].
    pub mode: Option<Mode>,
    /// How many may hold the key at once.
    pub permits: Option<u32>,
    /// Whether calls enter in their order of arrival at the store.
    pub fair: bool,
    /// What becomes of the body if the lock is lost.
    pub on_lost: OnLost,
}

/// An option that is out of range, or that makes no sense beside another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    /// The name of the option to change.
    pub option: &'static str,
    /// What is wrong, and the fix.
    pub message: &'static str,
}

impl Options {
    /// The mode that `mode` and `permits` add up to.
    pub fn resolved_mode(&self) -> Mode {
        self.permits.map(Mode::Permits).or(self.mode).unwrap_or_default()
    }

    /// Finds the first option that is out of range or conflicts with another.
    pub fn check(&self) -> Result<(), OptionError> {
        let refuse = |option, message| Err(OptionError { option, message });
        if self.lease.is_some_and(|lease| !limits::LEASE.contains(&lease)) {
            return refuse(
                "lease",
                "`lease` must be from 100ms to 5m; it is renewed while the body runs, so it need not cover the work",
            );
        }
        if self.max_hold == Some(Duration::ZERO) {
            return refuse("max_hold", "`max_hold` must be above zero; leave it out for no limit");
        }
        if self.min_hold.is_some_and(|hold| hold.is_zero() || hold > limits::MAX_MIN_HOLD) {
            return refuse(
                "min_hold",
                "`min_hold` must be above zero and at most 366 days; leave it out to free the key on exit",
            );
        }
        if self.min_hold.zip(self.max_hold).is_some_and(|(min, max)| min > max) {
            return refuse("min_hold", "`min_hold` is longer than `max_hold`; shorten it, or raise `max_hold`");
        }
        if self.permits.is_some() && self.mode.is_some() {
            return refuse("permits", "`permits` is a mode of its own; remove `mode` or `permits`");
        }
        match self.resolved_mode() {
            Mode::Permits(count) if !(1..=limits::MAX_PERMITS).contains(&count) => {
                refuse("permits", "`permits` must be from 1 to 10000: the number of holders at once")
            }
            Mode::Read if self.min_hold.is_some() => refuse(
                "min_hold",
                "`min_hold` would not keep other readers out; remove it, or remove `mode = \"read\"`",
            ),
            _ => Ok(()),
        }
    }
}

/// Reads a duration such as `250ms`, `3 s` or `1m 30s`. The error names the cause and the fix.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The parts are added here, since humantime panics on a sum of exactly 2^64 seconds.
    let mut in_unit = false;
    let ends_part = |next: char| std::mem::replace(&mut in_unit, next.is_alphabetic()) && !next.is_alphabetic();
    let ends: Vec<_> = text.trim_end().match_indices(ends_part).map(|(at, _)| at).chain([text.len()]).collect();
    let mut parts = [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| text[start..end].trim());
    parts
        .try_fold(Duration::ZERO, |sum, part| {
            sum.checked_add(humantime::parse_duration(part)?).ok_or(humantime::DurationError::NumberOverflow)
        })
        .map_err(|cause| format!("{text:?} is not a duration ({cause}); write it like \"250ms\", \"3s\" or \"1m 30s\""))
}

/// Reads a `wait`: a duration, or `forever`.
pub fn parse_wait(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(FOREVER);
    }
    parse_duration(text).map_err(|message| message + ", or as \"forever\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, millis) in [("250ms", 250), (" 3 s ", 3000), ("1m 30s", 90_000), ("1.5s", 1500), ("0s", 0)] {
            assert_eq!(parse_wait(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse_wait("Forever"), Ok(FOREVER));
        assert!(parse_duration("forever").is_err());
        for text in ["", "s", "18446744073709551615s 999999999ns 1ns", "18446744073709551615s1000ms"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_wait("3").unwrap_err().contains("\"3s\""));
    }

    #[test]
    fn each_bad_option_is_named_and_the_limits_themselves_pass() {
        let ms = |millis| Some(Duration::from_millis(millis));
        let none = Options::default();
        let cases = [
            (Options { lease: ms(100), permits: Some(1), min_hold: ms(5), max_hold: ms(5), ..none }, None),
            (Options { lease: ms(300_000), permits: Some(10_000), min_hold: ms(31_622_400_000), ..none }, None),
            (Options { mode: Some(Mode::Read), fair: true, ..none }, None),
            (Options { lease: ms(99), ..none }, Some("lease")),
            (Options { lease: ms(300_001), ..none }, Some("lease")),
            (Options { max_hold: ms(0), ..none }, Some("max_hold")),
            (Options { min_hold: ms(0), ..none }, Some("min_hold")),
            (Options { min_hold: ms(31_622_400_001), ..none }, Some("min_hold")),
            (Options { min_hold: ms(6), max_hold: ms(5), ..none }, Some("min_hold")),
            (Options { min_hold: ms(1), mode: Some(Mode::Read), ..none }, Some("min_hold")),
            (Options { permits: Some(0), ..none }, Some("permits")),
            (Options { permits: Some(10_001), ..none }, Some("permits")),
            (Options { permits: Some(2), mode: Some(Mode::Read), ..none }, Some("permits")),
        ];
        for (options, refused) in cases {
            assert_eq!(options.check().err().map(|error| error.option), refused, "{options:?}");
        }
    }
}
