CREATE TABLE IF NOT EXISTS lock_runtime_locks (
    name     bytea PRIMARY KEY, -- the prefix and the key
    version  bigint NOT NULL,   -- random, and new with each write
    replaces bigint NOT NULL,   -- the version that the write expected
    sequence bigint NOT NULL,   -- the key's last token, over 64
    ends_at  bigint NOT NULL,   -- when the last claim lapses, in microseconds since 1970
    record   bytea NOT NULL     -- the holders and the line
) WITH (fillfactor = 60);

CREATE TABLE IF NOT EXISTS lock_runtime_state (
    id       integer PRIMARY KEY,
    floor    bigint NOT NULL,   -- no deleted row had a higher sequence
    sweep_at timestamptz NOT NULL
);
INSERT INTO lock_runtime_state VALUES (1, 0, now()) ON CONFLICT DO NOTHING;

-- It commits before it answers, so a client that stops reading holds no row.
CREATE OR REPLACE PROCEDURE lock_runtime_swap_v1(
    names bytea[], replaced bigint[], sequences bigint[], ends bigint[], records bytea[],
    new_version bigint, base bigint, earliest bigint, latest bigint, durable boolean,
    wakers bytea[], channels text[], payloads text[],
    INOUT reads bytea[], INOUT read_versions bigint[] DEFAULT '{}', INOUT read_sequences bigint[] DEFAULT '{}',
    INOUT read_records bytea[] DEFAULT '{}', INOUT clock bigint DEFAULT 0, INOUT known_floor bigint DEFAULT 0
) LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
    written bytea[] := '{}';
    setting text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    setting := set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('lock_timeout', '2s', true);
    clock := extract(epoch FROM started) * 1000000;
    SELECT floor INTO STRICT known_floor FROM lock_runtime_state WHERE id = 1;

    IF cardinality(names) > 0 AND base > known_floor AND clock BETWEEN earliest AND latest THEN
        WITH swapped AS (
            INSERT INTO lock_runtime_locks AS stored
            SELECT name, new_version, replaces, sequence, ends_at, record
            FROM unnest(names, replaced, sequences, ends, records) AS batch(name, replaces, sequence, ends_at, record)
            -- Later than this, a sweep may have deleted rows above the floor that was read.
            WHERE clock_timestamp() < started + interval '1 second'
            ON CONFLICT (name) DO UPDATE
            SET version = new_version, replaces = excluded.replaces, sequence = excluded.sequence,
                ends_at = excluded.ends_at, record = excluded.record
            WHERE stored.version = excluded.replaces
                OR (excluded.replaces = 0 AND stored.ends_at <= clock AND stored.sequence < base)
            RETURNING name
        )
        SELECT coalesce(array_agg(name), '{}') INTO written FROM swapped;
    END IF;
    IF cardinality(written) < cardinality(names) THEN
        reads := reads || ARRAY(SELECT unnest(names) EXCEPT SELECT unnest(written));
    END IF;
    IF cardinality(wakers) > 0 THEN
        PERFORM pg_notify(channel, payload) FROM unnest(wakers, channels, payloads) AS push(waker, channel, payload)
        WHERE waker <> ALL (reads);
    END IF;
    IF NOT durable OR cardinality(written) = 0 THEN
        setting := set_config('synchronous_commit', 'off', true);
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        setting := set_config('synchronous_commit', 'on', true);
    END IF;
    -- A commit whose wait for a replica is cancelled succeeds, and the client must get the warning.
    setting := set_config('client_min_messages', 'warning', true);
    COMMIT;

    IF cardinality(reads) > 0 THEN
        -- A plan that was made while the table was small must still use the index.
        setting := set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('enable_seqscan', 'off', true);
        SELECT array_agg(wanted), array_agg(coalesce(version, 0)), array_agg(coalesce(sequence, 0)),
            array_agg(coalesce(record, ''))
        INTO reads, read_versions, read_sequences, read_records
        FROM unnest(reads) AS wanted
        LEFT JOIN LATERAL (SELECT * FROM lock_runtime_locks WHERE name = wanted LIMIT 1) AS stored ON true;
    END IF;
END
$$;
