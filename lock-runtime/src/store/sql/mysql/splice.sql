INSERT INTO lock_runtime_locks (name, version, sequence, ends_at, record) VALUES {rows}
ON DUPLICATE KEY UPDATE
    version = IF(CASE name{tests} END, VALUES(version), version | LAST_INSERT_ID(version & 0)),
    ends_at = IF(version = VALUES(version), GREATEST(ends_at, VALUES(ends_at)), ends_at),
    record = IF(version = VALUES(version), CASE name{records} END, record)
