//! Times each option through each interface, on a number of calls that the driver names.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::TryStreamExt;
use lock_bench::{Case, Interface, Trial};
use lock_runtime::{LockError, LockManager, Mode, distributed_lock};
use tokio::{sync::Barrier, task::JoinSet};

use crate::{ours::connect, receive};

const MIN_HOLD: Duration = Duration::from_millis(200);
const MAX_HOLD: Duration = Duration::from_secs(600);
/// How many take turns in [`Case::FewPermits`].
const FEW: u32 = 7;

/// One call. Its body waits at `meeting` until all that are to hold the key together are inside.
struct Call {
    locks: LockManager,
    keys: Vec<String>,
    permits: u32,
    meeting: Option<Arc<Barrier>>,
}

macro_rules! annotated {
    ($call:ident: $($name:ident($($options:tt)*);)*) => {$(
        #[distributed_lock(manager = $call.locks, $($options)*)]
        async fn $name($call: &Call) -> Result<(), LockError> {
            $call.body().await;
            Ok(())
        }
    )*};
}

annotated! { call:
    plain(key = call.keys[0]);
    fair(key = call.keys[0], fair = true);
    read(key = call.keys[0], mode = "read");
    permit(key = call.keys[0], permits = call.permits);
    cart(key = "<call.keys[*]>");
    min_hold(key = call.keys[0], min_hold = MIN_HOLD);
    max_hold(key = call.keys[0], max_hold = MAX_HOLD);
}

impl Call {
    async fn body(&self) {
        if let Some(meeting) = &self.meeting {
            meeting.wait().await;
        }
    }

    async fn make(self, case: Case, interface: Interface) -> Result<(), LockError> {
        if interface == Interface::Attribute {
            return match case {
                Case::Distinct | Case::Hot | Case::List => plain(&self).await,
                Case::Fair => fair(&self).await,
                Case::Readers => read(&self).await,
                Case::Permits | Case::FewPermits => permit(&self).await,
                Case::Cart => cart(&self).await,
                Case::MinHold => min_hold(&self).await,
                Case::MaxHold => max_hold(&self).await,
            };
        }
        let lock = self.locks.lock_all(&self.keys);
        let lock = match case {
            Case::Distinct | Case::Hot | Case::Cart | Case::List => lock,
            Case::Fair => lock.fair(true),
            Case::Readers => lock.mode(Mode::Read),
            Case::Permits | Case::FewPermits => lock.permits(self.permits),
            Case::MinHold => lock.min_hold(MIN_HOLD),
            Case::MaxHold => lock.max_hold(MAX_HOLD),
        };
        if interface == Interface::Run {
            return lock.run(self.body()).await;
        }
        let guard = lock.acquire().await?;
        self.body().await;
        guard.release().await;
        Ok(())
    }
}

/// Answers each trial with the time that it took, or with nothing if the store lacks the option.
pub async fn serve() -> Result<()> {
    let Some(mut trial) = receive::<Trial>()? else { return Ok(()) };
    let managers = [connect(&trial.url).await?, connect(&trial.url).await?];
    for round in 0.. {
        let time = match time(&managers, &trial, round).await {
            Err(LockError::Unsupported { .. }) => None,
            time => Some(time?),
        };
        println!("{}", serde_json::to_string(&time)?);
        let Some(next) = receive()? else { break };
        trial = next;
    }
    Ok(())
}

async fn time(managers: &[LockManager; 2], trial: &Trial, round: u32) -> Result<Duration, LockError> {
    let &Trial { case, interface, size, .. } = trial;
    let key = |number: u32| format!("{round}:{number}");
    if case == Case::List {
        let guard = managers[0].lock_all((0..size).map(key)).acquire().await?;
        let start = Instant::now();
        let listed: Vec<_> = managers[1].list(&format!("{round}:")).try_collect().await?;
        let time = start.elapsed();
        assert_eq!(listed.len(), size as usize);
        guard.release().await;
        return Ok(time);
    }
    let meeting = matches!(case, Case::Readers | Case::Permits).then(|| Arc::new(Barrier::new(size as usize)));
    let call = |number: u32| {
        let keys = match case {
            Case::Cart => (0..size).map(key).collect(),
            Case::Distinct | Case::MinHold | Case::MaxHold => vec![key(number)],
            _ => vec![key(0)],
        };
        let permits = if case == Case::Permits { size } else { FEW };
        Call { locks: managers[number as usize % 2].clone(), keys, permits, meeting: meeting.clone() }
    };
    let start = Instant::now();
    let mut calls: JoinSet<_> =
        (0..if case == Case::Cart { 1 } else { size }).map(|number| call(number).make(case, interface)).collect();
    while let Some(outcome) = calls.join_next().await {
        outcome.expect("a call panicked")?;
    }
    Ok(start.elapsed())
}
