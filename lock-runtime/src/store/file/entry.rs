//! One entry of the journal, and its bytes.
//!
//! An entry stands between two zero bytes and has none inside. So one that a kill or a full disk has cut short
//! ends where the next begins, fails its checksum, and is skipped by every reader alike.

use std::io;

use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;

/// A key with its prefix, and its ledger's bytes. A key that is free has none.
pub(super) type Record<'a> = (&'a str, &'a [u8]);

/// The order and the types here *are* the stored format.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry<'a> {
    /// New records, from a client that had read the file up to the offset `seen`.
    Changes {
        seen: u64,
        #[serde(borrow)]
        records: Vec<Record<'a>>,
    },
    /// The end of the file: nothing after it counts.
    Seal,
}

impl<'a> Entry<'a> {
    /// The bytes to append, both zeros included.
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(256);
        body.push(VERSION);
        let mut body = postcard::to_extend(self, body).expect("an entry has nothing that postcard refuses");
        body.extend(crc32fast::hash(&body).to_le_bytes());
        let mut bytes = vec![0; cobs::max_encoding_length(body.len()) + 2];
        let length = cobs::encode(&body, &mut bytes[1..]);
        bytes.truncate(length + 2);
        bytes
    }

    /// Reads what stands between two zeros, in place. `None` if it is no whole entry.
    pub fn decode(bytes: &'a mut [u8]) -> io::Result<Option<Self>> {
        let Ok(length) = cobs::decode_in_place(bytes) else { return Ok(None) };
        let whole =
            bytes[..length].split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
        match whole.and_then(|(body, _)| body.split_first()) {
            None => Ok(None),
            Some((&VERSION, body)) => postcard::from_bytes(body).map(Some).map_err(io::Error::other),
            Some((version, _)) => {
                Err(io::Error::other(format!("it has format {version}, which this release does not read")))
            }
        }
    }
}
