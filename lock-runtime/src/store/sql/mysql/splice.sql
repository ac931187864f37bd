INSERT INTO lock_runtime_locks (name, version, sequence, ends_at, record) VALUES {rows}
ON DUPLICATE KEY UPDATE
    version = IF(ends_at >= 0 AND CASE name{tests} END, VALUES(version), version | LAST_INSERT_ID(version & 0)),
    ends_at = IF(
        version = VALUES(version),
        GREATEST(
            ABS(VALUES(ends_at)),
            LEAST(ends_at, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 10000000)),
        ends_at),
    record = IF(version = VALUES(version), CASE name{records} END, record)
