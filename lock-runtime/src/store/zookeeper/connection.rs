//! Reading and watching lines.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    future::{ready, try_join_all},
    stream::{self, BoxStream},
};
use lock_core::StoreError;
use zookeeper_client::{AddWatchMode, Error, EventType, MultiReadResult, WatchedEvent};

use super::{MAX_REQUEST_BYTES, failure, layout::BUCKETS, session::Session, writes::Change};
use crate::store::{
    Warning,
    line::{Connection, Entry, Step, Write},
};

/// A page takes whole buckets until it has this many keys.
const KEYS_PER_PAGE: i32 = 256;

/// A line's node, for its children, or one entry of that line.
type Read<'a> = (&'a str, Option<&'a str>);

/// What has been read, by the path of the line.
#[derive(Default)]
struct Found<'a> {
    children: HashMap<&'a str, Vec<String>>,
    entries: HashMap<&'a str, Vec<Entry>>,
}

impl Session {
    async fn fetch<'a>(&self, reads: &[(&'a str, Option<&str>)], found: &mut Found<'a>) -> Result<(), Error> {
        let longest = reads.iter().map(|(line, name)| line.len() + name.map_or(0, str::len)).max().unwrap_or(0);
        let mut multis = Vec::new();
        for chunk in reads.chunks((MAX_REQUEST_BYTES / (longest + 16)).max(1)) {
            let mut multi = self.zookeeper.new_multi_reader();
            for (line, name) in chunk {
                match name {
                    Some(name) => multi.add_get_data(&format!("{line}/{name}"))?,
                    None => multi.add_get_children(line)?,
                }
            }
            multis.push(multi.commit());
        }
        for (&(line, name), result) in reads.iter().zip(try_join_all(multis).await?.into_iter().flatten()) {
            match result {
                MultiReadResult::Children { children } => drop(found.children.insert(line, children)),
                MultiReadResult::Data { data, stat } => {
                    let entry = Entry::new(name.unwrap_or(""), stat.czxid, stat.version.into(), stat.mtime, &data);
                    found.entries.entry(line).or_default().push(entry);
                }
                MultiReadResult::Error { err: Error::NoNode } => {}
                MultiReadResult::Error { err } => return Err(err),
                _ => return Err(Error::UnexpectedError("an unknown kind of result".into())),
            }
        }
        Ok(())
    }

    /// The entries that a line is expected to have are read together with its children, and others afterwards.
    async fn read(&self, steps: &[Step], changes: &[Change], start: Instant) -> Result<Vec<Vec<Entry>>, Error> {
        let mut reads: Vec<Read> = Vec::new();
        for (step, change) in steps.iter().zip(changes).filter(|(_, change)| !change.is_cleared) {
            let created = step.writes.iter().filter_map(|write| match write {
                Write::Create { name, .. } => Some(name),
                _ => None,
            });
            reads.push((&change.line, None));
            reads.extend(step.known.iter().chain(created).map(|name| (&*change.line, Some(&**name))));
        }
        let mut found = Found::default();
        self.fetch(&reads, &mut found).await?;

        let children = std::mem::take(&mut found.children);
        let asked: HashSet<_> = reads.into_iter().collect();
        let all = children.iter().flat_map(|(line, names)| names.iter().map(|name| (*line, Some(&**name))));
        self.fetch(&all.filter(|read| !asked.contains(read)).collect::<Vec<_>>(), &mut found).await?;

        let line = |change: &Change| {
            // An entry that came after the listing may have others ahead of it that were not read.
            let listed: HashSet<&str> = children.get(&*change.line).into_iter().flatten().map(|name| &**name).collect();
            let mut entries = found.entries.remove(&*change.line).unwrap_or_default();
            entries.retain(|entry| listed.contains(&*entry.name));
            entries
        };
        let mut lines: Vec<_> = changes.iter().map(line).collect();
        self.date(&mut lines, start).await?;

        // The client sends these unawaited. If one fails, the node is in use again or gone, or a sweep finds it.
        let empty = children.iter().filter(|(_, names)| names.is_empty());
        empty.for_each(|(line, _)| drop(self.zookeeper.delete(line, None)));
        Ok(lines)
    }

    /// The events at `path`, until the connection is lost.
    async fn events(&self, path: &str, mode: AddWatchMode) -> Result<BoxStream<'static, WatchedEvent>, StoreError> {
        let watcher = self.zookeeper.watch(path, mode).await.map_err(failure)?;
        let events = stream::unfold(watcher, |mut watcher| async {
            let event = watcher.changed().await;
            (event.event_type != EventType::Session).then_some((event, watcher))
        });
        Ok(events.boxed())
    }
}

#[async_trait]
impl Connection for Session {
    async fn exchange(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError> {
        let start = Instant::now();
        let mut changes: Vec<_> = steps.iter().map(|step| Change::new(self.layout.line(&step.key), step)).collect();
        self.write(&mut changes).await.map_err(failure)?;
        self.read(steps, &changes, start).await.map_err(failure)
    }

    async fn survey(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError> {
        self.probe().await?;
        self.exchange(steps).await
    }

    async fn keys(&self, prefix: &str, cursor: Option<String>) -> Result<(Vec<Arc<str>>, Option<String>), StoreError> {
        self.probe().await?;
        let first = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let stats: Vec<_> = (first..BUCKETS).map(|at| self.zookeeper.check_stat(&self.layout.bucket(at))).collect();
        let (mut buckets, mut total, mut cursor) = (Vec::new(), 0, None);
        for (at, stat) in (first..).zip(try_join_all(stats).await.map_err(failure)?) {
            let count = stat.map_or(0, |stat| stat.num_children);
            if total >= KEYS_PER_PAGE {
                cursor = Some(at.to_string());
                break;
            }
            total += count;
            buckets.extend((count > 0).then(|| self.layout.bucket(at)));
        }
        let mut found = Found::default();
        let reads: Vec<Read> = buckets.iter().map(|bucket| (&**bucket, None)).collect();
        self.fetch(&reads, &mut found).await.map_err(failure)?;
        let keys = found.children.values().flatten().filter_map(|name| self.layout.key(name));
        Ok((keys.filter(|key| key.starts_with(prefix)).map(Arc::from).collect(), cursor))
    }

    async fn removals(&self, key: &str) -> Result<BoxStream<'static, String>, StoreError> {
        let line = self.layout.line(key);
        let events = self.events(&line, AddWatchMode::PersistentRecursive).await?;
        let removed = move |event: WatchedEvent| {
            let name = event.path.strip_prefix(&line).and_then(|rest| rest.strip_prefix('/'));
            ready(name.filter(|_| event.event_type == EventType::NodeDeleted).map(str::to_owned))
        };
        Ok(events.filter_map(removed).boxed())
    }

    async fn ring(&self) -> Result<(), StoreError> {
        self.zookeeper.set_data(&self.layout.base(), &[], None).await.map(drop).map_err(failure)
    }

    async fn rings(&self) -> Result<BoxStream<'static, ()>, StoreError> {
        Ok(self.events(&self.layout.base(), AddWatchMode::Persistent).await?.map(drop).boxed())
    }

    async fn probe(&self) -> Result<(), StoreError> {
        self.touch().await.map_err(failure)
    }

    async fn check(&self) -> Result<Vec<Warning>, StoreError> {
        self.probe().await.map(|()| Vec::new())
    }
}
