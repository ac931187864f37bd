//! A connection's view of its primary: the mark as last reviewed, and what follows from it for this client.

use std::time::{Duration, Instant};

use lock_core::StoreError;
use redis::cmd;

use super::{
    bytes::millis,
    cluster::{self, Standing},
    connection::Connection,
    error,
    forecast::Forecast,
    info::Info,
    mark::{Cause, Mark},
    member::Sighting,
    names::Helpers,
    review::{Memory, Reading, Reviewer, Seat, review},
    script::MARK,
    shared::{Deployment, Shared},
};

/// How many times a review starts over because another client changed the mark first.
const RACES: usize = 8;
/// In milliseconds.
const HOUR: u64 = 60 * 60 * 1000;
/// A century.
const FOR_EVER: u64 = 36_500 * 24 * HOUR;

/// The reply of `mark.lua`.
type Stored = (u64, String, Option<i64>);

pub(super) struct View {
    pub at: Instant,
    pub helpers: Helpers,
    /// In a Cluster, the node's id, whose low 32 bits say whose clock a claim's times are on. Else 0.
    pub node: u64,
    /// [`Shared::changes`] when it was taken.
    pub changes: u32,
    /// The mark's value.
    pub text: String,
    /// The name of the mark's gate, and the server's time at which that expires.
    pub gate: String,
    pub gate_ends: u64,
    /// The longest lease that the mark allows.
    pub lease: Duration,
    /// The longest lease that may be running.
    pub longest: Duration,
    pub replicated: bool,
    /// Whether a `WAIT` is likely to be answered.
    pub replica_answers: bool,
    /// The count of evicted keys, if each script has to check it.
    pub evicted: Option<u64>,
    pub quiet: Option<Quiet>,
    /// The server's time until which a renewal may put back a grant that is missing.
    pub reassert_until: u64,
    /// `None` if the server refuses `INFO`.
    pub info: Option<Info>,
}

/// What a mark must cover, besides the manager's default lease.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub lease: Duration,
    /// For how long from now it must be quiet.
    pub quiet: Duration,
}

/// A time in which the primary grants nothing.
pub(super) struct Quiet {
    pub until: Instant,
    /// What happened, and the opt-out.
    pub cause: String,
}

impl Quiet {
    pub fn refusal(&self) -> StoreError {
        let left = self.until.saturating_duration_since(Instant::now());
        StoreError::unavailable(format!("no lock is granted for another {left:.1?}: {}", self.cause))
    }
}

