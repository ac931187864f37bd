//! One connection to one primary, and all that makes its answers safe to act on.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use lock_core::StoreError;
use parking_lot::Mutex;
use redis::{Cmd, Value, cmd};

use super::{
    bytes::millis,
    connection::Connection,
    endpoint::Endpoint,
    error,
    member::Bid,
    record::{FLAG, write_field},
    script::BATCH,
    shared::{Deployment, Shared},
    view::{Needs, View},
    wire::{Call, Reply, is_plain_release},
};
use crate::store::{Answer, Request};

/// For how long a witness's word counts.
const VOUCHED_FOR: Duration = Duration::from_millis(250);
/// How old a view may be that says that something is wrong. No script notices when that ends.
const DOUBTFUL_VIEW: Duration = Duration::from_millis(250);
/// How many times a batch is sent again because the mark has changed.
const STALE_TRIES: usize = 3;

/// The Sentinels or the Cluster: those who would replace a primary.
#[async_trait]
pub(super) trait Witness: Sync {
    /// Succeeds if a majority still takes `primary` for a healthy primary.
    async fn vouch(&self, primary: &Endpoint) -> Result<(), StoreError>;
}

/// How a batch has come to a node of a Cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hop {
    /// By the client's map of slots, or outside a Cluster.
    Mapped,
    /// With one key, for which the node may redirect.
    Alone,
    /// With one key, after an `ASK`.
    Asking,
}

pub(super) struct Primary {
    pub connection: Connection,
    shared: Arc<Shared>,
    view: Mutex<Arc<View>>,
    /// When the witness was last asked, if it said yes.
    vouched: Mutex<Option<Instant>>,
}

impl Primary {
    pub async fn connect(shared: &Arc<Shared>, endpoint: &Endpoint) -> Result<Arc<Self>, StoreError> {
        let connection = shared.dialer.connect(endpoint).await?;
        let view = Mutex::new(Arc::new(View::take(&connection, shared, Needs::default()).await?));
        Ok(Arc::new(Self { connection, shared: shared.clone(), view, vouched: Mutex::default() }))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.lock().clone()
    }

    pub fn waits_for_replica(&self) -> bool {
        self.shared.replica_ack && self.view.lock().replicated
    }

    pub async fn review(&self) -> Result<Arc<View>, StoreError> {
        self.review_for(Needs::default()).await
    }

    pub async fn review_for(&self, needs: Needs) -> Result<Arc<View>, StoreError> {
        let view = Arc::new(Box::pin(View::take(&self.connection, &self.shared, needs)).await?);
        *self.view.lock() = view.clone();
        Ok(view)
    }

    /// Reviews the mark only if it has changed, or the server's clock may have jumped.
    pub async fn glance(&self) -> Result<(), StoreError> {
        let (view, mut get, mut time_to_live) = (self.view(), cmd("GET"), cmd("PTTL"));
        let (stored, left) = tokio::join!(
            self.connection.query::<Option<String>>(get.arg(&view.helpers.mark)),
            self.connection.query::<u64>(time_to_live.arg(&view.gate)),
        );
        let is_on_time = |left| Some(view.gate_ends.saturating_sub(left)) <= self.shared.latest_time(view.node);
        if !(stored.is_ok_and(|stored| stored.as_ref() == Some(&view.text)) && left.is_ok_and(is_on_time)) {
            self.review().await?;
        }
        Ok(())
    }

    /// `bids` is empty, but for Redlock.
    pub async fn send(
        &self,
        batch: &[&Request],
        bids: &[Bid],
        hop: Hop,
        witness: Option<&dyn Witness>,
    ) -> Result<Vec<Answer>, StoreError> {
        let leases = batch.iter().filter(|request| !request.action.is_release());
        let Some(lease) = leases.map(|request| request.lease).max() else { return self.release(batch, hop).await };
        self.shared.may_hold_for(lease);
        let (mut view, needs) = (self.view(), Needs { lease, ..Needs::default() });
        let is_doubtful = view.quiet.is_some() || witness.is_some() && view.replicated && !view.replica_answers;
        let is_over = view.quiet.as_ref().is_some_and(|quiet| quiet.until <= Instant::now());
        let is_outdated = view.changes != self.shared.changes() || lease > view.lease;
        if is_outdated || is_over || is_doubtful && view.at.elapsed() > DOUBTFUL_VIEW {
            view = self.review_for(needs).await?;
        }

        let endpoint = &self.connection.endpoint;
        let mut tries = 0..STALE_TRIES;
        let refusal = loop {
            if let Some(quiet) = &view.quiet {
                break quiet.refusal();
            }
            // A request that is slow to arrive looks like a jump until the review. That must not use up the tries.
            let latest = self.shared.latest_time(view.node).filter(|_| !tries.is_empty());
            let call =
                Call { bids, grants: true, latest, repeated: tries.start > 0, ..self.prepare(batch, &view, hop) };
            match self.run(call, hop, witness).await? {
                Reply::Answers(answers) => return Ok(answers),
                Reply::Refused(text) if text.contains("OOM") => break error::refused(endpoint, text),
                // In a Cluster, the mark may have moved with its slot.
                Reply::Refused(text) if self.shared.deployment != Deployment::Cluster || tries.is_empty() => {
                    return Err(error::refused(endpoint, text));
                }
                _ if tries.next().is_some() => view = self.review_for(needs).await?,
                _ => break error::restless_mark(endpoint),
            }
        };

        // Nothing can be granted, but holders go on.
        let rest: Vec<_> = batch.iter().copied().filter(|request| !request.action.is_acquire()).collect();
        let mut answers = Vec::new().into_iter();
        if !rest.is_empty()
            && let Reply::Answers(found) = self.run(self.prepare(&rest, &view, hop), hop, witness).await?
        {
            answers = found.into_iter();
        }
        let answer = |request: &&Request| if request.action.is_acquire() { None } else { answers.next() };
        Ok(batch.iter().map(answer).map(|answer| answer.unwrap_or_else(|| Answer::Failed(refusal.clone()))).collect())
    }

