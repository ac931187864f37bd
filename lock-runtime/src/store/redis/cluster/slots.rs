//! Hash slots.

use std::sync::LazyLock;

use crc16::{State, XMODEM};

pub(super) const SLOTS: usize = 16_384;

/// The slot of the name `prefix` + `key`. The prefix has no brace.
pub(super) fn slot_of(prefix: &str, key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| Some(rest.split_once('}')?.0)).filter(|tag| !tag.is_empty());
    let mut sum = State::<XMODEM>::new();
    sum.update(tag.unwrap_or(prefix).as_bytes());
    if tag.is_none() {
        sum.update(key.as_bytes());
    }
    sum.get() % SLOTS as u16
}

/// The hash tag that puts a name in `slot`: the first of `{aaaa}` to `{zzzz}` that does.
pub(crate) fn tag_for(slot: u16) -> String {
    static TAGS: LazyLock<Vec<[u8; 4]>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![[0; 4]; SLOTS], SLOTS);
        for number in 0..26_u32.pow(4) {
            let tag = [3, 2, 1, 0].map(|place| b'a' + (number / 26_u32.pow(place) % 26) as u8);
            let first = &mut tags[usize::from(State::<XMODEM>::calculate(&tag)) % SLOTS];
            if first[0] == 0 {
                (*first, missing) = (tag, missing - 1);
            }
            if missing == 0 {
                break;
            }
        }
        tags
    });
    format!("{{{}}}", String::from_utf8_lossy(&TAGS[usize::from(slot)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hash_as_the_server_hashes_them() {
        assert_eq!(slot_of("1234", "56789"), 0x31C3);
        assert_eq!(slot_of("lock:", "a{123456789}{b}"), 0x31C3);
        assert_ne!(slot_of("lock:", "a{}{123456789}"), 0x31C3);
    }

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS as u16).all(|slot| slot_of("lock:", &tag_for(slot)) == slot));
    }
}
