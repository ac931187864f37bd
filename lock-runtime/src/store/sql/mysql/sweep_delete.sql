DELETE FROM lock_runtime_locks WHERE name BETWEEN {from} AND {to} AND ends_at <= {now} AND sequence <= {floor}
