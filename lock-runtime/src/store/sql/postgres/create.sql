-- Two CREATEs of one name at the same time fail, even with IF NOT EXISTS.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtextextended('lock_runtime_locks', 0));
{schema}
COMMIT;
