SELECT name, record FROM lock_runtime_locks
WHERE name >= {from} AND name < {to} AND ends_at > {now} ORDER BY name LIMIT {limit}
