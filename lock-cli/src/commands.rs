//! `list`, `show`, `release` and `doctor`.

use std::{io::Write, time::Duration};

use futures_util::StreamExt;
use lock_runtime::{HealthState, LockInfo, LockManager};

use crate::{
    args::Args,
    exit::{self, Failure, Outcome},
    json,
    text::{self, Table, say},
};

/// How many locks `list` holds in memory, to sort and align them.
const SCREENFUL: usize = 1000;

/// Longer than a service's `request_timeout`: the connection is new, and the store may be in trouble.
const PATIENCE: Duration = Duration::from_secs(10);

/// A store, and where to print what it says.
pub struct Console<'a> {
    locks: LockManager,
    json: bool,
    out: &'a mut dyn Write,
}

impl<'a> Console<'a> {
    pub fn new(args: &Args, out: &'a mut dyn Write) -> Result<Self, Failure> {
        let url = args.url()?;
        let builder = LockManager::builder(url);
        let builder = if url.contains("request_timeout=") { builder } else { builder.request_timeout(PATIENCE) };
        Ok(Self { locks: builder.connect_lazy()?, json: args.json, out })
    }

    pub async fn list(self, prefix: &str) -> Outcome {
        let (mut table, mut empty) = (Table::default(), true);
        let mut chunks = self.locks.list(prefix).chunks(SCREENFUL);
        while let Some(chunk) = chunks.next().await {
            let mut locks = chunk.into_iter().collect::<Result<Vec<_>, _>>()?;
            locks.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            if self.json {
                locks.iter().try_for_each(|lock| json::write(self.out, &json::lock(lock)))?;
            } else {
                table.write(self.out, &locks)?;
            }
            self.out.flush()?;
            empty = false;
        }
        if empty && !self.json {
            say(match prefix {
                "" => "no locks; if your services set a prefix, add it to the URL, as in ?prefix=shop:".to_owned(),
                _ => format!("no key starts with {prefix:?}, which is plain text and leaves out the store's prefix"),
            });
        }
        Ok(exit::OK)
    }

    pub async fn show(self, key: &str) -> Outcome {
        let found = self.locks.inspect(key).await?;
        if found.is_none() && !self.json {
            say(format!("nobody holds {key:?}; write a key as `lockctl list` does, without the store's prefix"));
            return Ok(exit::NOT_HELD);
        }
        let lock = found.unwrap_or_else(|| LockInfo { key: key.to_owned(), holders: Vec::new(), waiters: 0 });
        if self.json { json::write(self.out, &json::lock(&lock)) } else { text::lock(self.out, &lock) }?;
        Ok(if lock.holders.is_empty() { exit::NOT_HELD } else { exit::OK })
    }

    pub async fn release(self, key: &str, token: Option<i64>) -> Outcome {
        let revoked = match token {
            Some(token) => self.locks.force_release_token(key, token).await?,
            None => self.locks.force_release(key).await?,
        };
        if self.json {
            json::write(self.out, &json::release(key, revoked))?;
        } else {
            // This only adds detail to the message, so its failure must not hide what was done.
            let holders = self.locks.inspect(key).await.map(|lock| lock.map_or(Vec::new(), |lock| lock.holders));
            text::release(self.out, key, revoked, holders.as_deref().ok())?;
        }
        Ok(if revoked == 0 { exit::NOT_HELD } else { exit::OK })
    }

    pub async fn doctor(self) -> Outcome {
        let health = self.locks.health().await;
        if self.json { json::write(self.out, &json::health(&health)) } else { text::health(self.out, &health) }?;
        Ok(match &health.state {
            HealthState::Ready => exit::OK,
            HealthState::Quiet { .. } => exit::UNAVAILABLE,
            HealthState::Down { cause } => exit::of_store(cause),
        })
    }
}
