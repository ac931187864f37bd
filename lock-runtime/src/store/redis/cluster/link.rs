//! Sends each request of a batch to the node that has its key.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::future::{join_all, select_ok};
use lock_core::StoreError;
use redis::Value;

use super::{Panel, bequest::Pending, map::Map, pool::Pool, slots::slot_of};
use crate::store::{
    Action, Answer, Link, Request,
    redis::{
        endpoint::Endpoint,
        error::Refusal,
        names::escape,
        primary::{Hop, Primary, Witness},
        route::{Arguments, Route},
        script::Script,
    },
};

/// How many redirects one key follows.
const HOPS: usize = 6;

pub(in crate::store::redis) struct ClusterLink {
    panel: Panel,
    pool: Pool,
}

impl ClusterLink {
    /// Succeeds once any primary is connected. The others go on connecting.
    pub(super) async fn open(panel: Panel, pool: Pool) -> Result<Self, StoreError> {
        let map = panel.refresh().await?;
        select_ok(map.primaries.iter().map(|endpoint| Box::pin(pool.get(endpoint)))).await?;
        Ok(Self { panel, pool })
    }

    fn slot(&self, key: &str) -> u16 {
        slot_of(&self.pool.shared.names.prefix, &escape(key))
    }

    /// The node to send `request` to, as an index into the map's primaries.
    fn place(&self, request: &Request, map: &Map, pending: Option<&Pending>) -> Result<usize, StoreError> {
        let slot = self.slot(&request.key);
        let node = owner(map, slot)?;
        if let (Some(pending), Action::Acquire { .. }) = (pending, request.action) {
            pending.check(slot, &map.primaries[node])?;
        }
        Ok(node)
    }

    /// Does `work` on the node that has `key`, wherever that turns out to be. `work` gives `None` if the key
    /// left while it ran.
    async fn follow<T, F>(&self, key: &str, work: impl Fn(Arc<Primary>, Hop) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<Option<T>, StoreError>>,
    {
        let map = self.panel.map().await?;
        let (mut endpoint, mut hop) = (map.primaries[owner(&map, self.slot(key))?].clone(), Hop::Alone);
        for _ in 0..HOPS {
            let cause = match self.pool.on(&endpoint, |primary| work(primary, hop)).await {
                Ok(Some(done)) => return Ok(done),
                Ok(None) => continue,
                Err(cause) => cause,
            };
            let words: Vec<_> = Refusal::of(&cause).map_or("", |refusal| &refusal.text).split(' ').collect();
            let [code @ ("ASK" | "MOVED"), _, target] = words[..] else { return Err(cause) };
            hop = if code == "ASK" { Hop::Asking } else { Hop::Alone };
            endpoint = Endpoint::announced(target, &endpoint).map(|target| map.known_as(target)).ok_or(cause)?;
        }
        Err(StoreError::unavailable("the Cluster keeps redirecting the key"))
    }

    /// For the requests of one key.
    async fn send_alone(&self, requests: &[&Request]) -> Result<Vec<Answer>, StoreError> {
        let send = |primary: Arc<Primary>, hop| async move {
            let answers = primary.send(requests, &[], hop, Some(&self.panel)).await?;
            Ok((!answers.iter().any(is_elsewhere)).then_some(answers))
        };
        self.follow(&requests[0].key, send).await
    }

    fn refresh_soon(&self) {
        let panel = self.panel.clone();
        tokio::spawn(async move { panel.refresh().await.map(drop) });
    }
}

fn owner(map: &Map, slot: u16) -> Result<usize, StoreError> {
    map.owner(slot).ok_or_else(|| StoreError::unavailable(format!("no node of the Cluster has slot {slot}")))
}

/// Whether the script could not touch the key, since the node does not have it.
fn is_elsewhere(answer: &Answer) -> bool {
    matches!(answer, Answer::Failed(cause) if Refusal::of(cause).is_some_and(|it| it.text.contains("non local key")))
}

fn pick<'a>(batch: &'a [Request], positions: &[usize]) -> Vec<&'a Request> {
    positions.iter().map(|&position| &batch[position]).collect()
}

/// Puts one group's outcome in its positions, and returns whether it failed as a whole.
fn fill(answers: &mut [Answer], positions: &[usize], outcome: Result<Vec<Answer>, StoreError>) -> bool {
    let failed = outcome.is_err();
    let found = outcome.unwrap_or_else(|cause| vec![Answer::Failed(cause); positions.len()]);
    positions.iter().zip(found).for_each(|(&position, answer)| answers[position] = answer);
    failed
}

#[async_trait]
impl Link for ClusterLink {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let map = self.panel.map().await?;
        let pending = self.panel.cluster.estate.settle(&map, &self.pool).await;
        let (mut answers, mut is_outdated) = (vec![Answer::Gone; batch.len()], false);
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (position, request) in batch.iter().enumerate() {
            match self.place(request, &map, pending.as_ref()) {
                Ok(node) => by_node.entry(node).or_default().push(position),
                Err(cause) => is_outdated = fill(&mut answers, &[position], Err(cause)),
            }
        }
        let calls = by_node.iter().map(|(&node, positions)| {
            self.pool.on(&map.primaries[node], move |primary| async move {
                primary.send(&pick(batch, positions), &[], Hop::Mapped, Some(&self.panel)).await
            })
        });
        for (positions, outcome) in by_node.values().zip(join_all(calls).await) {
            is_outdated |= fill(&mut answers, positions, outcome);
        }

        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for position in (0..batch.len()).filter(|&position| is_elsewhere(&answers[position])) {
            by_key.entry(&batch[position].key).or_default().push(position);
        }
        if is_outdated || !by_key.is_empty() {
            self.refresh_soon();
            let calls = by_key.values().map(|positions| async { self.send_alone(&pick(batch, positions)).await });
            for (positions, outcome) in by_key.values().zip(join_all(calls).await) {
                fill(&mut answers, positions, outcome);
            }
        }
        Ok(answers)
    }
}

#[async_trait]
impl Route for ClusterLink {
    async fn primaries(&self, afresh: bool) -> Result<Vec<Result<Arc<Primary>, StoreError>>, StoreError> {
        let map = if afresh { self.panel.refresh().await? } else { self.panel.map().await? };
        self.pool.keep_only(&map.primaries);
        let primaries = join_all(map.primaries.iter().map(|endpoint| self.pool.get(endpoint))).await;
        if primaries.iter().any(Result::is_err) {
            self.refresh_soon();
        }
        Ok(primaries)
    }

    async fn eval(&self, key: &str, script: &Script, arguments: Arguments<'_>) -> Result<Value, StoreError> {
        let eval = |primary: Arc<Primary>, hop| async move {
            primary.connection.eval(script, hop == Hop::Asking, |call| arguments(&primary, call)).await.map(Some)
        };
        self.follow(key, eval).await
    }

    fn witness(&self) -> Option<&dyn Witness> {
        Some(&self.panel)
    }
}
