//! The table's rules one by one, on a virtual clock, with each answer of the store written out.

mod hand_over;
mod loss;
mod requests;
mod waiting;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
    time::Duration,
};

use lock_core::{FOREVER, LockError, LossReason, Mode, OnLost, StoreError, lease::Moment};
use uuid::Uuid;

use super::{Entering, Id, KEEPER, LaneId, Remote, Slot, Slots, Step, Table};
use crate::{
    call::{Call, Terms},
    store::{Action, Answer, Grant, Notice, Origin, Request},
    telemetry::Site,
};

/// It is renewed after 1,000 ms, stale after 1,500, lost after 2,400, and its body stops after 2,700.
const LEASE: Duration = ms(3000);
const TIMEOUT: Duration = ms(1000);
const ONCE: Duration = Duration::ZERO;
const QUEUED: Answer = Answer::Queued { retry_after: None };

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) fn plain() -> Terms {
    Terms {
        mode: Mode::Write,
        lease: LEASE.into(),
        min_hold: Duration::ZERO.into(),
        max_hold: Duration::MAX.into(),
        fair: false,
        on_lost: OnLost::Cancel,
        guard: false,
        manager: 0,
        origin: Origin::Function("f"),
        site: Site::unlabelled(),
    }
}

/// Set by a wake-up.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Caller {
    entering: Entering,
    /// Filled on entry.
    slots: Slots,
    woken: Arc<Flag>,
}

impl Caller {
    fn loss(&self) -> Option<LossReason> {
        if let Some(LockError::Lost { reason, .. }) = self.entering.call.error() { Some(*reason) } else { None }
    }
}

/// A request, and when it was sent.
type Sent = (Request, Moment);

struct Rig {
    table: Table,
    /// The callers' lane.
    lane: LaneId,
    sequence: i64,
}

impl Rig {
    fn new() -> Self {
        Self::on(Some(Remote { client: Uuid::nil(), request_timeout: TIMEOUT, claims_lapse: true }))
    }

    fn on(remote: Option<Remote>) -> Self {
        let mut table = Table::new(remote, 0);
        table.now = Moment::START + ms(1);
        Self { lane: table.open_lane(), table, sequence: 0 }
    }

    fn step<R>(&mut self, lane: LaneId, step: impl FnOnce(&mut Table) -> R) -> R {
        self.table.lane = lane;
        let result = step(&mut self.table);
        self.table.take_effects().into_iter().for_each(crate::engine::carry_out);
        result
    }

    fn pass(&mut self, span: Duration) {
        self.table.now = self.table.now + span;
        self.step(KEEPER, Table::tick);
    }

    fn caller(&self, slots: Slots, terms: Terms, wait: Duration) -> Caller {
        let entering = Entering::new(Arc::new(Call::new(terms)), slots, self.table.now, self.table.now + wait);
        Caller { entering, slots: Slots::new(), woken: Arc::default() }
    }

    /// A call that has been polled once, and waits.
    fn waiter(&mut self, keys: &[&str], terms: Terms, wait: Duration) -> Caller {
        let mut caller = self.caller(keys.iter().map(|key| Slot::new((*key).into())).collect(), terms, wait);
        assert!(self.waits(&mut caller));
        caller
    }

    /// A call that has entered on a grant of its own for the key `k`.
    fn holder(&mut self, terms: Terms) -> Caller {
        let mut caller = self.waiter(&["k"], terms, FOREVER);
        self.grant_all();
        assert!(self.enters(&mut caller));
        caller
    }

    /// A call under `outer`, which has not been polled.
    fn nested(&self, outer: &Caller) -> Caller {
        let slots = outer.slots.iter().map(|slot| Slot { under: slot.ticket, ..Slot::new(slot.key.clone()) });
        self.caller(slots.collect(), plain(), FOREVER)
    }

    fn poll(&mut self, caller: &mut Caller) -> Step {
        caller.woken.take();
        let waker = Waker::from(caller.woken.clone());
        let step = self.step(self.lane, |table| table.enter(&mut caller.entering, &waker));
        if matches!(step, Step::Entered) {
            caller.slots = caller.entering.finish();
        }
        step
    }

    fn enters(&mut self, caller: &mut Caller) -> bool {
        matches!(self.poll(caller), Step::Entered)
    }

    fn waits(&mut self, caller: &mut Caller) -> bool {
        matches!(self.poll(caller), Step::Pending(_))
    }

    fn is_busy(&mut self, caller: &mut Caller) -> bool {
        matches!(self.poll(caller), Step::Busy { .. })
    }

    /// The message of a call that must fail now.
    fn failure(&mut self, caller: &mut Caller) -> String {
        let Step::Failed(error) = self.poll(caller) else { panic!("the call did not fail") };
        error.to_string()
    }

    /// Returns the claim that is being released.
    fn leave(&mut self, caller: &Caller) -> Option<Id> {
        self.step(self.lane, |table| table.leave(caller.slots[0].ticket))
    }

    fn cancel(&mut self, mut caller: Caller) {
        self.step(KEEPER, |table| table.withdraw(&mut caller.entering, 0));
    }

    fn sent_by(&mut self, lane: LaneId) -> Vec<Sent> {
        let batch = self.step(lane, |table| table.take_batch(usize::MAX));
        batch.into_iter().map(|request| (request, self.table.now)).collect()
    }

    /// What both lanes have to send.
    fn sent(&mut self) -> Vec<Sent> {
        [self.sent_by(KEEPER), self.sent_by(self.lane)].concat()
    }

    /// The only request that there is to send.
    #[track_caller]
    fn request(&mut self) -> Sent {
        let [sent] = self.sent().try_into().expect("there is not just one request");
        sent
    }

    /// Lets time pass until there is a request, and returns it with the milliseconds that it took.
    fn next_request(&mut self) -> (Sent, u64) {
        for waited in 0..10_000 {
            if let Some(sent) = self.sent().pop() {
                return (sent, waited);
            }
            self.pass(ms(1));
        }
        panic!("nothing was sent");
    }

    fn answer(&mut self, (request, sent): &Sent, answer: Answer) {
        self.step(KEEPER, |table| table.answer(request, *sent, answer));
    }

    fn fail(&mut self, (request, sent): &Sent, never_left: bool) {
        let error = StoreError::unavailable("it is down");
        self.step(KEEPER, |table| table.no_answer(request, *sent, &error, never_left));
    }

    /// Says yes.
    fn grant(&mut self, sent: &Sent) {
        self.sequence += 1;
        let valid_for = Some(sent.0.lease);
        let answer = match sent.0.action {
            Action::Acquire { .. } => Answer::Granted(Grant::new(self.sequence, None, valid_for)),
            Action::Renew { .. } => Answer::Renewed { valid_for },
            Action::Release { .. } => Answer::Released,
        };
        self.answer(sent, answer);
    }

    /// Says yes to all that there is to send, and returns what that was, as in `"release a, acquire b"`.
    fn grant_all(&mut self) -> String {
        let sent = self.sent();
        sent.iter().for_each(|sent| self.grant(sent));
        let describe = |(request, _): &Sent| match request.action {
            Action::Acquire { .. } => format!("acquire {}", request.key),
            Action::Renew { .. } => format!("renew {}", request.key),
            Action::Release { .. } => format!("release {}", request.key),
        };
        sent.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    fn push(&mut self, notice: &Notice) {
        self.step(KEEPER, |table| table.notice(notice));
    }
}
