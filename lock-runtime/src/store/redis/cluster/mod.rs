//! Redis Cluster: the map of slots, and whether a majority still stands behind a primary.
//!
//! A batch is one script call on each node, whatever its slots: a script without a `#!` line may use any
//! key of its node. A key that turns out to be elsewhere is sent again alone, and follows the redirects.

mod bequest;
mod link;
mod map;
mod nodes;
mod pool;
mod slots;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::StreamExt;
use lock_core::{StoreError, StoreErrorKind};
use parking_lot::Mutex;
use rand::seq::IteratorRandom;

use self::{bequest::Estate, link::ClusterLink, map::Map, nodes::Node, pool::Pool};
pub(super) use self::{
    nodes::{Standing, find_standing},
    slots::tag_for,
};
use super::{endpoint::Endpoint, peers::Peers, primary::Witness, settings::Options, shared::Shared};

/// How many nodes are asked for the map at once, and how many answers are enough.
const ASKED: usize = 4;
const ENOUGH: usize = 2;
/// The least time between two refreshes of the map.
const REFRESH: Duration = Duration::from_millis(100);

pub(super) struct Cluster {
    given: BTreeSet<Endpoint>,
    /// The map, and when its last refresh began.
    map: Mutex<Option<(Arc<Map>, Instant)>>,
    estate: Estate,
}

impl Cluster {
    pub fn new(given: Vec<Endpoint>, options: &Options) -> Result<Arc<Self>, StoreError> {
        if options.dialer.database != 0 {
            return Err(StoreError::setting("a Cluster has no database numbers; use a prefix to keep locks apart"));
        }
        if options.prefix.contains('{') {
            return Err(StoreError::setting(
                "in a Cluster the prefix cannot have a `{`, since each node needs a helper key under it; \
                 put the hash tag in the keys",
            ));
        }
        Ok(Arc::new(Self { given: given.into_iter().collect(), map: Mutex::default(), estate: Estate::default() }))
    }

    pub fn identity(&self) -> String {
        format!("{:?}", self.given)
    }

    pub async fn route(self: &Arc<Self>, shared: &Arc<Shared>) -> Result<ClusterLink, StoreError> {
        let peers = Peers::new(shared.dialer.clone(), shared.request_timeout / 3);
        ClusterLink::open(Panel { cluster: self.clone(), peers }, Pool::new(shared)).await
    }
}

/// One runtime's connections for asking the nodes about each other.
#[derive(Clone)]
struct Panel {
    cluster: Arc<Cluster>,
    peers: Arc<Peers>,
}

impl Panel {
    async fn map(&self) -> Result<Arc<Map>, StoreError> {
        let known = self.cluster.map.lock().as_ref().map(|(map, _)| map.clone());
        match known {
            Some(map) => Ok(map),
            None => self.refresh().await,
        }
    }

    /// Asks for the map again, unless that has only just been done.
    async fn refresh(&self) -> Result<Arc<Map>, StoreError> {
        let known = match &mut *self.cluster.map.lock() {
            Some((map, at)) if at.elapsed() < REFRESH => return Ok(map.clone()),
            Some((map, at)) => {
                *at = Instant::now();
                map.nodes.values().cloned().sample(&mut rand::rng(), ASKED).into_iter().collect()
            }
            None => BTreeSet::new(),
        };
        let (mut lists, mut failure) = (Vec::new(), None);
        for asked in [&known, &self.cluster.given] {
            let mut answers = self.peers.ask_all(asked, nodes::list);
            while let Some((_, answer)) = answers.next().await {
                match answer {
                    Ok(list) => lists.push(list),
                    Err(cause) if failure.is_none() || cause.kind() == StoreErrorKind::Setting => failure = Some(cause),
                    Err(_) => {}
                }
                if lists.len() == ENOUGH {
                    break;
                }
            }
            let map = Arc::new(Map::new(&lists));
            if !map.primaries.is_empty() {
                self.cluster.estate.begin(&map);
                *self.cluster.map.lock() = Some((map.clone(), Instant::now()));
                return Ok(map);
            }
        }
        Err(failure.unwrap_or_else(|| StoreError::unavailable("no node of the Cluster has a slot")))
    }
}

#[async_trait]
impl Witness for Panel {
    /// A replica takes over only once most primaries have found its own failing, and voted for it.
    async fn vouch(&self, primary: &Endpoint) -> Result<(), StoreError> {
        let voters: BTreeSet<_> = self.map().await?.primaries.iter().cloned().collect();
        let (mut answers, mut agreeing) = (self.peers.ask_all(&voters, nodes::list), 0);
        let is_healthy = |node: &Node| node.endpoint == *primary && !node.is_failing && node.primary.is_none();
        while let Some((_, answer)) = answers.next().await {
            let Ok(list) = answer else { continue };
            // A primary that was replaced while it was away has lost its slots.
            let has_slots = |node: &Node| !node.slots.is_empty();
            agreeing += usize::from(list.iter().any(|node| is_healthy(node) && has_slots(node)));
            if agreeing > voters.len() / 2 {
                return Ok(());
            }
        }
        Err(StoreError::unavailable("no majority of the Cluster finds it a healthy primary"))
    }
}
