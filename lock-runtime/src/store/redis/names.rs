//! The names of keys and channels. A key is UTF-8, so none reaches a name with the byte 0xFF.

use redis::{Cmd, RedisWrite};
use uuid::Uuid;

/// The names under one prefix, for one client.
pub(super) struct Names {
    pub prefix: String,
    pub client: Uuid,
}

/// The helper keys on one primary.
#[derive(Default)]
pub(super) struct Helpers {
    /// See [`Mark`](super::mark::Mark).
    pub mark: Vec<u8>,
    /// The client's claims that were released in doubt, and whose late requests are refused.
    pub spent: Vec<u8>,
}

impl Names {
    /// Adds the name of `key`'s lock to a command.
    pub fn write_lock(&self, key: &str, command: &mut Cmd) {
        use std::io::Write;
        let mut argument = command.writer_for_next_arg();
        // Writing to a command cannot fail.
        _ = argument.write_all(self.prefix.as_bytes());
        _ = argument.write_all(key.as_bytes());
    }

    /// A pattern for the locks whose keys start with the text `start`.
    pub fn pattern(&self, start: &str) -> String {
        let escaped = |letter| "*?[]\\".contains(letter).then_some('\\').into_iter().chain([letter]);
        self.prefix.chars().chain(start.chars()).flat_map(escaped).chain(['*']).collect()
    }

    /// `tag` is empty, or in a Cluster the hash tag of a slot that the primary owns.
    pub fn helpers(&self, tag: &str) -> Helpers {
        let client = self.client.simple();
        Helpers { mark: self.helper(&format!("mark{tag}")), spent: self.helper(&format!("spent:{client}{tag}")) }
    }

    /// Where this client's pushes come. `claims.lua` builds the same name.
    pub fn channel(&self) -> Vec<u8> {
        self.helper(&format!("wake:{}", self.client.simple()))
    }

    fn helper(&self, name: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), b"\xFFlock:", name.as_bytes()].concat()
    }
}
