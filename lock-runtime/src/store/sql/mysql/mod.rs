//! MySQL and MariaDB. They have no arrays, so a batch is written into the statement: numbers as digits,
//! and keys and records in hexadecimal. They have no pushes either, so waiters poll.

mod connect;

use std::{
    fmt::{self, Write as _},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use mysql_async::{Conn, Error, Value, prelude::Queryable};

use self::connect::{Connector, failed};
use super::{
    Table,
    server::Keeper,
    session::{Database, Listed, Outcome, Reading, Row, Rows, Session, Splice, Swap, Write, cannot_create},
};
use crate::store::{Store, StoreError, Warning, async_trait, config::Config, ledger::Micros};

const NULL_REFUSED: u16 = 1048;
const NO_SUCH_TABLE: u16 = 1146;
const DEADLOCK: u16 = 1213;

/// Half of the lowest `max_allowed_packet` that a server has had as its default.
const STATEMENT_BYTES: usize = 512 << 10;
/// The most that a row takes in a statement, besides its key and its record.
const ROW_BYTES: usize = 80;
/// No row has it. A list cannot be empty, so this is read when only the clock is wanted.
const NO_NAME: &[u8] = &[];

pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let connector = Connector::new(config)?;
    Table::build(config, &connector.place(), connector)
}

struct Connection {
    client: Conn,
    /// The `server_id`, which a replica cannot share with its primary.
    server: String,
}

#[async_trait]
impl Database for Connector {
    async fn connect(&self, keeper: &Keeper) -> Result<Box<dyn Session>, StoreError> {
        let mut connection = self.primary(keeper).await?;
        // This comes first: under the server's defaults, even a read might leave a transaction open.
        run_script(&mut connection.client, include_str!("session.sql")).await.map_err(failed)?;
        let missing = match read(&mut connection, &[NO_NAME], &mut Rows::new()).await {
            Err(Error::Server(error)) if error.code == NO_SUCH_TABLE => true,
            probe => probe.map_err(failed)?.is_none(),
        };
        if missing {
            let script = concat!(include_str!("create.sql"), include_str!("schema.sql"), include_str!("session.sql"));
            let created = run_script(&mut connection.client, script).await;
            created.map_err(|cause| cannot_create(&failed(cause), "mysql"))?;
        }
        Ok(Box::new(connection))
    }
}

async fn run_script(connection: &mut Conn, script: &str) -> Result<(), Error> {
    for statement in script.split(";\n") {
        connection.query_drop(statement).await?;
    }
    Ok(())
}

/// Bytes as they stand in a statement.
struct Literal<'a>(&'a [u8]);

impl fmt::Display for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("x'")?;
        f.write_str(&const_hex::encode(self.0))?;
        f.write_str("'")
    }
}

/// Cuts `items` into the parts that one statement each can carry. `size` counts an item's keys and records.
fn parts<T>(items: &[T], size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (at, item) in items.iter().enumerate() {
        let text = 2 * size(item) + ROW_BYTES;
        if at > start && bytes + text > STATEMENT_BYTES {
            parts.push(&items[start..at]);
            (start, bytes) = (at, 0);
        }
        bytes += text;
    }
    parts.extend((start < items.len()).then(|| &items[start..]));
    parts
}

