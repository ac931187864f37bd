SELECT
    -- Aurora marks its replicas with the second alone.
    CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF') OR @@innodb_read_only,
    @@innodb_flush_log_at_trx_commit,
    @@log_bin AND @@sync_binlog <> 1,
    @@GLOBAL.server_id
