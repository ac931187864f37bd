//! Rendering keys. Work and memory stop just past the limits, where the call is refused.

use std::{
    fmt::{self, Display, Write},
    sync::Arc,
};

use arrayvec::ArrayString;
use lock_core::{
    LockError,
    limits::{MAX_KEY_BYTES, MAX_KEYS, check_key},
};
use smallvec::SmallVec;

use crate::table::{Slot, Slots};

/// One rendered key.
pub struct Key(Arc<str>);

impl Key {
    /// Renders a key.
    pub fn new(text: fmt::Arguments<'_>) -> Self {
        // Room for one character past the limit, of any width.
        let mut buffer = Clipped(ArrayString::<{ MAX_KEY_BYTES + 4 }>::new());
        let whole = buffer.write_fmt(text).is_ok();
        assert!(whole || buffer.0.len() > MAX_KEY_BYTES, "the `Display` of a lock key returned an error");
        Self(buffer.0.as_str().into())
    }
}

/// Keeps what fits, then fails.
struct Clipped<const N: usize>(ArrayString<N>);

impl<const N: usize> Write for Clipped<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_str(text).or_else(|_| text.chars().try_for_each(|next| self.0.write_char(next)))
    }
}

/// The keys of one call, in the order written.
#[derive(Default)]
pub struct Keys(SmallVec<[Arc<str>; 1]>);

impl Keys {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Renders one more key.
    pub fn push(&mut self, text: fmt::Arguments<'_>) {
        if self.0.len() <= MAX_KEYS {
            self.0.push(Key::new(text).0);
        }
    }

    /// Renders a key for each value.
    pub fn extend(&mut self, values: impl IntoIterator<Item: Display>) {
        let room = MAX_KEYS + 1 - self.0.len();
        values.into_iter().take(room).for_each(|value| self.push(format_args!("{value}")));
    }

    pub(crate) fn written(&self) -> &[Arc<str>] {
        &self.0
    }

    /// The key that an error about the whole call names.
    pub(crate) fn first(&self) -> String {
        self.0.first().map(|key| key.to_string()).unwrap_or_default()
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        self.0.iter().try_for_each(|key| check_key(key))?;
        if self.0.len() > MAX_KEYS {
            let reason = format!("its call has more than {MAX_KEYS} keys; split the work, or lock a coarser key");
            return Err(LockError::InvalidKey { key: self.first(), reason });
        }
        Ok(())
    }

    pub(crate) fn slots(&self) -> Slots {
        let mut slots: Slots = self.0.iter().cloned().map(Slot::new).collect();
        slots.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        slots.dedup_by(|a, b| a.key == b.key);
        slots
    }
}

impl From<Key> for Keys {
    fn from(key: Key) -> Self {
        Self(SmallVec::from_buf([key.0]))
    }
}
