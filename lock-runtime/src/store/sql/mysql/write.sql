INSERT INTO lock_runtime_locks (name, version, sequence, ends_at, record) VALUES {rows}
ON DUPLICATE KEY UPDATE
    version = IF(
        version ^ {mask} = VALUES(version)
            OR (VALUES(version) = {mask} AND ends_at <= {earliest} AND sequence < {base}),
        VALUES(version),
        -- It stays, and the reply's id is cleared. A constant there might be worked out ahead of the guard.
        version | LAST_INSERT_ID(version & 0)),
    sequence = IF(version = VALUES(version), VALUES(sequence), sequence),
    ends_at = IF(version = VALUES(version), ABS(VALUES(ends_at)), ends_at),
    record = IF(version = VALUES(version), VALUES(record), record)