impl View {
    /// Reviews the mark, and rewrites it if need be.
    pub async fn take(connection: &Connection, shared: &Shared, needs: Needs) -> Result<Self, StoreError> {
        let (seat, listed_replica) = match shared.deployment {
            Deployment::Cluster => match cluster::find_standing(connection).await? {
                Standing { node, anchor: Some(anchor), has_replica } => (Some(Seat { node, anchor }), has_replica),
                Standing { node, has_replica, .. } => return Ok(Self::unseated(connection, shared, node, has_replica)),
            },
            _ => (None, false),
        };
        let helpers = shared.names.helpers(&seat.map(|seat| cluster::tag_for(seat.anchor)).unwrap_or_default());
        for _ in 0..RACES {
            let (highest, changes) = (shared.highest(), shared.changes());
            let (memories, asked) = (shared.memory.lock().clone(), boot_time::Instant::now());
            let (mut reading, found, replica_answers) = read(connection, &helpers, seat).await?;
            reading.has_replica |= listed_replica;
            // A promoted replica has a node id of its own, and the slots of the node that it replaced.
            let has_same_anchor = |it: &&Memory| it.seat.map(|seat| seat.anchor) == seat.map(|seat| seat.anchor);
            let predecessor = || memories.values().find(has_same_anchor).filter(|_| reading.was_promoted());
            let memory = memories.get(&seat.map_or(0, |seat| seat.node)).or_else(predecessor).copied();
            if memory.is_none() && shared.memory.lock().contains_key(&seat.map_or(0, |seat| seat.node)) {
                // Another connection was first. This reading would replace that one unchecked, and hide a jump.
                continue;
            }

            let (lease, new_id) = (millis(needs.lease.max(shared.lease)), rand::random_range(1..1 << 40));
            let (inherited, latest) = (millis(needs.quiet), memory.map_or(u64::MAX, |it| it.forecast.latest()));
            let mut mark = review(&reading, &Reviewer { memory, highest, latest, lease, inherited, new_id });
            if mark.to_text() != found || reading.sequence.is_none() {
                // The marks that slots have taken along, or that a new anchor has left behind, expire.
                mark.gate_ends = reading.now + if seat.is_some() { HOUR } else { FOR_EVER };
                mark.gate = rand::random_range(1..1 << 40);
                let (text, least) = (mark.to_text(), highest.max((reading.now as i64 + 1) * 1000));
                let replace = |call: &mut redis::Cmd| {
                    call.arg((1, &helpers.mark, &found, &text, least, mark.gate_ends)).arg(seat.map(|_| "expires"));
                };
                let (_, stored, _): Stored = connection.eval(&MARK, false, replace).await?;
                if stored != text {
                    continue;
                }
            }
            shared.saw(reading.sequence.unwrap_or(0));
            Sighting::record(shared, &reading, &mark);
            let flushes = reading.info.as_ref().map_or(0, |info| info.flushes);
            let forecast = Forecast { asked, time: reading.now };
            let before = shared.memory.lock().insert(mark.node, Memory { mark, seat, flushes, forecast });
            if before.is_some_and(|before| before.mark.gate != mark.gate) {
                shared.note_change();
            }
            let gate = format!("{}:{:x}", helpers.mark, mark.gate);
            let view = Self { helpers, gate, changes, replica_answers, ..Self::of(&mark, reading, connection, shared) };
            view.report(&mark, before.or(memory).map(|it| it.mark), connection, shared);
            return Ok(view);
        }
        Err(error::restless_mark(&connection.endpoint))
    }

    /// What a node must cover that takes slots from this one.
    pub fn bequest(&self) -> Needs {
        // A node without a mark is quiet only for lack of one.
        let quiet = self.quiet.as_ref().filter(|_| !self.text.is_empty());
        Needs { lease: self.longest, quiet: quiet.map_or(Duration::ZERO, |quiet| quiet.until - self.at) }
    }

    fn of(mark: &Mark, reading: Reading, connection: &Connection, shared: &Shared) -> Self {
        let heeds_evictions = shared.quiet_period && !shared.ignore_evictions;
        let lost_until = if shared.quiet_period { mark.quiet_until } else { 0 };
        let evicted_until = if heeds_evictions { mark.evicted_until } else { 0 };
        let at = Instant::now();
        let quiet = lost_until.max(evicted_until).checked_sub(reading.now).map(|left| {
            let cause = if evicted_until > lost_until { EVICTED.to_owned() } else { explain(mark.cause) };
            let cause = format!("Redis at {} {cause}", connection.endpoint);
            Quiet { until: at + Duration::from_millis(left + 1), cause }
        });
        Self {
            at,
            text: mark.to_text(),
            gate_ends: mark.gate_ends,
            lease: Duration::from_millis(mark.lease),
            longest: Duration::from_millis(mark.longest()),
            replicated: mark.replica_seen != 0,
            evicted: (heeds_evictions && mark.may_evict).then_some(mark.evicted),
            reassert_until: quiet.as_ref().map_or(0, |_| mark.reassert_until.min(lost_until).max(evicted_until)),
            quiet,
            info: reading.info,
            ..Self::unseated(connection, shared, mark.node, false)
        }
    }

