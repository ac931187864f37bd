//! PostgreSQL. Statements are unnamed and the work is in a procedure, so the server plans it once
//! although a pooler may give each statement another session.

mod connect;
mod listen;
mod verify;

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio_postgres::{
    error::SqlState,
    types::{ToSql, Type},
};
use uuid::Uuid;

use self::{
    connect::{Connection, Connector, failed},
    listen::Listener,
};
use super::{
    Table,
    server::Keeper,
    session::{Database, Listed, Outcome, Reading, Row, Session, Swap, cannot_create},
};
use crate::store::{Notify, Store, StoreError, Warning, async_trait, config::Config, ledger::Micros};

const TIMELINE: &str = include_str!("timeline.sql");

pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let connector = Connector::new(config)?;
    let listener = Listener::new(config.settings.switch("pgbouncer")? != Some(true));
    Table::build(config, &connector.place(), Postgres { connector, listener })
}

struct Postgres {
    connector: Connector,
    listener: Listener,
}

#[async_trait]
impl Database for Postgres {
    async fn connect(&self, keeper: &Keeper) -> Result<Box<dyn Session>, StoreError> {
        let mut connection = self.connector.connect(keeper, None).await?;
        connection.timeline = connection.read_timeline().await?;
        let missing = [SqlState::UNDEFINED_FUNCTION, SqlState::UNDEFINED_TABLE, SqlState::NO_DATA_FOUND];
        match connection.call(&Swap::default()).await {
            Err(error) if error.code().is_some_and(|code| missing.contains(code)) => {
                let create = format!(
                    include_str!("create.sql"),
                    schema = include_str!("schema.sql"),
                    schema_is_chosen = self.connector.chooses_schema()
                );
                let created = connection.client.batch_execute(&create).await;
                created.map_err(|cause| match cause.code() {
                    Some(&SqlState::RAISE_EXCEPTION) => StoreError::setting(failed(cause).to_string()),
                    _ => cannot_create(&failed(cause), "postgres"),
                })?;
            }
            probe => _ = probe.map_err(failed)?,
        }
        Ok(Box::new(connection))
    }

    async fn listen(&self, client: Uuid, notify: Notify) {
        self.listener.run(&self.connector, client, notify).await;
    }

    fn pushes(&self) -> bool {
        self.listener.hears()
    }

    fn warning(&self) -> Option<Warning> {
        self.listener.warning()
    }
}

impl Connection {
    async fn read_timeline(&self) -> Result<Option<String>, StoreError> {
        // Hosted services refuse in many ways. These classes are passing faults: of the link, a transaction or the server.
        let is_refusal = |code: &SqlState| !matches!(&code.code()[..2], "08" | "40" | "53" | "57" | "58");
        match self.client.query_typed_one(&format!("SELECT {TIMELINE}"), &[]).await {
            Ok(row) => match row.try_get::<_, String>(0).map_err(failed)? {
                timeline if timeline.is_empty() => Err(StoreError::unavailable("the server is read-only")),
                timeline => Ok(Some(timeline)),
            },
            Err(error) if error.code().is_some_and(is_refusal) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }

    async fn call(&self, swap: &Swap<'_>) -> Result<Outcome, tokio_postgres::Error> {
        let writes = || swap.writes.iter();
        let names: Vec<_> = writes().map(|write| write.name).collect();
        let versions: Vec<_> = writes().map(|write| write.row.version).collect();
        let sequences: Vec<_> = writes().map(|write| write.row.sequence).collect();
        let ends: Vec<_> = writes().map(|write| write.ends_at as i64).collect();
        let records: Vec<_> = writes().map(|write| &write.row.record).collect();
        // These end with the last splice, and the server fills them up with NULLs.
        let splices = writes().rposition(|write| write.splice.is_some()).map_or(0, |last| last + 1);
        let (old_heads, new_heads): (Vec<_>, Vec<_>) =
            writes().take(splices).map(|write| write.splice.map(|splice| (&splice.old, &splice.new)).unzip()).unzip();
        let (wakers, (channels, payloads)): (Vec<_>, (Vec<_>, Vec<_>)) =
            writes().flat_map(|write| listen::pushes(write.woken).map(|push| (write.name, push))).unzip();
        let (earliest, latest) = (swap.window.start as i64, swap.window.end as i64);
        let arguments: [(&(dyn ToSql + Sync), _); 16] = [
            (&names, Type::BYTEA_ARRAY),
            (&versions, Type::INT8_ARRAY),
            (&sequences, Type::INT8_ARRAY),
            (&ends, Type::INT8_ARRAY),
            (&records, Type::BYTEA_ARRAY),
            (&old_heads, Type::BYTEA_ARRAY),
            (&new_heads, Type::BYTEA_ARRAY),
            (&swap.mask, Type::INT8),
            (&swap.base, Type::INT8),
            (&earliest, Type::INT8),
            (&latest, Type::INT8),
            (&swap.durable, Type::BOOL),
            (&wakers, Type::BYTEA_ARRAY),
            (&channels, Type::TEXT_ARRAY),
            (&payloads, Type::TEXT_ARRAY),
            (&swap.reads, Type::BYTEA_ARRAY),
        ];
        // On another server, the statement divides by zero before it does anything.
        let same_server = self.timeline.as_ref().map_or("true".into(), |own| format!("{TIMELINE} = '{own}'"));
        let statement = format!(include_str!("swap.sql"), same_server = same_server);
        let reply = self.client.query_typed_one(&statement, &arguments).await?;

        let reading = Reading { clock: reply.try_get::<_, i64>(4)? as Micros, floor: reply.try_get(5)? };
        let names: Vec<Vec<u8>> = reply.try_get(0)?;
        if names.is_empty() {
            return Ok(Outcome { reading: Some(reading), ..Outcome::default() });
        }
        let (versions, sequences): (Vec<i64>, Vec<i64>) = (reply.try_get(1)?, reply.try_get(2)?);
        let rows = versions.into_iter().zip(sequences).zip(reply.try_get::<_, Vec<Vec<u8>>>(3)?);
        let rows = rows.map(|((version, sequence), record)| Row { version, sequence, record });
        Ok(Outcome { rows: names.into_iter().zip(rows).collect(), reading: Some(reading) })
    }
}

#[async_trait]
impl Session for Connection {
    fn server(&self) -> Option<&str> {
        self.timeline.as_deref()
    }

