SELECT clock, (SELECT COALESCE(MAX(sequence), 0) FROM lock_runtime_locks WHERE ends_at <= clock), CAST(sweep_at AS CHAR)
FROM lock_runtime_state, (SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS clock) AS reading
WHERE id = 1 AND EXISTS (SELECT 1 FROM lock_runtime_locks WHERE name < x'ff')
    -- A time far ahead was written before the clock was set back.
    AND sweep_at NOT BETWEEN UTC_TIMESTAMP(6) AND UTC_TIMESTAMP(6) + INTERVAL 1 MINUTE
