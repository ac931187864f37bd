DELETE FROM lock_runtime_locks WHERE name BETWEEN {first} AND {last} AND ends_at <= {now} AND sequence <= {floor}