    async fn swap(&mut self, swap: &Swap<'_>) -> Result<Outcome, StoreError> {
        self.writing = swap.durable;
        let outcome = self.call(swap).await;
        self.writing = false;
        if self.unreplicated.load(Ordering::SeqCst) {
            return Err(StoreError::unavailable("PostgreSQL: the wait for the synchronous replica was cancelled"));
        }
        outcome.map_err(|error| match error.code() {
            Some(&SqlState::DIVISION_BY_ZERO) => StoreError::unavailable("the connection now leads to another server"),
            _ => failed(error),
        })
    }

    async fn page(&mut self, names: Range<Vec<u8>>, now: Micros, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let (now, limit) = (now as i64, limit as i64);
        let arguments: [(&(dyn ToSql + Sync), _); 4] =
            [(&names.start, Type::BYTEA), (&names.end, Type::BYTEA), (&now, Type::INT8), (&limit, Type::INT8)];
        let rows = self.client.query_typed(include_str!("page.sql"), &arguments).await.map_err(failed)?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    async fn sweep(&mut self, period: Duration) -> Result<(), StoreError> {
        let sweep = format!(include_str!("sweep.sql"), period = period.as_micros());
        self.client.batch_execute(&sweep).await.map_err(failed)
    }

    async fn warnings(&mut self) -> Result<Vec<Warning>, StoreError> {
        let row = self.client.query_typed_one(include_str!("health.sql"), &[]).await.map_err(failed)?;
        let (read_only, fsync, lagging): (bool, bool, bool) = (row.get(0), row.get(1), row.get(2));
        if read_only {
            return Err(StoreError::unavailable("the server is read-only"));
        }
        let unsynced = (!fsync).then(|| Warning {
            problem: "the server has `fsync = off`, so a power cut can free keys that are held".into(),
            fix: "set `fsync = on`".into(),
        });
        let lagging = lagging.then(|| Warning {
            problem: "commits do not wait for a replica, so promoting one can take locks from their holders".into(),
            fix: "set `synchronous_standby_names`".into(),
        });
        let hidden = self.timeline.is_none().then(|| Warning {
            problem: "the server does not tell its timeline, so no quiet period follows a failover".into(),
            fix: "let the user run `pg_current_wal_lsn` and `pg_walfile_name`, or replicate synchronously".into(),
        });
        Ok(unsynced.into_iter().chain(lagging).chain(hidden).collect())
    }
}
