//! What `CLUSTER NODES` says.

use std::ops::{Deref, RangeInclusive};

use lock_core::StoreError;
use redis::cmd;

use crate::store::redis::{
    connection::Connection,
    endpoint::Endpoint,
    error::{self, Refusal},
    mark::short_id,
};

/// One node, as the one that was asked sees it.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub id: u64,
    pub endpoint: Endpoint,
    /// Its IP address, which is what a redirect gives by default.
    pub address: Endpoint,
    /// Whether it is the one that was asked.
    pub is_self: bool,
    /// Whether it has failed, or is suspected to have.
    pub is_failing: bool,
    /// The node that it replicates.
    pub primary: Option<u64>,
    /// Of two nodes that claim a slot, the one with the higher epoch has it.
    pub epoch: u64,
    pub slots: Vec<RangeInclusive<u16>>,
    /// The slots that are moving out. Only a node itself lists them.
    pub leaving: Vec<u16>,
}

pub(super) async fn list(connection: impl Deref<Target = Connection>) -> Result<Vec<Node>, StoreError> {
    let endpoint = &connection.endpoint;
    let text: String =
        connection.query(cmd("CLUSTER").arg("NODES")).await.map_err(|cause| match Refusal::of(&cause) {
            Some(refusal) if refusal.text.contains("cluster support disabled") => {
                StoreError::setting(format!("Redis at {endpoint} is not in a Cluster; leave `+cluster` out of the URL"))
            }
            _ => cause,
        })?;
    let nodes = text.lines().filter(|line| !line.contains("handshake")).map(|line| parse(line, &connection));
    nodes.collect::<Option<_>>().ok_or_else(|| error::garbled(endpoint))
}

/// `id ip:port@bus,hostname flags primary ping pong epoch link slots..`
fn parse(line: &str, asked: &Connection) -> Option<Node> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [id, address, flags, primary, _, _, epoch, _, slots @ ..] = &words[..] else { return None };
    let (address, extras) = address.split_once('@')?;
    let address = Endpoint::announced(address, &asked.endpoint)?;
    let mut endpoint = address.clone();
    // A node announces a host name so that its certificate can be checked.
    if let (Endpoint::Tcp { host, .. }, Some(name)) = (&mut endpoint, extras.split(',').nth(1))
        && asked.is_secure
        && !name.is_empty()
    {
        name.clone_into(host);
    }
    let has_flag = |wanted: &[&str]| flags.split(',').any(|flag| wanted.contains(&flag));
    let range = |word: &&str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some(first.parse().ok()?..=last.parse().ok().filter(|&last| usize::from(last) < super::slots::SLOTS)?)
    };
    Some(Node {
        id: short_id(id),
        endpoint,
        address,
        is_self: has_flag(&["myself"]),
        is_failing: has_flag(&["fail", "fail?", "noaddr"]),
        primary: (*primary != "-").then(|| short_id(primary)),
        epoch: epoch.parse().ok()?,
        slots: slots.iter().filter_map(range).collect(),
        leaving: slots.iter().filter_map(|it| it.strip_prefix('[')?.split_once("->-")?.0.parse().ok()).collect(),
    })
}

/// What a primary says of itself.
pub(in crate::store::redis) struct Standing {
    pub node: u64,
    /// The slot for its helper keys, if it has one at rest.
    pub anchor: Option<u16>,
    pub has_replica: bool,
}

pub(in crate::store::redis) async fn find_standing(connection: &Connection) -> Result<Standing, StoreError> {
    let (nodes, endpoint) = (list(connection).await?, &connection.endpoint);
    let own = nodes.iter().find(|node| node.is_self).ok_or_else(|| error::garbled(endpoint))?;
    if own.primary.is_some() {
        return Err(StoreError::unavailable(format!("Redis at {endpoint} has become a replica")));
    }
    // The highest, since resharding takes the lowest first.
    let at_rest = |slots: &RangeInclusive<u16>| slots.clone().rev().find(|slot| !own.leaving.contains(slot));
    let anchor = own.slots.iter().filter_map(at_rest).max();
    Ok(Standing { node: own.id, anchor, has_replica: nodes.iter().any(|node| node.primary == Some(own.id)) })
}
