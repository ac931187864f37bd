-- Two CREATEs of one name at the same time fail, even with IF NOT EXISTS.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtextextended('lock_runtime_locks', 0));
DO $$
DECLARE
    other text := (
        SELECT min(relnamespace::regnamespace::text) FROM pg_class
        WHERE relname = 'lock_runtime_locks' AND relkind = 'r' AND relpersistence <> 't'
    );
    own text := quote_ident(current_schema());
BEGIN
    -- Clients of two tables would not exclude each other.
    IF NOT {schema_is_chosen} AND other IS NOT NULL AND to_regclass(own || '.lock_runtime_locks') IS NULL THEN
        RAISE 'the lock tables are in the schema %, where this user does not find them complete; to share their locks, '
            'add `options=-c%%20search_path%%3D%` to the URL and grant the rights in docs/stores/postgres.md, '
            'or name another schema there for separate locks; behind a pooler, set the role''s `search_path`, '
            'and run schema.sql there for separate locks', other, other;
    END IF;
END
$$;
{schema}
COMMIT;
