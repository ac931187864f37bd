//! Which store a URL names.

use std::sync::Arc;

use lock_core::StoreError;

use super::{Store, config::Config};

/// Makes the store for `config.address.scheme`, and takes its settings out of `config.settings`.
pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let scheme = config.address.scheme.clone();
    // The store's feature, and its module.
    macro_rules! behind {
        ($feature:literal, $($module:ident)::+) => {{
            #[cfg(feature = $feature)]
            return super::$($module)::+::build(config);
            #[cfg(not(feature = $feature))]
            format!("`{scheme}://` needs the Cargo feature `{}` of lock-runtime", $feature)
        }};
    }
    Err(StoreError::setting(match scheme.as_str() {
        #[cfg(unix)]
        "file" => return super::file::build(config),
        #[cfg(not(unix))]
        "file" => "the `file://` store needs Linux, macOS or another Unix".to_owned(),
        "redis" | "redis+unix" | "redis+sentinel" | "redis+cluster" | "rediss" | "rediss+sentinel"
        | "rediss+cluster" => behind!("redis", redis),
        "redlock" | "rediss+redlock" => behind!("redis", redlock),
        "postgres" | "postgresql" => behind!("postgres", sql::postgres),
        "mysql" | "mariadb" => behind!("mysql", sql::mysql),
        "etcd" | "etcd+tls" => behind!("etcd", etcd),
        "zookeeper" | "zookeeper+tls" => behind!("zookeeper", zookeeper),
        _ => format!("no store has the scheme `{scheme}://`"),
    }))
}
