SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', innodb_lock_wait_timeout = 2, lock_wait_timeout = 2
