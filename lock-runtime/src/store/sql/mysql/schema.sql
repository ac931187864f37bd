CREATE TABLE IF NOT EXISTS lock_runtime_locks (
    name     VARBINARY(1280) PRIMARY KEY, -- the prefix and the key
    version  BIGINT NOT NULL,             -- random, and new with each write
    sequence BIGINT NOT NULL,             -- the key's last token, over 64
    ends_at  BIGINT NOT NULL,             -- when the last claim lapses, in microseconds since 1970; if negative, void
    record   MEDIUMBLOB NOT NULL          -- the holders and the line
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS lock_runtime_state (
    id       INTEGER PRIMARY KEY,
    floor    BIGINT NOT NULL,             -- no deleted row had a higher sequence
    sweep_at DATETIME(6) NOT NULL
) ENGINE = InnoDB;
INSERT IGNORE INTO lock_runtime_state VALUES (1, 0, UTC_TIMESTAMP(6));
