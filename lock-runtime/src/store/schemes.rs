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
        #[cfg(feature = "redis")]
        "redis" | "redis+unix" | "redis+sentinel" | "redis+cluster" | "rediss" | "rediss+sentinel"
        | "rediss+cluster" => super::redis::build(config),
        #[cfg(feature = "redis")]
        "redlock" | "rediss+redlock" => super::redlock::build(config),
        #[cfg(not(feature = "redis"))]
        scheme if scheme.starts_with("redis") || scheme == "redlock" => {
            Err(StoreError::setting(format!("`{scheme}://` needs the Cargo feature `redis` of lock-runtime")))
        }
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => super::sql::postgres::build(config),
        #[cfg(not(feature = "postgres"))]
        "postgres" | "postgresql" => {
            Err(StoreError::setting("`postgres://` needs the Cargo feature `postgres` of lock-runtime"))
        }
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => super::sql::mysql::build(config),
        #[cfg(not(feature = "mysql"))]
        "mysql" | "mariadb" => Err(StoreError::setting("`mysql://` needs the Cargo feature `mysql` of lock-runtime")),
        #[cfg(feature = "etcd")]
        "etcd" | "etcd+tls" => super::etcd::build(config),
        #[cfg(not(feature = "etcd"))]
        "etcd" | "etcd+tls" => Err(StoreError::setting("`etcd://` needs the Cargo feature `etcd` of lock-runtime")),
        #[cfg(feature = "zookeeper")]
        "zookeeper" | "zookeeper+tls" => super::zookeeper::build(config),
        #[cfg(not(feature = "zookeeper"))]
        "zookeeper" | "zookeeper+tls" => {
            Err(StoreError::setting("`zookeeper://` needs the Cargo feature `zookeeper` of lock-runtime"))
        }
        scheme => Err(StoreError::setting(format!("no store has the scheme `{scheme}://`"))),
    }
}
