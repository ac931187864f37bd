LAST_INSERT_ID((SELECT {version} FROM lock_runtime_state
WHERE id = 1 AND floor < {base} AND CAST(@@read_only AS CHAR) IN ('0', 'OFF') AND @@GLOBAL.server_id = {server}
    AND TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) BETWEEN {earliest} AND {latest}
LOCK IN SHARE MODE))
