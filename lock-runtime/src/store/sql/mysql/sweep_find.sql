SELECT MIN(name), MAX(name) FROM (
    SELECT name FROM lock_runtime_locks WHERE name > {after} AND ends_at <= {now} AND sequence <= {floor}
    ORDER BY name LIMIT 1000
) AS ended
HAVING COUNT(*) > 0
