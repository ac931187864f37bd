//! The limits on keys and options.

use std::{ops::RangeInclusive, time::Duration};

use crate::LockError;

/// The longest key, in bytes, without the manager's prefix.
pub const MAX_KEY_BYTES: usize = 1024;
/// The most keys in one call.
pub const MAX_KEYS: usize = 10_000;
/// The most permits on one key.
pub const MAX_PERMITS: u32 = 10_000;
/// The shortest and the longest lease.
pub const LEASE: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(300);
/// The longest `min_hold`.
pub const MAX_MIN_HOLD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Refuses a key that is empty or too long.
pub fn check_key(key: &str) -> Result<(), LockError> {
    let reason = match key.len() {
        0 => "it is empty".to_owned(),
        1..=MAX_KEY_BYTES => return Ok(()),
        _ => format!("it is over {MAX_KEY_BYTES} bytes long; lock on an id or a hash of the value"),
    };
    let key = key.chars().take(64).collect();
    Err(LockError::InvalidKey { key, reason })
}