    /// The view of a Cluster's node that has no slot for a mark: its first is moving in, or its last out.
    fn unseated(connection: &Connection, shared: &Shared, node: u64, replicated: bool) -> Self {
        let (at, helpers) = (Instant::now(), shared.names.helpers(""));
        let cause = format!("Redis at {} owns no slot that is not moving", connection.endpoint);
        Self {
            at,
            node,
            changes: shared.changes(),
            gate: helpers.mark.clone(),
            gate_ends: 0,
            helpers,
            text: String::new(),
            lease: Duration::MAX,
            longest: Duration::ZERO,
            replicated,
            replica_answers: true,
            evicted: None,
            quiet: Some(Quiet { until: at + Duration::from_millis(100), cause }),
            reassert_until: 0,
            info: Some(Info::default()),
        }
    }

    /// Tells the log, and the holders, what is new since the mark `before`.
    fn report(&self, mark: &Mark, before: Option<Mark>, connection: &Connection, shared: &Shared) {
        if self.evicted.is_some() {
            shared.eviction_warning.call_once(|| {
                tracing::warn!(
                    target: "lock_runtime",
                    server = %connection.endpoint,
                    "Redis may evict locks, and none is granted for a lease after each eviction; \
                     set `maxmemory-policy noeviction`"
                );
            });
        }
        let starts_evicting = |before: Mark| mark.evicted_until > before.evicted_until + mark.longest();
        if before.is_some_and(|before| before.id != mark.id || starts_evicting(before) && self.quiet.is_some()) {
            shared.loss.notify_one();
            if let Some(quiet) = &self.quiet {
                tracing::warn!(target: "lock_runtime", "{}", quiet.refusal());
            }
        }
    }
}

const EVICTED: &str = "has evicted keys, so locks may be lost and their leases must run out first; \
    set `maxmemory-policy noeviction`, or accept the risk with `ignore_evictions=true`";

fn explain(cause: Cause) -> String {
    let event = match cause {
        Cause::First => "has no trace of earlier locks, as after a first start or a flush",
        Cause::Emptied => "was flushed, or has restarted empty",
        Cause::Restart => "has restarted",
        Cause::Promotion => "has taken over after a failover or restart",
        Cause::Inherited => "has taken slots from a node that had lost data",
        Cause::Rollback => "has gone back to older data",
        Cause::Jump => "has a clock that jumped forward",
    };
    format!("{event}, so locks may be lost and their leases must run out first; `quiet_period=off` accepts the risk")
}

/// Also returns the mark's value, and whether a replica answers.
async fn read(
    connection: &Connection,
    helpers: &Helpers,
    seat: Option<Seat>,
) -> Result<(Reading, String, bool), StoreError> {
    // `INFO` must not be older than the mark, or a flush in between could pass for a slot's move. So the script
    // goes first, and as text: by its hash it might have to be sent again.
    let (mut script, plain, mut statistics) = (redis::Cmd::new(), cmd("INFO"), cmd("INFO"));
    MARK.start(false, &mut script);
    let (stored, info, statistics) = tokio::join!(
        connection.query::<Stored>(script.arg(1).arg(&helpers.mark)),
        connection.query_if_allowed::<String>(&plain),
        async {
            let Some(_) = seat else { return Ok(None) };
            connection.query_if_allowed::<String>(statistics.arg("commandstats")).await
        },
    );
    let statistics = statistics?.unwrap_or_default();
    let info =
        info?.map(|text| Info::parse(&(text + &statistics), &connection.endpoint, seat.is_some())).transpose()?;
    let (now, text, sequence) = stored?;
    let (has_replica, replica_answers) = match &info {
        Some(info) => (info.has_replica, info.replica_answers),
        None => {
            let answered = connection.query_if_allowed(cmd("WAIT").arg(1).arg(20)).await?.is_some_and(|n: u32| n > 0);
            (answered, answered)
        }
    };

    let mark = Mark::parse(&text);
    if mark.is_none() && !text.is_empty() {
        let endpoint = &connection.endpoint;
        return Err(StoreError::setting(format!(
            "the locks under this prefix on {endpoint} are in a later release's format; upgrade, or use another prefix"
        )));
    }
    Ok((Reading { now, mark, sequence, info, has_replica, seat }, text, replica_answers))
}
