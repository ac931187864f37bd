//! The ways to hold a key, and which of them go together.

use std::fmt;

/// How a key is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// By one holder alone.
    #[default]
    Write,
    /// Together with other readers.
    Read,
    /// By up to this many holders, each with its own index.
    Permits(u32),
}

impl Mode {
    /// Whether a call that holds a key in this mode lets a nested call re-enter it as `inner`.
    pub fn covers(self, inner: Mode) -> bool {
        self == Mode::Write || self == inner
    }

    /// Whether the two are permits of different counts, which is a mistake and not a reason to wait.
    pub fn contradicts(self, other: Mode) -> bool {
        matches!((self, other), (Mode::Permits(a), Mode::Permits(b)) if a != b)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mode::Write => f.pad("write"),
            Mode::Read => f.pad("read"),
            Mode::Permits(count) => f.pad(&format!("permits={count}")),
        }
    }
}

/// A count of the claims on one key: enough to tell whether one more goes with them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    writers: u32,
    readers: u32,
    permits: u32,
}

impl Occupancy {
    /// Whether a claim in `mode` can hold the key together with all that are counted.
    ///
    /// Permits are taken to be of one count: see [`Mode::contradicts`].
    pub fn admits(&self, mode: Mode) -> bool {
        self.writers == 0
            && match mode {
                Mode::Write => self.readers == 0 && self.permits == 0,
                Mode::Read => self.permits == 0,
                Mode::Permits(count) => self.readers == 0 && self.permits < count,
            }
    }

    /// Counts a claim.
    pub fn add(&mut self, mode: Mode) {
        *self.count(mode) += 1;
    }

    /// Stops counting a claim that was added.
    pub fn remove(&mut self, mode: Mode) {
        *self.count(mode) -= 1;
    }

    fn count(&mut self, mode: Mode) -> &mut u32 {
        match mode {
            Mode::Write => &mut self.writers,
            Mode::Read => &mut self.readers,
            Mode::Permits(_) => &mut self.permits,
        }
    }
}

impl FromIterator<Mode> for Occupancy {
    fn from_iter<I: IntoIterator<Item = Mode>>(modes: I) -> Self {
        let mut occupancy = Self::default();
        modes.into_iter().for_each(|mode| occupancy.add(mode));
        occupancy
    }
}

#[cfg(test)]
mod tests {
    use super::{Mode::*, *};

    const MODES: [Mode; 4] = [Write, Read, Permits(2), Permits(3)];

    #[test]
    fn a_hold_covers_its_own_mode_and_a_write_covers_all() {
        assert_eq!(MODES.map(|inner| Write.covers(inner)), [true; 4]);
        assert_eq!(MODES.map(|inner| Read.covers(inner)), [false, true, false, false]);
        assert_eq!(MODES.map(|inner| Permits(2).covers(inner)), [false, false, true, false]);
        assert_eq!(MODES.map(|other| Permits(2).contradicts(other)), [false, false, false, true]);
    }

    #[test]
    fn only_readers_and_free_permits_go_together() {
        let admitted = |inside: &[Mode]| MODES.map(|mode| Occupancy::from_iter(inside.iter().copied()).admits(mode));
        assert_eq!(admitted(&[]), [true; 4]);
        assert_eq!(admitted(&[Write]), [false; 4]);
        assert_eq!(admitted(&[Read, Read]), [false, true, false, false]);
        assert_eq!(admitted(&[Permits(3), Permits(3)]), [false, false, false, true]);

        let mut occupancy = Occupancy::from_iter(MODES);
        MODES.into_iter().for_each(|mode| occupancy.remove(mode));
        assert_eq!(occupancy, Occupancy::default());
    }
}
