//! The table with its clock, its store and the lanes that lead there.

use std::{
    collections::HashMap,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant, SystemTime},
};

use lock_core::{StoreError, lease::Moment};
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};

use crate::{
    keeper::Keeper,
    lane::{Lane, LaneTask},
    store::{Client, Profile, Store, TOKENS_PER_GRANT},
    table::{Effects, Event, KEEPER, LaneId, Remote, Table},
    telemetry,
};

pub(crate) struct Engine {
    state: Mutex<State>,
    /// Where [`Moment`]s count from. The real clock goes on while the machine is suspended, as a lease does.
    start: boot_time::Instant,
    /// The same on tokio's clock.
    test_start: Instant,
    pub client: Client,
    /// `None` for `memory()`, where the table is the store.
    pub backend: Option<Backend>,
}

pub(crate) struct Backend {
    pub store: Arc<dyn Store>,
    pub profile: Profile,
    pub request_timeout: Duration,
    pub keeper: Keeper,
}

struct State {
    table: Table,
    /// The callers' runtimes that have a lane. `None` once the keeper has stopped.
    lanes: Option<Vec<(runtime::Id, Arc<Lane>)>>,
}

/// Who sends the requests that a step causes.
#[derive(Clone, Copy)]
pub(crate) enum Via {
    /// The runtime that polls the caller, if the store allows it. The caller must go on to await.
    Caller,
    Keeper,
}

impl Engine {
    fn new(client: Client, backend: Option<Backend>) -> Arc<Self> {
        let remote = backend.as_ref().map(|backend| Remote {
            client: client.id,
            request_timeout: backend.request_timeout,
            claims_lapse: backend.profile.claims_lapse,
        });
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let table = Table::new(remote, i64::try_from(micros).unwrap_or(0).saturating_mul(TOKENS_PER_GRANT));
        // A paused test clock may stand a little before now.
        let now = Instant::now();
        let test_start = now.checked_sub(Duration::from_secs(3600)).unwrap_or(now);
        let state = Mutex::new(State { table, lanes: Some(Vec::new()) });
        Arc::new(Self { state, start: boot_time::Instant::now(), test_start, client, backend })
    }

    pub fn memory() -> Arc<Self> {
        Self::new(Client::new(), None)
    }

    /// The one engine of this name in the process.
    pub fn shared_memory(name: String) -> Arc<Self> {
        static SHARED: Lazy<Mutex<HashMap<String, Arc<Engine>>>> = Lazy::new(Mutex::default);
        let mut shared = SHARED.lock();
        shared.retain(|_, engine| Arc::strong_count(engine) > 1 || !engine.state.lock().table.is_idle());
        shared.entry(name).or_insert_with(Self::memory).clone()
    }

    /// An engine on a store, with its keeper running.
    pub fn start(store: Arc<dyn Store>, client: Client, request_timeout: Duration) -> Result<Arc<Self>, StoreError> {
        let (keeper, launch) = Keeper::spawn()?;
        let engine = Self::new(client, Some(Backend { profile: store.profile(), store, request_timeout, keeper }));
        launch(engine.clone());
        Ok(engine)
    }

    /// Whether the two hold the same locks.
    pub fn is_same_store(&self, other: &Self) -> bool {
        let mut stores = self.backend.iter().zip(&other.backend);
        std::ptr::eq(self, other) || stores.any(|(one, other)| one.profile.identity == other.profile.identity)
    }

    /// The real clock, or the caller's tokio clock for `memory()`.
    pub fn now(&self) -> Moment {
        match self.backend {
            Some(_) => Moment::START + self.start.elapsed(),
            None => Moment::START + tokio::time::Instant::now().into_std().saturating_duration_since(self.test_start),
        }
    }

    /// A time to sleep until on the way to `moment`: a day ahead at most.
    pub fn instant(&self, moment: Moment) -> tokio::time::Instant {
        let left = moment - self.now();
        tokio::time::Instant::now() + left.min(Duration::from_secs(86_400))
    }

    /// Takes one step of the table now.
    pub fn step<R>(self: &Arc<Self>, via: Via, step: impl FnOnce(&mut Table) -> R) -> R {
        self.step_at(self.now(), via, step)
    }

    /// Takes one step of the table, with a reading of the clock that the caller has just made.
    pub fn step_at<R>(self: &Arc<Self>, now: Moment, via: Via, step: impl FnOnce(&mut Table) -> R) -> R {
        let own_lane =
            matches!(via, Via::Caller) && self.backend.as_ref().is_some_and(|b| b.profile.on_callers_runtime);
        let runtime = own_lane.then(Handle::try_current).and_then(Result::ok);
        let (mut opened, mut turn) = (None, None);
        let result = self.locked(now, |State { table, lanes }| {
            let Some((runtime, lanes)) = runtime.as_ref().zip(lanes.as_mut()) else { return step(table) };
            let index = lanes.iter().position(|(id, _)| *id == runtime.id());
            if index.is_none() && self.backend.as_ref().is_some_and(|b| lanes.len() >= b.profile.max_runtimes) {
                return step(table);
            }
            let index = index.unwrap_or_else(|| {
                lanes.push((runtime.id(), opened.insert(Lane::new(table.open_lane())).clone()));
                lanes.len() - 1
            });
            let lane = &lanes[index].1;
            table.lane = lane.id;
            let result = step(table);
            turn = table.take_lone_turn().map(|task| (lane.clone(), task));
            result
        });
        if let Some((runtime, lane)) = runtime.zip(opened) {
            runtime.spawn(LaneTask { engine: self.clone(), lane });
        }
        if let Some((lane, task)) = turn {
            lane.stand_in(self, task);
        }
        result
    }

    /// Takes a step for a lane, unless the keeper has stopped.
    pub fn lane_step<R>(&self, lane: LaneId, step: impl FnOnce(&mut Table) -> R) -> Option<R> {
        self.locked(self.now(), |State { table, lanes }| {
            table.lane = lanes.as_ref().map(|_| lane)?;
            Some(step(table))
        })
    }

    pub fn close_lane(&self, lane: LaneId) {
        self.locked(self.now(), |State { table, lanes }| {
            lanes.iter_mut().for_each(|lanes| lanes.retain(|(_, open)| open.id != lane));
            table.close_lane(lane);
        });
    }

    /// Ends the lanes if the table is idle, and tells whether it was.
    pub fn stop_if_idle(&self) -> bool {
        self.locked(self.now(), |State { table, lanes }| {
            let open = lanes.take_if(|_| table.is_idle());
            open.into_iter().flatten().for_each(|(_, lane)| table.close_lane(lane.id));
            lanes.is_none()
        })
    }

    fn locked<R>(&self, now: Moment, step: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        // Readings race for the lock, and the table's time must not go back. Paused clocks have no common order.
        state.table.now = if self.backend.is_some() { now.max(state.table.now) } else { now };
        state.table.lane = KEEPER;
        let result = step(&mut state);
        let effects = state.table.take_effects();
        drop(state);
        if let Some(effects) = effects {
            carry_out(effects);
        }
        result
    }
}

pub(crate) fn carry_out(effects: Effects) {
    effects.wakers.into_iter().for_each(Waker::wake);
    for event in effects.events {
        match event {
            Event::Lost(call) => {
                telemetry::lost(&call);
                call.wake_watchers();
            }
            Event::Stop(call) => call.wake_watchers(),
            Event::LongHold(call, key, held_for) => telemetry::long_hold(&call, &key, held_for),
        }
    }
}
