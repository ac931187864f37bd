SELECT @@read_only, @@innodb_flush_log_at_trx_commit