    /// For a batch of releases alone, which needs neither the gate nor confirming.
    async fn release(&self, batch: &[&Request], hop: Hop) -> Result<Vec<Answer>, StoreError> {
        let (shared, mut repeated) = (&self.shared, hop != Hop::Mapped);
        if let [request] = batch
            && is_plain_release(request)
            && !(repeated || shared.names.prefix.is_empty() || shared.expects_a_line())
        {
            // A lone caller's release costs the server half as much without a script.
            let (mut delete, mut field) = (Cmd::with_capacity(4, 128), Vec::with_capacity(48));
            shared.names.write_lock(&request.key, delete.arg("HDEL"));
            write_field(request.claim, &mut field);
            if let Ok(1) = self.connection.query::<u8>(delete.arg(&field[..]).arg(FLAG)).await {
                return Ok(vec![Answer::Released]);
            }
            shared.met_a_line();
            repeated = true;
        }
        match self.run(Call { repeated, ..self.prepare(batch, &self.view(), hop) }, hop, None).await? {
            Reply::Answers(answers) => Ok(answers),
            _ => Err(error::garbled(&self.connection.endpoint)),
        }
    }

    /// A call that grants nothing, and is safe whatever went before it.
    fn prepare<'a>(&'a self, batch: &'a [&'a Request], view: &'a View, hop: Hop) -> Call<'a> {
        let (shared, declares_key) = (&*self.shared, hop != Hop::Mapped);
        Call {
            shared,
            view,
            batch,
            bids: &[],
            number: shared.next_call(),
            grants: false,
            latest: None,
            repeated: true,
            declares_key,
        }
    }

    async fn run(&self, call: Call<'_>, hop: Hop, witness: Option<&dyn Witness>) -> Result<Reply, StoreError> {
        let (Call { shared, view, batch, .. }, connection) = (call, &self.connection);
        let confirms = shared.needs_confirming(view) && batch.iter().any(|request| !request.action.is_release());
        let waits = confirms && view.replicated && (view.replica_answers || witness.is_none());
        let wait = waits.then(|| self.wait_command(witness.is_some()));

        let (reply, acknowledged) =
            connection.eval_then(&BATCH, hop == Hop::Asking, |command| call.write(command), wait.as_ref()).await?;
        let mut reply = call
            .read(&connection.read::<Vec<u8>>(reply)?, &connection.endpoint)
            .ok_or_else(|| error::garbled(&connection.endpoint))?;

        let wait_refused = matches!(acknowledged, Some(Value::ServerError(_)));
        let is_yes = |answer: &Answer| matches!(answer, Answer::Granted(_) | Answer::Renewed { .. });
        if let Reply::Answers(answers) = &mut reply
            && confirms
            && !matches!(acknowledged, Some(Value::Int(1..)))
            && answers.iter().any(is_yes)
            && let Err(cause) = Box::pin(self.confirm_otherwise(wait_refused, witness)).await
        {
            answers.iter_mut().filter(|answer| is_yes(answer)).for_each(|yes| *yes = Answer::Failed(cause.clone()));
        }
        Ok(reply)
    }

    /// It blocks the connection, and the batch behind it must still be answered in time.
    fn wait_command(&self, has_witness: bool) -> Cmd {
        let (mut wait, limit) = (cmd("WAIT"), self.shared.request_timeout / 3);
        wait.arg(1).arg(millis(if has_witness { limit.min(VOUCHED_FOR) } else { limit }));
        wait
    }

    /// Asks the witness, since no replica has acknowledged.
    pub async fn confirm_otherwise(&self, wait_refused: bool, witness: Option<&dyn Witness>) -> Result<(), StoreError> {
        let endpoint = &self.connection.endpoint;
        let mut cause = match wait_refused {
            true => format!("Redis at {endpoint} has replicas, and refuses WAIT"),
            false => format!("no replica of Redis at {endpoint} has confirmed the lock"),
        };
        if let Some(witness) = witness {
            let view = self.view();
            if view.replica_answers && view.at.elapsed() > DOUBTFUL_VIEW {
                // Later batches are spared the wait if the replica is down.
                self.review().await?;
            }
            let asked = Instant::now();
            if self.vouched.lock().is_some_and(|vouched| asked < vouched + VOUCHED_FOR) {
                return Ok(());
            }
            let Err(doubt) = witness.vouch(endpoint).await else {
                *self.vouched.lock() = Some(asked);
                return Ok(());
            };
            cause = format!("{cause}, and {doubt}");
        }
        let way_out = match witness {
            None if !wait_refused => "if its replicas were removed on purpose, restart Redis; ",
            _ => "",
        };
        Err(StoreError::unavailable(format!(
            "{cause}, so a failover could give the lock to another; {way_out}`replica_ack=off` accepts the risk"
        )))
    }
}
