-- One transaction, so that the floor and the time of the next sweep change together. It waits for no row.
DO $$
DECLARE
    now_micros bigint := extract(epoch FROM clock_timestamp()) * 1000000;
    old_floor bigint;
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL synchronous_commit = off;
    SET LOCAL jit = off;
    SET LOCAL lock_timeout = '2s';
    SELECT floor INTO old_floor FROM lock_runtime_state
    WHERE id = 1 AND EXISTS (SELECT FROM lock_runtime_locks WHERE name < decode('ff', 'hex'))
        -- A time far ahead was written before the clock was set back.
        AND sweep_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + interval '1 minute'
    FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        DELETE FROM lock_runtime_locks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM lock_runtime_locks WHERE ends_at <= now_micros AND sequence <= old_floor
            FOR UPDATE SKIP LOCKED
        ));
        old_floor := greatest(old_floor, (SELECT max(sequence) FROM lock_runtime_locks WHERE ends_at <= now_micros));
        UPDATE lock_runtime_state SET floor = old_floor, sweep_at = clock_timestamp() + interval '{period} microseconds'
        WHERE id = 1;
    END IF;
END
$$
