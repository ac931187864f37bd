SELECT
    current_setting('transaction_read_only')::boolean,
    current_setting('fsync')::boolean,
    EXISTS (SELECT FROM pg_stat_replication)
        AND (current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local')
