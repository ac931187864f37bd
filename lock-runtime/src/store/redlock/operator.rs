//! An operator's requests: what a majority of the servers have is what there is.

use std::collections::BTreeMap;

use futures_util::future::select_ok;
use lock_core::StoreError;
use tokio::time::timeout;

use super::{
    Redlock,
    majority::{Poll, no_majority, quorum},
};
use crate::store::{
    Health, HealthState, HolderInfo, LockInfo, Page, Store, TOKENS_PER_GRANT, Warning,
    redis::{Aim, silence},
};

impl Redlock {
    pub(super) async fn look_at(&self, keys: &[&str]) -> Result<Vec<LockInfo>, StoreError> {
        let poll = self.poll(|member| member.store.inspect_all(keys)).await?;
        let merged = |(index, key): (usize, &&str)| {
            let copies: Vec<_> = poll.answers().filter_map(|(_, locks)| locks.get(index)?.as_ref()).collect();
            merge(key, &copies, &poll)
        };
        Ok(keys.iter().enumerate().filter_map(merged).collect())
    }

    /// Goes through one server after another, until every majority has one of them. A lock is listed with
    /// each that has it, since it may have reached an earlier one only after that was read. The cursor is the bit set
    /// of those that are done, the present one and its cursor.
    pub(super) async fn page(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        let mut parts = cursor.as_deref().unwrap_or_default().splitn(3, ' ');
        let mut done: u32 = parts.next().and_then(|done| done.parse().ok()).unwrap_or(0);
        let present = parts.next().and_then(|server| server.parse().ok()).filter(|server| *server < self.members.len());
        let read = |server: usize, cursor: Option<&str>| {
            let page = self.members[server].store.list(prefix, cursor.map(String::from));
            Box::pin(async move { Ok::<_, StoreError>((server, page.await?)) })
        };

        let mut next = None;
        if let Some(server) = present {
            next = timeout(self.request_timeout / 3, read(server, parts.next())).await.ok().and_then(Result::ok);
        }
        let (server, page) = match next {
            Some(next) => next,
            None => {
                let rest = (0..self.members.len()).filter(|server| done & 1 << server == 0);
                let quickest = select_ok(rest.map(|server| read(server, None))).await;
                quickest.map_err(|cause| no_majority(self.members.len(), [&cause]))?.0
            }
        };

        let keys: Vec<_> = page.locks.iter().map(|lock| lock.key.as_str()).collect();
        let locks = if keys.is_empty() { Vec::new() } else { self.look_at(&keys).await? };
        let cursor = page.cursor.map(|cursor| format!("{done} {server} {cursor}")).or_else(|| {
            done |= 1 << server;
            (self.members.len() - done.count_ones() as usize >= quorum(self.members.len())).then(|| done.to_string())
        });
        Ok(Page { locks, cursor })
    }

    pub(super) async fn revoke_holders(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        let holders = self.look_at(&[key]).await?.into_iter().flat_map(|lock| lock.holders);
        let is_wanted = |found: &i64| token.is_none_or(|token| token == *found);
        let tokens: Vec<_> = holders.filter_map(|holder| holder.token).filter(is_wanted).collect();
        // Only those that were seen: on a server that hears late, the next holder may be there already.
        let Some((&low, &high)) = tokens.iter().min().zip(tokens.iter().max()) else { return Ok(0) };
        let aim = token.map_or(Aim::Grants(low, high), Aim::Holder);
        let poll = self.poll(|member| member.store.revoke_among(key, aim)).await?;
        // Holders may have different majorities, or let go at the first word, so the servers' own counts fall short.
        Ok(if poll.answers().any(|(_, count)| *count > 0) { tokens.len() } else { 0 })
    }

    pub(super) async fn check(&self) -> Result<Health, StoreError> {
        let poll = self.poll(|member| member.store.health()).await?;
        let (mut warnings, mut quiet) = (Vec::new(), Vec::new());
        let lacking = |problem: &dyn std::fmt::Display, fix: &str| Warning {
            problem: format!("Redlock has one server less to spare: {problem}"),
            fix: fix.to_owned(),
        };
        for (server, (member, outcome)) in self.members.iter().zip(&poll.0).enumerate() {
            self.check_distinct(server)?;
            match outcome {
                None => warnings.push(lacking(&silence(&member.endpoint, self.grace()), "bring it back")),
                Some(Err(cause)) => warnings.push(lacking(cause, "bring it back")),
                Some(Ok(health)) => {
                    warnings.extend(self.doubt(server).map(|doubt| lacking(&doubt, "wait")));
                    let new: Vec<_> = health.warnings.iter().filter(|it| !warnings.contains(it)).cloned().collect();
                    warnings.extend(new);
                    if let HealthState::Quiet { until, cause } = &health.state {
                        quiet.push((*until, cause.clone()));
                    }
                }
            }
        }
        quiet.sort();
        let ready = poll.answers().count() - quiet.len();
        let Some(awaited) = quorum(self.members.len()).checked_sub(ready + 1) else {
            warnings.extend(quiet.iter().map(|(_, cause)| lacking(cause, "wait")));
            return Ok(Health { state: HealthState::Ready, warnings });
        };
        let (until, cause) = quiet.swap_remove(awaited);
        Ok(Health { state: HealthState::Quiet { until, cause }, warnings })
    }
}

/// One key, from the servers' copies. A claim with a minority of the votes is no holder.
fn merge<T>(key: &str, copies: &[&LockInfo], poll: &Poll<T>) -> Option<LockInfo> {
    let mut grants = BTreeMap::<_, Vec<&HolderInfo>>::new();
    for holder in copies.iter().flat_map(|lock| &lock.holders) {
        let sequence = holder.token.map(|token| token / TOKENS_PER_GRANT);
        grants.entry((sequence, holder.permit, holder.pid, &holder.host)).or_default().push(holder);
    }
    let holder = |copies: Vec<&HolderInfo>| {
        let lease_left = poll.agreed(copies.iter().map(|holder| holder.lease_left))?;
        let latest = copies.iter().max_by_key(|holder| holder.token)?;
        Some(HolderInfo { lease_left, revoked: copies.iter().any(|holder| holder.revoked), ..(*latest).clone() })
    };
    let holders: Vec<_> = grants.into_values().filter_map(holder).collect();
    let claims = poll.agreed(copies.iter().map(|lock| lock.holders.len() + lock.waiters))?;
    Some(LockInfo { key: key.to_owned(), waiters: claims.saturating_sub(holders.len()), holders })
}
