-- Other clients may be creating the same tables.
SET innodb_lock_wait_timeout = 30, lock_wait_timeout = 30;
