//! The names of keys and channels.
//!
//! A helper's name has the noncharacter U+FFFF after the prefix. Wherever that is in a prefix or a key it is
//! doubled, so no lock has a helper's name. All names are UTF-8, which other clients of the server may rely on.

use std::{borrow::Cow, io::Write};

use redis::{Cmd, RedisWrite};
use uuid::Uuid;

const RESERVED: char = '\u{FFFF}';
const DOUBLED: &str = "\u{FFFF}\u{FFFF}";

/// The names under one prefix, for one client.
pub(super) struct Names {
    /// As it is stored.
    pub prefix: String,
    pub client: Uuid,
}

/// The helper keys on one primary.
pub(super) struct Helpers {
    /// See [`Mark`](super::mark::Mark).
    pub mark: String,
    /// The client's claims that were released in doubt, and whose late requests are refused.
    pub spent: String,
}

/// A key as it is stored.
pub(super) fn escape(key: &str) -> Cow<'_, str> {
    if key.contains(RESERVED) { key.replace(RESERVED, DOUBLED).into() } else { key.into() }
}

impl Names {
    pub fn new(prefix: &str, client: Uuid) -> Self {
        Self { prefix: escape(prefix).into_owned(), client }
    }

    /// Adds the name of `key`'s lock to a command.
    pub fn write_lock(&self, key: &str, command: &mut Cmd) {
        let mut argument = command.writer_for_next_arg();
        // Writing to a command cannot fail.
        _ = argument.write_all(self.prefix.as_bytes());
        _ = argument.write_all(escape(key).as_bytes());
    }

    /// The key whose lock has this name.
    pub fn key_of(&self, name: &str) -> Option<String> {
        Some(name.strip_prefix(&self.prefix)?.replace(DOUBLED, &RESERVED.to_string()))
    }

    /// A pattern for the locks whose keys start with the text `start`.
    pub fn pattern(&self, start: &str) -> String {
        let quoted = |letter| "*?[]\\".contains(letter).then_some('\\').into_iter().chain([letter]);
        self.prefix.chars().chain(escape(start).chars()).flat_map(quoted).chain(['*']).collect()
    }

    /// `tag` is empty, or in a Cluster the hash tag of a slot that the primary owns.
    pub fn helpers(&self, tag: &str) -> Helpers {
        let client = self.client.simple();
        Helpers { mark: self.helper(&format!("mark{tag}")), spent: self.helper(&format!("spent:{client}{tag}")) }
    }

    /// Where this client's pushes come from one node. `line.lua` builds the same name from the mark's.
    pub fn channel(&self, node: u32) -> String {
        let node = if node == 0 { String::new() } else { format!(":{node}") };
        self.helper(&format!("wake:{}{node}", self.client.simple()))
    }

    fn helper(&self, name: &str) -> String {
        format!("{}{RESERVED}lock:{name}", self.prefix)
    }
}
