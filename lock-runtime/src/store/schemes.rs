//! Which store a URL names.

use std::sync::Arc;

use lock_core::StoreError;

use super::{Store, config::Config};

/// Makes the store for `config.address.scheme`, and takes its settings out of `config.settings`.
pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    match config.address.scheme.as_str() {
        #[cfg(unix)]
        "file" => super::file::build(config),
        #[cfg(not(unix))]
        "file" => Err(StoreError::setting("the `file://` store needs Linux, macOS or another Unix")),
        scheme => Err(StoreError::setting(format!("no store has the scheme `{scheme}://`"))),
    }
}
