INSERT INTO lock_runtime_locks (name, version, replaces, sequence, ends_at, record) VALUES {rows}
ON DUPLICATE KEY UPDATE
    version = IF(
        version = VALUES(replaces) OR (VALUES(replaces) = 0 AND ends_at <= {earliest} AND sequence < {base}),
        {version}, version),
    replaces = IF(version = {version}, VALUES(replaces), replaces),
    sequence = IF(version = {version}, VALUES(sequence), sequence),
    ends_at = IF(version = {version}, VALUES(ends_at), ends_at),
    record = IF(version = {version}, VALUES(record), record)
