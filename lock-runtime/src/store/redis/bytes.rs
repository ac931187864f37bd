//! The formats of Lua's `struct`: big-endian integers of any width, and text that ends with a zero.

use std::time::Duration;

use lock_core::Mode;

const READ: u64 = 65_535;

pub(super) fn put(out: &mut Vec<u8>, width: usize, number: u64) {
    out.extend_from_slice(&number.to_be_bytes()[8 - width..]);
}

/// Rounds up, so that the server's lease is never the shorter one.
pub(super) fn millis(span: Duration) -> u64 {
    span.as_secs() * 1000 + u64::from(span.subsec_nanos().div_ceil(1_000_000))
}

pub(super) fn mode_number(mode: Mode) -> u64 {
    match mode {
        Mode::Write => 0,
        Mode::Read => READ,
        Mode::Permits(count) => count.into(),
    }
}

/// The index is stored for every mode, and means something only for permits.
pub(super) fn permit(mode: Mode, index: u64) -> Option<u32> {
    matches!(mode, Mode::Permits(_)).then_some(index as u32)
}

/// What is left to read. Each method gives `None` past the end.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn number(&mut self, width: usize) -> Option<u64> {
        Some(self.0.split_off(..width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn mode(&mut self) -> Option<Mode> {
        Some(match self.number(2)? {
            0 => Mode::Write,
            READ => Mode::Read,
            count => Mode::Permits(count as u32),
        })
    }

    /// Never so high that its block of tokens would overflow.
    pub fn sequence(&mut self) -> Option<i64> {
        self.number(8).filter(|&sequence| sequence < 1 << 53).map(|sequence| sequence as i64)
    }

    pub fn text(&mut self) -> Option<std::borrow::Cow<'a, str>> {
        let length = self.0.iter().position(|&byte| byte == 0)?;
        Some(String::from_utf8_lossy(&self.0.split_off(..=length)?[..length]))
    }
}
