SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', innodb_lock_wait_timeout = 2,
    lock_wait_timeout = 2, sql_select_limit = 4294967295, sql_big_selects = 1, sql_safe_updates = 0
