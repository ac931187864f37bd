//! Which node has which slot.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::Node;
use crate::store::redis::endpoint::Endpoint;

pub(super) struct Map {
    /// The primaries that have slots, in a stable order.
    pub primaries: Vec<Endpoint>,
    /// Every node that is not failing, replicas too, by its IP address.
    pub nodes: BTreeMap<Endpoint, Endpoint>,
    /// Runs of slots with one owner, in order from slot 0: the first slot, and an index into `primaries`.
    runs: Vec<(u16, Option<usize>)>,
}

impl Map {
    /// Joins what several nodes have listed. As in the Cluster itself, the highest epoch wins.
    pub fn new(lists: &[Vec<Node>]) -> Self {
        let mut claims: Vec<_> = lists.iter().flatten().filter(|node| !node.slots.is_empty()).collect();
        claims.sort_by_key(|node| (node.epoch, node.is_self));
        let slots = claims.iter().flat_map(|node| &node.slots);
        let borders: BTreeSet<u16> = slots.flat_map(|slots| [*slots.start(), slots.end() + 1]).chain([0]).collect();
        let mut runs: Vec<_> = borders.into_iter().map(|first| (first, None)).collect();
        for node in claims {
            for slots in &node.slots {
                let first = runs.partition_point(|(first, _)| first < slots.start());
                let covered = runs[first..].iter_mut().take_while(|(first, _)| slots.contains(first));
                covered.for_each(|(_, owner)| *owner = Some(&node.endpoint));
            }
        }

        let primaries = Vec::from_iter(runs.iter().filter_map(|(_, owner)| owner.cloned()).collect::<BTreeSet<_>>());
        let place = |owner: Option<&Endpoint>| primaries.binary_search(owner?).ok();
        let healthy = lists.iter().flatten().filter(|node| !node.is_failing);
        Self {
            runs: runs.iter().map(|&(first, owner)| (first, place(owner))).collect(),
            nodes: healthy.map(|node| (node.address.clone(), node.endpoint.clone())).collect(),
            primaries,
        }
    }

    /// Where to reach the node that a redirect names.
    pub fn known_as(&self, target: Endpoint) -> Endpoint {
        self.nodes.get(&target).cloned().unwrap_or(target)
    }

    /// From which primary to which slots have moved since the map `before`. A failover is not a move.
    pub fn moves<'a>(&'a self, before: &'a Self) -> BTreeSet<(&'a Endpoint, &'a Endpoint)> {
        let owner = |map: &'a Self, slot| Some(&map.primaries[map.owner(slot)?]);
        let borders = self.runs.iter().chain(&before.runs).map(|&(first, _)| first);
        let owners = borders.filter_map(|slot| owner(before, slot).zip(owner(self, slot)));
        owners.filter(|(from, to)| from != to && self.primaries.contains(from)).collect()
    }

    /// An index into `primaries`.
    pub fn owner(&self, slot: u16) -> Option<usize> {
        self.runs[self.runs.partition_point(|&(first, _)| first <= slot) - 1].1
    }
}
