//! Which node has which slot.

use std::collections::{BTreeMap, BTreeSet};

use super::{nodes::Node, slots::SLOTS};
use crate::store::redis::endpoint::Endpoint;

const NOBODY: u16 = u16::MAX;

pub(super) struct Map {
    /// The primaries that have slots, in a stable order.
    pub primaries: Vec<Endpoint>,
    /// Every node that is not failing, replicas too, by its IP address.
    pub nodes: BTreeMap<Endpoint, Endpoint>,
    /// For each slot, an index into `primaries`.
    owners: Vec<u16>,
}

impl Map {
    /// Joins what several nodes have listed. As in the Cluster itself, the highest epoch wins.
    pub fn new(lists: &[Vec<Node>]) -> Self {
        let mut claims: Vec<_> = lists.iter().flatten().filter(|node| !node.slots.is_empty()).collect();
        claims.sort_by_key(|node| (node.epoch, node.is_self));
        let mut winners = vec![NOBODY; SLOTS];
        for (index, node) in claims.iter().enumerate() {
            node.slots.iter().flat_map(Clone::clone).for_each(|slot| winners[usize::from(slot)] = index as u16);
        }

        let mut has_won = vec![false; claims.len()];
        winners.iter().filter(|&&index| index != NOBODY).for_each(|&index| has_won[usize::from(index)] = true);
        let owning = claims.iter().zip(has_won).filter(|(_, has_won)| *has_won).map(|(node, _)| node.endpoint.clone());
        let primaries = Vec::from_iter(owning.collect::<BTreeSet<_>>());
        let place = |node: &&Node| primaries.binary_search(&node.endpoint).map_or(NOBODY, |place| place as u16);
        let places: Vec<_> = claims.iter().map(place).collect();
        let healthy = lists.iter().flatten().filter(|node| !node.is_failing);
        Self {
            owners: winners.iter().map(|&index| places.get(usize::from(index)).copied().unwrap_or(NOBODY)).collect(),
            nodes: healthy.map(|node| (node.address.clone(), node.endpoint.clone())).collect(),
            primaries,
        }
    }

    /// Where to reach the node that a redirect names.
    pub fn known_as(&self, target: Endpoint) -> Endpoint {
        self.nodes.get(&target).cloned().unwrap_or(target)
    }

    /// The primaries that have given slots away since the map `before`.
    pub fn donors<'a>(&'a self, before: &'a Self) -> BTreeSet<&'a Endpoint> {
        if (&self.primaries, &self.owners) == (&before.primaries, &before.owners) {
            return BTreeSet::new();
        }
        let owner = |map: &'a Self, slot| Some(&map.primaries[map.owner(slot)?]);
        let donor = |slot| owner(before, slot).filter(|&old| Some(old) != owner(self, slot));
        (0..SLOTS as u16).filter_map(donor).filter(|donor| self.primaries.contains(donor)).collect()
    }

    /// An index into `primaries`.
    pub fn owner(&self, slot: u16) -> Option<usize> {
        Some(self.owners[usize::from(slot)]).filter(|&index| index != NOBODY).map(usize::from)
    }
}
