SELECT name, record FROM lock_runtime_locks WHERE name >= $1 AND name < $2 AND ends_at > $3 ORDER BY name LIMIT $4
