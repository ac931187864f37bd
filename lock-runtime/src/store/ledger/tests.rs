use lock_core::{
    Mode::{self, Permits, Read, Write},
    StoreErrorKind,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::store::{Action, Answer, Grant, Origin};

const LEASE: Duration = Duration::from_secs(10);
const ACQUIRE: Action = Action::Acquire { attempt: 1 };
const RENEW: Action = renew(0);
const RELEASE: Action = Action::Release { in_doubt: false, repeat: false };
const CLIENT: Uuid = Uuid::from_bytes([7; 16]);

const fn renew(token: i64) -> Action {
    Action::Renew { token, permit: None, held_for: Duration::ZERO }
}

/// One key on a virtual clock. Every request goes through the stored form.
#[derive(Default)]
struct Key {
    ledger: Ledger,
    now: Micros,
    sequence: i64,
    keep: Duration,
    without_leases: bool,
    polling: Option<u32>,
}

impl Key {
    fn send(&mut self, serial: u64, mode: Mode, action: Action) -> Answer {
        self.send_all(&[(serial, mode, action)]).remove(0)
    }

    fn send_all(&mut self, batch: &[(u64, Mode, Action)]) -> Vec<Answer> {
        let request = |&(serial, mode, action): &(u64, Mode, Action)| {
            let (claim, origin) = (ClaimId { client: CLIENT, serial }, Origin::Function("f"));
            Request { action, key: "k".into(), claim, mode, lease: LEASE, keep: self.keep, fair: false, origin }
        };
        let requests: Vec<_> = batch.iter().map(request).collect();
        let client = Client { id: CLIENT, host: "h".into(), pid: 9 };
        let context = Context { client: &client, now: self.now, leases: !self.without_leases, head_only: false };
        let answers = self.ledger.apply_all(requests.iter(), context, self.polling, || {
            self.sequence += 1;
            Ok(self.sequence)
        });
        self.ledger = Ledger::decode(&self.ledger.encode()).unwrap();
        answers.into_vec()
    }

    fn acquire(&mut self, serial: u64, mode: Mode) -> Option<Grant> {
        match self.send(serial, mode, ACQUIRE) {
            Answer::Granted(grant) => Some(grant),
            Answer::Queued { .. } => None,
            other => panic!("{other:?}"),
        }
    }

    fn pass(&mut self, span: Duration) {
        self.now = after(self.now, span);
        self.ledger.expire(self.now);
    }

    fn next(&self) -> Vec<u64> {
        self.ledger.next().map(|claim| claim.serial).collect()
    }
}

#[test]
fn nobody_passes_a_waiting_writer() {
    let mut key = Key::default();
    assert!(key.acquire(1, Read).is_some() && key.acquire(2, Write).is_none());
    assert!(key.acquire(3, Read).is_none() && key.acquire(4, Read).is_none());
    key.send(1, Read, RELEASE);
    assert_eq!(key.next(), [2]);
    assert!(key.acquire(3, Read).is_none() && key.acquire(2, Write).is_some());
    key.send(2, Write, RELEASE);
    assert_eq!(key.next(), [3, 4]);
}

#[test]
fn repeated_acquire_extends_the_same_grant() {
    let mut key = Key::default();
    let grant = key.acquire(1, Write);
    key.pass(LEASE / 2);
    assert_eq!(key.acquire(1, Write), grant);
    key.pass(LEASE - Duration::from_millis(5));
    assert!(matches!(key.send(2, Write, ACQUIRE), Answer::Queued { retry_after: Some(wait) } if wait.as_millis() == 5));
    key.pass(Duration::from_millis(5));
    assert!(matches!(key.send(1, Write, RENEW), Answer::Gone));
    assert!(key.acquire(2, Write).unwrap().tokens.start >= grant.unwrap().tokens.end);
}

#[test]
fn silent_waiters_lose_their_places_together() {
    let mut key = Key::default();
    (1..=21).for_each(|serial| _ = key.acquire(serial, Write));
    key.send(1, Write, RELEASE);
    key.pass(PLACE);
    assert!(key.acquire(21, Write).is_none());
    key.pass(PLACE_SLACK);
    assert_eq!(key.next(), [21]);
}

#[test]
fn polls_slow_down_behind_a_long_holder_and_speed_up_once_the_line_moves() {
    let mut key = Key { polling: Some(1), ..Key::default() };
    let pause = |key: &mut Key| match key.send(3, Write, ACQUIRE) {
        Answer::Queued { retry_after: Some(pause) } => pause.as_millis(),
        other => panic!("{other:?}"),
    };
    (1..=3).for_each(|serial| _ = key.acquire(serial, Write));
    key.pass(PLACE);
    key.acquire(2, Write);
    assert!((25..=50).contains(&pause(&mut key)));
    key.send(1, Write, RELEASE);
    assert!(key.acquire(2, Write).is_some());
    assert_eq!(pause(&mut key), 0);
}

#[test]
fn permits_reuse_the_lowest_index_and_refuse_another_count() {
    let mut key = Key::default();
    let permits: Vec<_> =
        (1..=4).map(|serial| key.acquire(serial, Permits(3)).and_then(|grant| grant.permit)).collect();
    assert_eq!(permits, [Some(0), Some(1), Some(2), None]);
    key.send(2, Permits(3), RELEASE);
    assert!(key.acquire(5, Permits(3)).is_none());
    assert_eq!(key.acquire(4, Permits(3)).unwrap().permit, Some(1));
    assert!(matches!(key.send(6, Permits(4), ACQUIRE), Answer::Failed(e) if e.kind() == StoreErrorKind::Conflict));
}

#[test]
fn release_in_doubt_refuses_the_late_acquire_then_leaves_nothing() {
    let mut key = Key::default();
    key.send(1, Write, Action::Release { in_doubt: true, repeat: false });
    assert!(matches!(key.send(1, Write, ACQUIRE), Answer::Gone));
    assert_eq!((key.ledger.info("k", key.now), key.ledger.ends_at()), (None, Some(after(0, REFUSAL))));
    key.pass(REFUSAL);
    assert!(key.ledger.encode().is_empty());
}

#[test]
fn keep_outlasts_release_and_death_but_not_a_revoke() {
    let mut key = Key { keep: 3 * LEASE, without_leases: true, ..Key::default() };
    assert!(key.acquire(1, Read).is_some() && key.acquire(2, Read).is_some());
    key.send(1, Read, RELEASE);
    assert_eq!(key.ledger.ends_at(), None);
    key.ledger.bury(CLIENT, key.now);
    key.pass(2 * LEASE);
    assert!(key.acquire(3, Write).is_none());
    assert_eq!(key.ledger.revoke(Some(64)).len(), 1);
    assert_eq!(key.ledger.info("k", key.now).unwrap().holders.len(), 1);
    key.pass(LEASE);
    assert!(key.acquire(3, Write).is_some());
}

#[test]
fn revoked_holder_stays_in_the_way_until_it_lets_go() {
    let mut key = Key { keep: LEASE, ..Key::default() };
    let tokens = key.acquire(1, Write).unwrap().tokens;
    assert_eq!(key.ledger.revoke(Some(tokens.start)).len(), 1);
    assert!(matches!(key.send(1, Write, RENEW), Answer::Revoked));
    assert!(key.acquire(2, Write).is_none());
    key.send(1, Write, RELEASE);
    assert!(key.acquire(2, Write).is_some());
}

#[test]
fn revocation_by_token_never_hits_a_later_holder() {
    let mut key = Key::default();
    let first = key.acquire(1, Write).unwrap().tokens.start;
    assert!(key.ledger.revoke(Some(first + 1)).is_empty());
    assert_eq!(key.ledger.revoke(Some(first)).len(), 1);
    assert!([ACQUIRE, renew(first)].iter().all(|action| matches!(key.send(1, Write, *action), Answer::Revoked)));

    key.pass(LEASE / 2);
    assert!(matches!(key.send(1, Write, renew(first + 1)), Answer::Renewed { .. }));
    assert!(key.ledger.revoke(Some(first)).is_empty());
    let holder = key.ledger.info("k", key.now).unwrap().holders.remove(0);
    assert_eq!((holder.token, holder.revoked, holder.lease_left), (Some(first + 1), false, Some(LEASE)));
}

#[test]
fn revocation_without_a_token_is_never_lifted() {
    for revocations in [[None, None], [None, Some(64)], [Some(64), None]] {
        let mut key = Key::default();
        key.acquire(1, Write);
        assert_eq!(revocations.map(|token| key.ledger.revoke(token).len()), [1, 1]);
        assert!(matches!(key.send(1, Write, renew(65)), Answer::Revoked), "{revocations:?}");
    }
}

#[test]
fn stored_form_is_fixed() {
    let mut key = Key::default();
    key.acquire(1, Permits(1));
    key.acquire(2, Read);
    let holder = [&[1][..], &[7; 16], &[1, 2, 1, 1, 0, 2, 0, 0, 1, 128, 173, 226, 4, 0, 0, 0, 0]].concat();
    let place = [&[1][..], &[7; 16], &[2, 1, 0, 176, 152, 70]].concat();
    assert_eq!(key.ledger.encode(), [&[1][..], &holder, &place, &[0], &[1, 1, b'h', 9, 1, b'f']].concat());
    assert_eq!(key.ledger.head(), [&[1][..], &holder].concat());
    let revoked = [Some(64), None].map(|token| {
        key.ledger.revoke(token);
        key.ledger.encode()[holder.len() - 1]
    });
    assert_eq!(revoked, [2, 1]);
    assert!(Ledger::decode(&[2, 0]).unwrap_err().to_string().contains("format 2"));
    assert!(Ledger::decode(&[1, 1]).is_err());
}

#[test]
fn random_requests_never_overlap_and_next_is_who_gets_in() {
    let mut random = StdRng::seed_from_u64(1);
    let mut key = Key::default();
    let mode = |serial: u64| [Write, Read, Read, Permits(2), Permits(2), Permits(2)][serial as usize % 6];
    // What each claim was promised: its permit, and until when.
    let mut promised = std::collections::BTreeMap::new();
    for _ in 0..20_000 {
        key.pass(Duration::from_millis(random.random_range(0..200)));
        promised.retain(|_, (_, until)| *until > key.now);
        let serial = random.random_range(0..12);
        if random.random_bool(0.4) {
            key.send(serial, mode(serial), RELEASE);
            promised.remove(&serial);
            continue;
        }
        let waits = key.ledger.line.iter().any(|place| place.claim.serial == serial);
        let is_next = key.next().contains(&serial);
        let grant = key.acquire(serial, mode(serial));
        assert!(!waits || is_next == grant.is_some());
        if let Some(grant) = grant {
            promised.remove(&serial);
            assert!(promised.keys().map(|other| mode(*other)).collect::<Occupancy>().admits(mode(serial)));
            assert!(grant.permit.is_none() || promised.values().all(|(permit, _)| *permit != grant.permit));
            promised.insert(serial, (grant.permit, after(key.now, LEASE)));
        }
    }
    assert!(key.sequence > 200, "only {} grants were checked", key.sequence);
}

#[test]
fn batch_does_what_its_requests_do_one_by_one() {
    let mut random = StdRng::seed_from_u64(1);
    let doubt = Action::Release { in_doubt: true, repeat: false };
    let mixes =
        [&[Write, Read, Read, Permits(2)][..], &[Permits(3), Permits(3), Permits(3), Permits(4)], &[Permits(9)]];
    for modes in mixes {
        let (mut together, mut apart) = (Key::default(), Key::default());
        for _ in 0..1000 {
            let span = Duration::from_millis(random.random_range(0..900));
            let keep = if random.random_bool(0.1) { PLACE } else { Duration::ZERO };
            for key in [&mut together, &mut apart] {
                key.pass(span);
                key.keep = keep;
            }
            let request = |_| {
                let serial = random.random_range(0..16);
                let action = match random.random_range(0..100) {
                    0 => doubt,
                    1..10 => RENEW,
                    10..50 => RELEASE,
                    _ => ACQUIRE,
                };
                (serial, modes[serial as usize % modes.len()], action)
            };
            let batch: Vec<_> = (0..20).map(request).collect();
            for (answer, &(serial, mode, action)) in together.send_all(&batch).into_iter().zip(&batch) {
                match (answer, apart.send(serial, mode, action)) {
                    (Answer::Queued { .. }, Answer::Queued { .. }) => {}
                    (answer, alone) => assert_eq!(format!("{answer:?}"), format!("{alone:?}")),
                }
            }
            assert_eq!(together.ledger, apart.ledger);
        }
        assert!(apart.sequence > 200, "only {} grants were compared", apart.sequence);
    }
}

#[test]
fn released_grant_that_is_kept_is_not_revived_by_a_late_request() {
    let mut key = Key { keep: LEASE, ..Key::default() };
    key.acquire(1, Write);
    assert!(key.ledger.has_min_hold());
    key.send(1, Write, RELEASE);
    assert!([ACQUIRE, RENEW].iter().all(|late| matches!(key.send(1, Write, *late), Answer::Gone)));
}

#[test]
fn each_refusal_lasts_its_time_whatever_other_claims_and_clients_do() {
    let mut key = Key::default();
    (1..=2).for_each(|serial| _ = key.send(serial, Write, Action::Release { in_doubt: true, repeat: false }));
    assert!(key.acquire(3, Write).is_some() && key.acquire(4, Write).is_none() && !key.ledger.has_min_hold());
    key.ledger.bury(Uuid::nil(), key.now);
    assert_eq!((key.ledger.clients(), key.ledger.line.len()), (vec![CLIENT], 1));
    key.pass(REFUSAL - Duration::from_millis(1));
    assert!((1..=2).all(|serial| matches!(key.send(serial, Write, ACQUIRE), Answer::Gone)));
}

#[test]
fn renewal_moves_the_token_only_forward_and_within_its_grant() {
    let mut key = Key::default();
    key.acquire(1, Write);
    let shown = [70, 66, 128].map(|token| {
        key.send(1, Write, renew(token));
        key.ledger.info("k", key.now).unwrap().holders[0].token
    });
    assert_eq!(shown, [Some(70); 3]);
}

#[test]
fn quick_poll_leaves_the_record_as_it_is() {
    let mut key = Key::default();
    (1..=2).for_each(|serial| _ = key.acquire(serial, Write));
    let before = key.ledger.clone();
    key.pass(PLACE_SLACK);
    key.acquire(2, Write);
    assert_eq!(key.ledger, before);
}

#[test]
fn holders_keep_their_own_callers_and_share_equal_ones() {
    let mut ledger = Ledger::default();
    for (serial, pid) in (0..).zip([1, 2, 1]) {
        let (claim, origin) = (ClaimId { client: CLIENT, serial }, Origin::Function("f"));
        let (keep, mode) = (Duration::ZERO, Read);
        let request =
            Request { action: ACQUIRE, key: "k".into(), claim, mode, lease: LEASE, keep, fair: false, origin };
        let client = Client { id: CLIENT, host: "h".into(), pid };
        ledger.apply(&request, Context { client: &client, now: 0, leases: true, head_only: false }, || Ok(1));
    }
    let pids: Vec<_> = ledger.info("k", 0).unwrap().holders.iter().flat_map(|holder| holder.pid).collect();
    assert_eq!((pids, ledger.callers.len()), (vec![1, 2, 1], 2));
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
#[test]
fn stake_is_the_end_of_a_clients_own_live_claims() {
    let mut key = Key { keep: 3 * LEASE, ..Key::default() };
    (1..=2).for_each(|serial| _ = key.acquire(serial, Write));
    assert_eq!([CLIENT, Uuid::nil()].map(|client| key.ledger.stake(client)), [Some(after(0, 3 * LEASE)), None]);
    key.send(1, Write, RELEASE);
    assert_eq!(key.ledger.stake(CLIENT), Some(after(0, PLACE + PLACE_SLACK)));
}

#[test]
fn change_wakes_only_those_that_it_lets_in() {
    let mut key = Key::default();
    (1..=4).for_each(|serial| _ = key.acquire(serial, Permits(2)));
    key.send(1, Permits(2), RELEASE);
    let before: Vec<_> = key.ledger.next().collect();
    key.send(2, Permits(2), RELEASE);
    assert_eq!(key.ledger.newly_next(before).map(|claim| claim.serial).collect::<Vec<_>>(), [4]);
}

#[test]
fn renewal_that_stores_only_the_holders_names_a_caller_that_is_on_record() {
    let mut key = Key::default();
    key.send(1, Write, ACQUIRE);
    let (claim, origin, keep) = (ClaimId { client: CLIENT, serial: 1 }, Origin::Function("heir"), Duration::ZERO);
    let request =
        Request { action: RENEW, key: "k".into(), claim, mode: Write, lease: LEASE, keep, fair: false, origin };
    let (tail, client) = (key.ledger.encode().split_off(key.ledger.head().len()), Client::new());
    key.ledger.apply(&request, Context { client: &client, now: 1, leases: true, head_only: true }, || Ok(2));
    let spliced = Ledger::decode(&[key.ledger.head(), tail].concat()).unwrap();
    assert_eq!(spliced.info("k", 1).unwrap().holders[0].function.as_deref(), Some("f"));
}