/// Makes those of `writes` that it can, and says whether that is certain to be all of them.
/// Either all are splices, or none.
async fn write(
    Connection { client, server }: &mut Connection,
    swap: &Swap<'_>,
    writes: &[&Write<'_>],
) -> Result<bool, Error> {
    let (mask, base, earliest, latest) = (swap.mask, swap.base, swap.window.start, swap.window.end);
    let first = writes[0].row.version;
    let (mut rows, mut tests, mut records) = (String::new(), String::new(), String::new());
    let mut may_revive = false;
    for Write { name, row: Row { version, sequence, record }, ends_at, splice, .. } in writes {
        // If the row has been swept since it was read, this inserts it. Its negative end then makes it void.
        let revives = *version != mask && !record.is_empty();
        let ends_at = if revives { -(*ends_at as i64) } else { *ends_at as i64 };
        may_revive |= revives;
        let (name, record) = (Literal(name), Literal(record));
        if let Some(Splice { old, new }) = splice {
            _ = write!(tests, " WHEN {name} THEN LEFT(record, {}) = {}", old.len(), Literal(old));
            _ = write!(records, " WHEN {name} THEN CONCAT({}, SUBSTRING(record, {}))", Literal(new), old.len() + 1);
        }
        _ = if rows.is_empty() {
            // This version is NULL, which fails the whole statement, if the clock or the floor is not as assumed,
            // or the server is no longer the primary.
            // Reading it also keeps a sweep from raising the floor until the rows are written.
            let guard = format!(
                include_str!("guard.sql"),
                version = first,
                base = base,
                earliest = earliest,
                latest = latest,
                server = server
            );
            write!(rows, "({name},{guard},{sequence},{ends_at},{record})")
        } else {
            write!(rows, ",({name},{version},{sequence},{ends_at},{record})")
        };
    }
    let statement = if tests.is_empty() {
        format!(include_str!("write.sql"), rows = rows, mask = mask, base = base, earliest = earliest)
    } else {
        format!(include_str!("splice.sql"), rows = rows, tests = tests, records = records)
    };
    match client.query_drop(statement).await {
        // The guard sets the reply's id, and any row that is not as expected clears it. An update counts twice.
        Ok(()) => Ok(client.last_insert_id() == Some(first as u64)
            && (!may_revive || client.affected_rows() == 2 * writes.len() as u64)),
        Err(Error::Server(error)) if matches!(error.code, NULL_REFUSED | DEADLOCK) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Adds the rows of `names` to `rows`. There is no reading if the server is read-only, is another, or has no state.
async fn read(connection: &mut Connection, names: &[&[u8]], rows: &mut Rows) -> Result<Option<Reading>, Error> {
    let list: Vec<_> = names.iter().map(|name| Literal(name).to_string()).collect();
    let statement = format!(include_str!("read.sql"), names = list.join(","), server = connection.server);
    rows.extend(names.iter().map(|name| (name.to_vec(), Row::default())));
    let mut reading = None;
    for (clock, floor, name, version, sequence, record) in connection.client.query(statement).await? {
        reading = Some(Reading { clock, floor });
        if let (Some(name), Some(version), Some(sequence), Some(record)) = (name, version, sequence, record) {
            rows.insert(name, Row { version, sequence, record });
        }
    }
    Ok(reading)
}

/// Deletes in small parts, since each holds its rows until it commits.
async fn sweep(connection: &mut Conn, period: Duration) -> Result<(), Error> {
    let due: Option<(Micros, i64, Value)> = connection.query_first(include_str!("sweep_due.sql")).await?;
    let Some((now, floor, due)) = due else { return Ok(()) };
    let (period, due) = (period.as_micros(), due.as_sql(true));
    connection.query_drop(format!(include_str!("sweep_begin.sql"), floor = floor, period = period, due = due)).await?;
    if connection.affected_rows() == 0 {
        return Ok(());
    }
    let mut after = Vec::new();
    loop {
        let find = format!(include_str!("sweep_find.sql"), after = Literal(&after), now = now, floor = floor);
        let found: Option<(Vec<u8>, Vec<u8>)> = connection.query_first(find).await?;
        let Some((first, last)) = found else { return Ok(()) };
        let (from, to) = (Literal(&first), Literal(&last));
        let delete = format!(include_str!("sweep_delete.sql"), from = from, to = to, now = now, floor = floor);
        connection.query_drop(delete).await?;
        after = last;
    }
}

/// The server's id, and its settings that put locks at risk. It is an error if the server is read-only.
async fn check(connection: &mut Conn) -> Result<(u64, Vec<Warning>), StoreError> {
    let row: Option<(bool, u8, bool, u64)> =
        connection.query_first(include_str!("health.sql")).await.map_err(failed)?;
    let Some((false, flush, lax_binlog, id)) = row else {
        return Err(StoreError::unavailable("the server is read-only"));
    };
    let unflushed = matches!(flush, 0 | 2).then(|| Warning {
        problem: format!("`innodb_flush_log_at_trx_commit` is {flush}, so a crash can free keys that are held"),
        fix: "set it to 1".into(),
    });
    // Recovery undoes a commit that the binary log lacks, unless InnoDB has flushed it a second time.
    let unsynced = (lax_binlog && flush != 3).then(|| Warning {
        problem: "the binary log is on and `sync_binlog` is not 1, so a power cut can free keys that are held".into(),
        fix: "set `sync_binlog = 1`".into(),
    });
    Ok((id, unflushed.into_iter().chain(unsynced).collect()))
}

#[async_trait]
impl Session for Connection {
    fn server(&self) -> Option<&str> {
        Some(&self.server)
    }

    async fn swap(&mut self, swap: &Swap<'_>) -> Result<Outcome, StoreError> {
        let (splices, plain): (Vec<_>, Vec<_>) = swap.writes.iter().partition(|write| write.splice.is_some());
        let size = |write: &&Write<'_>| {
            let splice =
                write.splice.map(|Splice { old, new }| 2 * write.name.len() + old.len() + new.len() + ROW_BYTES);
            write.name.len() + write.row.record.len() + splice.unwrap_or(0)
        };
        let mut doubted: Vec<&Write<'_>> = Vec::new();
        for writes in parts(&splices, size).into_iter().chain(parts(&plain, size)) {
            if !write(self, swap, writes).await.map_err(failed)? {
                doubted.extend(writes);
            }
        }
        let mut names: Vec<_> = swap.reads.iter().copied().chain(doubted.iter().map(|write| write.name)).collect();
        if names.is_empty() && swap.writes.is_empty() {
            names.push(NO_NAME);
        }
        let mut outcome = Outcome::default();
        for names in parts(&names, |name| name.len()) {
            let reading = read(self, names, &mut outcome.rows).await.map_err(failed)?;
            let lost = || {
                StoreError::unavailable(
                    "the server has become read-only or been replaced, or lock_runtime_state is empty",
                )
            };
            outcome.reading = Some(reading.ok_or_else(lost)?);
        }
        for write in doubted {
            if outcome.rows[write.name].version == write.row.version {
                outcome.rows.remove(write.name);
            }
        }
        Ok(outcome)
    }

    async fn page(&mut self, names: Range<Vec<u8>>, now: Micros, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let (from, to) = (Literal(&names.start), Literal(&names.end));
        self.client
            .query(format!(include_str!("page.sql"), from = from, to = to, now = now, limit = limit))
            .await
            .map_err(failed)
    }

    async fn sweep(&mut self, period: Duration) -> Result<(), StoreError> {
        sweep(&mut self.client, period).await.map_err(failed)
    }

    async fn warnings(&mut self) -> Result<Vec<Warning>, StoreError> {
        Ok(check(&mut self.client).await?.1)
    }
}
