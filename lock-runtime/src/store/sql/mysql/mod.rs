//! MySQL and MariaDB. They have no arrays, so a batch is written into the statement: numbers as digits,
//! and keys and records in hexadecimal. They have no pushes either, so waiters poll.

mod connect;

use std::{fmt::Write as _, ops::Range, sync::Arc, time::Duration};

use mysql_async::{Conn, Error, Value, prelude::Queryable};

use self::connect::{Connector, failed};
use super::{
    Table,
    session::{Database, Listed, Outcome, Reading, Row, Session, Swap, cannot_create},
};
use crate::store::{Store, StoreError, Warning, async_trait, config::Config, ledger::Micros};

const NULL_REFUSED: u16 = 1048;
const NO_SUCH_TABLE: u16 = 1146;
const DEADLOCK: u16 = 1213;

pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let connector = Connector::new(config)?;
    Ok(Table::build(config, &connector.place(), connector))
}

#[async_trait]
impl Database for Connector {
    async fn connect(&self) -> Result<Box<dyn Session>, StoreError> {
        let mut connection = self.primary().await?;
        // This comes first: under the server's defaults, even a read might leave a transaction open.
        run_script(&mut connection, include_str!("session.sql")).await.map_err(failed)?;
        let missing = match read(&mut connection, &Swap::default(), &[]).await {
            Err(Error::Server(error)) if error.code == NO_SUCH_TABLE => true,
            probe => probe.map_err(failed)?.reading.is_none(),
        };
        if missing {
            let script = concat!(include_str!("create.sql"), include_str!("schema.sql"), include_str!("session.sql"));
            let created = run_script(&mut connection, script).await;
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

fn literal(bytes: &[u8]) -> String {
    format!("x'{}'", const_hex::encode(bytes))
}

/// Makes the writes that it can, and says whether that is certain to be all of them.
async fn write(connection: &mut Conn, swap: &Swap<'_>) -> Result<bool, Error> {
    let (version, base, earliest, latest) = (swap.version, swap.base, swap.window.start, swap.window.end);
    // The first row's version is NULL, which fails the whole statement, if the clock or the floor is not as
    // assumed, or the server is no longer the primary.
    // Reading it also keeps a sweep from raising the floor until the rows are written.
    let guard =
        format!(include_str!("guard.sql"), version = version, base = base, earliest = earliest, latest = latest);
    let (mut rows, plain) = (String::new(), version.to_string());
    for write in &swap.writes {
        let (comma, version) = if rows.is_empty() { ("", &guard) } else { (",", &plain) };
        let (name, record) = (literal(write.name), literal(write.record));
        _ = write!(rows, "{comma}({name},{version},{},{},{},{record})", write.replaces, write.sequence, write.ends_at);
    }
    let statement =
        format!(include_str!("write.sql"), rows = rows, version = version, base = base, earliest = earliest);
    match connection.query_drop(statement).await {
        Ok(()) => Ok(wrote_all(swap.writes.len() as u64, connection.affected_rows(), &connection.info())),
        Err(Error::Server(error)) if matches!(error.code, NULL_REFUSED | DEADLOCK) => Ok(false),
        Err(error) => Err(error),
    }
}

/// A new row is one affected row. A changed one is two, and a duplicate in the summary, which reads
/// `Records: 3  Duplicates: 1  Warnings: 0`. Without a summary, every row is taken to be a duplicate.
fn wrote_all(rows: u64, affected: u64, summary: &str) -> bool {
    let duplicates = summary.split_whitespace().skip_while(|word| *word != "Duplicates:").nth(1);
    affected == rows + duplicates.and_then(|count| count.parse().ok()).unwrap_or(rows)
}

/// The rows of `names`, but for those that `swap` has written.
async fn read(connection: &mut Conn, swap: &Swap<'_>, names: &[&[u8]]) -> Result<Outcome, Error> {
    let list: Vec<_> = names.iter().map(|name| literal(name)).chain(["x''".to_owned()]).collect();
    let statement = format!(include_str!("read.sql"), names = list.join(","), version = swap.version);
    let rows = names.iter().map(|name| (name.to_vec(), Row::default())).collect();
    let mut outcome = Outcome { rows, reading: None };
    for (clock, floor, name, version, sequence, record) in connection.query(statement).await? {
        outcome.reading = Some(Reading { clock, floor });
        if let (Some(name), Some(version), Some(sequence), Some(record)) = (name, version, sequence, record) {
            if version == swap.version {
                outcome.rows.remove::<Vec<u8>>(&name);
            } else {
                outcome.rows.insert(name, Row { version, sequence, record });
            }
        }
    }
    Ok(outcome)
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
    let mut after = literal(&[]);
    loop {
        let find = format!(include_str!("sweep_find.sql"), after = after, now = now, floor = floor);
        let found: Option<(Vec<u8>, Vec<u8>)> = connection.query_first(find).await?;
        let Some((first, last)) = found else { return Ok(()) };
        let (first, last) = (literal(&first), literal(&last));
        let delete = format!(include_str!("sweep_delete.sql"), first = first, last = last, now = now, floor = floor);
        connection.query_drop(delete).await?;
        after = last;
    }
}

/// Whether the server is read-only, and when it writes its log to disk.
async fn settings(connection: &mut Conn) -> Result<(bool, u8), StoreError> {
    let row: Option<(String, u8)> = connection.query_first(include_str!("health.sql")).await.map_err(failed)?;
    Ok(row.map_or((true, 0), |(read_only, flush)| (!matches!(&*read_only, "0" | "OFF"), flush)))
}

#[async_trait]
impl Session for Conn {
    async fn swap(&mut self, swap: &Swap<'_>) -> Result<Outcome, StoreError> {
        let mut names = swap.reads.clone();
        if !swap.writes.is_empty() {
            if !write(self, swap).await.map_err(failed)? {
                names.extend(swap.writes.iter().map(|write| write.name));
            } else if names.is_empty() {
                return Ok(Outcome::default());
            }
        }
        let outcome = read(self, swap, &names).await.map_err(failed)?;
        outcome.reading.ok_or_else(|| {
            StoreError::unavailable("the server has become read-only, or lock_runtime_state is empty")
        })?;
        Ok(outcome)
    }

    async fn page(&mut self, names: Range<Vec<u8>>, now: Micros, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let (from, to) = (literal(&names.start), literal(&names.end));
        self.query(format!(include_str!("page.sql"), from = from, to = to, now = now, limit = limit))
            .await
            .map_err(failed)
    }

    async fn sweep(&mut self, period: Duration) -> Result<(), StoreError> {
        sweep(self, period).await.map_err(failed)
    }

    async fn warnings(&mut self) -> Result<Vec<Warning>, StoreError> {
        match settings(self).await? {
            (true, _) => Err(StoreError::unavailable("the server is read-only")),
            (false, 1 | 3) => Ok(Vec::new()),
            (false, flush) => Ok(vec![Warning {
                problem: format!("`innodb_flush_log_at_trx_commit` is {flush}, so a crash can free keys that are held"),
                fix: "set it to 1".into(),
            }]),
        }
    }
}
