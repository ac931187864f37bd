//! Where things are: `<root>/v1/<bucket>/<prefix and key, escaped>/<entry>` and `<root>/v1/clients/<client>-<session>`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Keys are spread over this many nodes, since ZooKeeper can only list all of a node's children at once.
pub(super) const BUCKETS: u32 = 64;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b':');

#[derive(Clone)]
pub(super) struct Layout {
    pub root: String,
    pub prefix: String,
}

impl Layout {
    /// Its data is written when something is revoked.
    pub fn base(&self) -> String {
        format!("{}/v1", self.root)
    }

    pub fn clients(&self) -> String {
        format!("{}/v1/clients", self.root)
    }

    pub fn bucket(&self, index: u32) -> String {
        format!("{}/v1/{index:02}", self.root)
    }

    pub fn line(&self, key: &str) -> String {
        let whole = [&self.prefix, key].concat();
        let bucket = crc32fast::hash(whole.as_bytes()) % BUCKETS;
        format!("{}/{}", self.bucket(bucket), utf8_percent_encode(&whole, ESCAPED))
    }

    /// The key of the line with this node name, if it has our prefix.
    pub fn key(&self, name: &str) -> Option<String> {
        Some(percent_decode_str(name).decode_utf8().ok()?.strip_prefix(&self.prefix)?.to_owned())
    }
}
