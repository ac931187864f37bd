//! The Lua scripts, joined from their parts.

use std::sync::LazyLock;

use redis::Cmd;

/// A script, and the hash by which a server that has seen it knows it.
pub(super) struct Script {
    source: &'static str,
    hash: String,
}

macro_rules! script {
    ($($part:literal),+) => {
        LazyLock::new(|| {
            let source = concat!($(include_str!(concat!("lua/", $part, ".lua"))),+);
            Script { source, hash: redis::Script::new(source).get_hash().to_owned() }
        })
    };
}

// `scripts/lint-lua` reads these lines.
pub(super) static BATCH: LazyLock<Script> =
    script!("record", "batch", "line", "writers", "clock", "claims", "requests", "keys");
pub(super) static INSPECT: LazyLock<Script> = script!("record", "clock", "operator", "inspect");
pub(super) static MARK: LazyLock<Script> = script!("record", "clock", "mark");
pub(super) static REVOKE: LazyLock<Script> = script!("record", "clock", "operator", "line", "claims", "revoke");

impl Script {
    /// Starts a call: by the hash if the server is thought to have the script, or else by its text.
    pub fn start(&self, cached: bool, command: &mut Cmd) {
        match cached {
            true => command.arg("EVALSHA").arg(&self.hash),
            false => command.arg("EVAL").arg(self.source),
        };
    }
}
