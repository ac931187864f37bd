CREATE TABLE IF NOT EXISTS lock_runtime_locks (
    name     bytea PRIMARY KEY, -- the prefix and the key
    version  bigint NOT NULL,   -- random, and new with each write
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
CREATE OR REPLACE PROCEDURE lock_runtime_swap_v2(
    names bytea[], versions bigint[], sequences bigint[], ends bigint[], records bytea[],
    old_heads bytea[], new_heads bytea[],
    mask bigint, base bigint, earliest bigint, latest bigint, durable boolean,
    wakers bytea[], channels text[], payloads text[],
    INOUT reads bytea[], INOUT read_versions bigint[], INOUT read_sequences bigint[], INOUT read_records bytea[],
    INOUT clock bigint, INOUT known_floor bigint
) LANGUAGE plpgsql AS $$
DECLARE
    written bytea[] := '{}';
    revived boolean;
    setting text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    clock := date_part('epoch', clock_timestamp()) * 1000000;
    IF cardinality(names) > 0 AND clock BETWEEN earliest AND latest THEN
        setting := set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('lock_timeout', '2s', true);
        WITH swapped AS (
            INSERT INTO lock_runtime_locks AS stored
            SELECT unnest(names), unnest(versions), unnest(sequences), unnest(ends), unnest(records)
            ON CONFLICT (name) DO UPDATE
            SET version = excluded.version, sequence = excluded.sequence,
                ends_at = excluded.ends_at, record = excluded.record
            WHERE stored.version # mask = excluded.version
                OR (excluded.version = mask AND stored.ends_at <= clock AND stored.sequence < base)
            -- Only an inserted row has no xmax. One that was expected to be there has been swept since it was read.
            RETURNING name, stored.xmax = 0 AND version <> mask AND record <> '' AS is_revived
        )
        SELECT coalesce(array_agg(name), '{}'), bool_or(is_revived) INTO written, revived FROM swapped;
        -- A change of the holders alone stands if they are as expected. The statement above has locked these rows.
        IF cardinality(old_heads) > 0 THEN
            setting := set_config('enable_seqscan', 'off', true);
            WITH spliced AS (
                UPDATE lock_runtime_locks AS stored
                SET version = edit.version, ends_at = greatest(least(stored.ends_at, clock + 10000000), edit.ends_at),
                    record = new_head || substr(stored.record, length(old_head) + 1)
                FROM unnest(names, versions, ends, old_heads, new_heads)
                    AS edit(name, version, ends_at, old_head, new_head)
                WHERE stored.name = ANY (names) AND stored.name = edit.name AND stored.version <> edit.version
                    AND substr(stored.record, 1, length(old_head)) = old_head
                RETURNING stored.name
            )
            SELECT written || array_agg(name) INTO written FROM spliced;
        END IF;
    END IF;
    -- Only a reading made after the writes covers every row that a sweep deleted before them.
    SELECT floor INTO STRICT known_floor FROM lock_runtime_state WHERE id = 1;

    IF cardinality(written) = 0 OR revived OR base <= known_floor THEN
        ROLLBACK;
        reads := reads || names;
    ELSE
        IF cardinality(written) < cardinality(names) THEN
            reads := reads || ARRAY(SELECT unnest(names) EXCEPT SELECT unnest(written));
        END IF;
        IF cardinality(wakers) > 0 THEN
            PERFORM pg_notify(channel, payload) FROM unnest(wakers, channels, payloads) AS push(waker, channel, payload)
            WHERE waker <> ALL (reads);
        END IF;
        IF NOT durable THEN
            setting := set_config('synchronous_commit', 'off', true);
        ELSE
            IF current_setting('synchronous_commit') = 'off' THEN
                setting := set_config('synchronous_commit', 'on', true);
            END IF;
            -- A commit whose wait for a replica is cancelled succeeds, and the client must get the warning.
            setting := set_config('client_min_messages', 'warning', true);
        END IF;
        COMMIT;
    END IF;

    IF cardinality(reads) > 0 THEN
        -- A plan that was made while the table was small must still use the index.
        setting := set_config('plan_cache_mode', 'force_generic_plan', true)
            || set_config('enable_seqscan', 'off', true);
        SELECT array_agg(wanted), array_agg(coalesce(version, 0)), array_agg(coalesce(sequence, 0)),
            array_agg(coalesce(record, ''))
        INTO reads, read_versions, read_sequences, read_records
        FROM unnest(reads) AS wanted
        LEFT JOIN LATERAL (SELECT * FROM lock_runtime_locks WHERE name = wanted LIMIT 1) AS stored ON true;
    END IF;
END
$$;
