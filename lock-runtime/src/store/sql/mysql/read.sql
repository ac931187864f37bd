SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), floor, name, version, sequence, record
FROM lock_runtime_state LEFT JOIN lock_runtime_locks FORCE INDEX (PRIMARY) ON name IN ({names}) AND ends_at >= 0
WHERE id = 1 AND CAST(@@read_only AS CHAR) IN ('0', 'OFF') AND @@GLOBAL.server_id = {server}
