//! Plans from several processes, against a server that takes their writes and reads in any order.

mod store;

use std::{
    collections::BTreeMap,
    future::poll_fn,
    ops::Range,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use lock_core::{Mode, Occupancy};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    Entry, WRITES_PER_TRANSACTION, Write,
    entry::describe,
    memory::Line,
    plan::{Ask, Round, plan},
};
use crate::store::{Action, Answer, ClaimId, Client, Grant, Origin, PLACE, Request};

const LEASE: Duration = Duration::from_millis(1500);

#[derive(Default)]
struct Server {
    transactions: i64,
    /// Each entry's order, version and bytes. Versions count from zero, as ZooKeeper's do.
    entries: BTreeMap<Arc<str>, (i64, i64, Vec<u8>)>,
}

impl Server {
    fn write(&mut self, writes: Vec<Write>) {
        for (index, write) in writes.into_iter().enumerate() {
            self.transactions += i64::from(index % WRITES_PER_TRANSACTION == 0);
            match write {
                Write::Create { name, record } => {
                    _ = self.entries.insert(name, (self.transactions, 0, record.encode()))
                }
                Write::Update { name, version, record } => {
                    if let Some(entry) = self.entries.get_mut(&name).filter(|entry| entry.1 == version) {
                        *entry = (entry.0, version + 1, record.encode());
                    }
                }
                Write::Delete { name, version } => {
                    self.entries.retain(|other, entry| (other, entry.1) != (&name, version))
                }
            }
        }
    }

    fn read(&self) -> Vec<Entry> {
        self.entries
            .iter()
            .map(|(name, (order, version, bytes))| Entry::new(name, *order, *version, 0, bytes))
            .collect()
    }

    fn read_at(&self, now: Instant) -> Vec<Entry> {
        self.read().into_iter().map(|entry| Entry { seen: now, ..entry }).collect()
    }
}

fn request(client: &Client, serial: u64, mode: Mode) -> Request {
    Request {
        action: Action::Acquire { attempt: 1 },
        key: "k".into(),
        claim: ClaimId { client: client.id, serial },
        mode,
        lease: LEASE,
        keep: Duration::ZERO,
        fair: false,
        origin: Origin::Function("test"),
    }
}

fn round(client: &Client, reads: usize, now: Instant) -> Round<'_> {
    Round { client, reads, place: PLACE, now }
}

/// Carries a batch through with nothing in between, and counts its exchanges.
fn send(server: &mut Server, client: &Client, batch: &[Request]) -> (Vec<Answer>, usize) {
    let (mut line, mut asks) = (Line::default(), batch.iter().map(Ask::new).collect::<Vec<_>>());
    let now = Instant::now();
    for reads in 0..16 {
        let writes = plan(&mut line.entries, &mut asks, round(client, reads, now));
        if writes.is_empty() && asks.iter().all(|ask| ask.answer.is_some()) {
            return (asks.into_iter().flat_map(|ask| ask.answer).collect(), reads);
        }
        server.write(writes);
        line.absorb(server.read_at(now));
    }
    panic!("the batch does not settle");
}

/// What the simulated processes share.
struct World {
    server: Server,
    random: StdRng,
    now: Instant,
    /// Writes whose sender has given up on them.
    late: Vec<Vec<Write>>,
    /// Who may be running, and until when.
    inside: BTreeMap<ClaimId, (Mode, Grant, Instant)>,
    last_exclusive: Range<i64>,
    grants: usize,
}

type Shared = std::cell::RefCell<World>;

/// Lets other processes go first, now and then for longer than a lease.
async fn stall(world: &Shared) {
    let most = if world.borrow_mut().random.random_ratio(1, 25) { 250 } else { 3 };
    let mut turns = world.borrow_mut().random.random_range(1..=most);
    poll_fn(|_| {
        turns -= 1;
        if turns < 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// One request, which may time out with its writes still on their way.
async fn call(world: &Shared, client: &Client, line: &mut Line, request: &Request) -> Option<Answer> {
    let mut asks = [Ask::new(request)];
    for reads in 0..16 {
        let writes = plan(&mut line.entries, &mut asks, round(client, reads, world.borrow().now));
        if writes.is_empty() && asks[0].answer.is_some() {
            break;
        }
        if world.borrow_mut().random.random_ratio(1, 12) {
            world.borrow_mut().late.push(writes);
            return None;
        }
        stall(world).await;
        world.borrow_mut().server.write(writes);
        stall(world).await;
        let mut entries = world.borrow().server.read();
        stall(world).await;
        entries.iter_mut().for_each(|entry| entry.seen = world.borrow().now);
        line.absorb(entries);
    }
    asks[0].answer.take()
}

impl World {
    fn enter(&mut self, request: &Request, grant: Grant, sent: Instant) {
        let now = self.now;
        self.inside.retain(|_, (_, _, until)| *until > now);
        let others: Occupancy = self.inside.values().map(|(mode, ..)| *mode).collect();
        assert!(others.admits(request.mode), "{} joins {:?}", request.mode, self.inside);
        assert!(self.inside.values().all(|(_, other, _)| grant.permit.is_none() || other.permit != grant.permit));
        assert_eq!(grant.permit.is_some(), matches!(request.mode, Mode::Permits(_)));
        assert!(grant.tokens.start >= self.last_exclusive.end && !grant.tokens.is_empty());
        if request.mode == Mode::Write {
            self.last_exclusive = grant.tokens.clone();
        }
        self.inside.insert(request.claim, (request.mode, grant, sent + LEASE));
        self.grants += 1;
    }
}

async fn process(world: &Shared, modes: &[Mode]) {
    let (client, mut line) = (Client::new(), Line::default());
    for serial in 0.. {
        let mode = modes[world.borrow_mut().random.random_range(0..modes.len())];
        let mut request = request(&client, serial, mode);
        let mut in_doubt = false;
        for _ in 0..30 {
            let sent = world.borrow().now;
            let answer = call(world, &client, &mut line, &request).await;
            let mut world = world.borrow_mut();
            match answer {
                None => in_doubt = true,
                Some(Answer::Granted(grant)) if world.now < sent + LEASE => {
                    let (token, permit) = (grant.tokens.start, grant.permit);
                    world.enter(&request, grant, sent);
                    request.action = Action::Renew { token, permit, held_for: Duration::ZERO };
                }
                Some(Answer::Renewed { .. }) => {
                    let now = world.now;
                    match world.inside.get_mut(&request.claim) {
                        Some((.., until)) if *until > now => *until = sent + LEASE,
                        _ => break,
                    }
                    if world.random.random_bool(0.5) {
                        break;
                    }
                }
                Some(Answer::Gone) => {
                    assert!(world.inside.get(&request.claim).is_none_or(|(.., until)| *until <= world.now));
                    break;
                }
                Some(_) => {}
            }
        }
        world.borrow_mut().inside.remove(&request.claim);
        request.action = Action::Release { in_doubt, repeat: false };
        call(world, &client, &mut line, &request).await;
        stall(world).await;
    }
}

#[test]
fn stalls_and_late_writes_never_let_too_many_in() {
    let mixes: [&[Mode]; 4] =
        [&[Mode::Write], &[Mode::Permits(3)], &[Mode::Read, Mode::Write], &[Mode::Read, Mode::Write, Mode::Permits(2)]];
    for (seed, modes) in (0..24).zip(mixes.into_iter().cycle()) {
        let world = Shared::new(World {
            server: Server::default(),
            random: StdRng::seed_from_u64(seed),
            now: Instant::now(),
            late: Vec::new(),
            inside: BTreeMap::new(),
            last_exclusive: 0..0,
            grants: 0,
        });
        let mut processes: Vec<_> = (0..5).map(|_| Box::pin(process(&world, modes))).collect();
        for _ in 0..10_000 {
            processes.iter_mut().for_each(|process| _ = futures_util::FutureExt::now_or_never(process));
            let world = &mut *world.borrow_mut();
            world.now += Duration::from_millis(10);
            let late = world.random.random_range(0..100);
            if late < world.late.len() {
                world.server.write(world.late.swap_remove(late));
            }
        }
        assert!(world.borrow().grants > 10, "seed {seed}: only {} grants", world.borrow().grants);
    }
}

#[test]
fn free_key_takes_one_exchange_and_a_busy_one_two() {
    let (mut server, client) = (Server::default(), Client::new());
    let [first, second] = [1, 2].map(|serial| send(&mut server, &client, &[request(&client, serial, Mode::Write)]));
    assert!(matches!((&first.0[0], first.1), (Answer::Granted(_), 1)), "{first:?}");
    assert!(matches!((&second.0[0], second.1), (Answer::Queued { .. }, 2)), "{second:?}");
}

#[test]
fn claims_of_one_batch_get_their_own_tokens_and_permits() {
    let (mut server, client) = (Server::default(), Client::new());
    let batch: Vec<_> = (0..150).map(|serial| request(&client, serial, Mode::Permits(140))).collect();
    let (answers, exchanges) = send(&mut server, &client, &batch);
    assert_eq!(exchanges, 1, "a long line is read once for a batch");
    let grant = |answer: &Answer| if let Answer::Granted(grant) = answer { Some(grant.clone()) } else { None };
    let grants: Vec<_> = answers.iter().map_while(grant).collect();
    assert!(grants.is_sorted_by(|a, b| a.tokens.start < a.tokens.end && a.tokens.end <= b.tokens.start));
    let mut permits: Vec<_> = grants.iter().flat_map(|grant| grant.permit).collect();
    permits.sort_unstable();
    assert_eq!(permits, (0..140).collect::<Vec<_>>());
    assert!(answers[140..].iter().all(|answer| matches!(answer, Answer::Queued { .. })));
}

#[test]
fn create_that_comes_after_its_release_in_doubt_blocks_nobody() {
    let (mut server, client) = (Server::default(), Client::new());
    let acquire = request(&client, 1, Mode::Write);
    let late = plan(&mut [], &mut [Ask::new(&acquire)], round(&client, 0, Instant::now()));
    send(
        &mut server,
        &client,
        &[Request { action: Action::Release { in_doubt: true, repeat: false }, ..acquire.clone() }],
    );
    server.write(late);
    assert_eq!(describe("k", server.read()), None);
    let (answers, _) = send(&mut server, &client, &[request(&client, 2, Mode::Write), acquire]);
    assert!(matches!(answers[..], [Answer::Granted(_), Answer::Gone]), "{answers:?}");
}

#[test]
fn entry_of_a_later_format_holds_the_key() {
    let (mut server, client) = (Server::default(), Client::new());
    server.entries.insert("later".into(), (0, 0, vec![2, 0, 0]));
    let (answers, _) = send(&mut server, &client, &[request(&client, 1, Mode::Read)]);
    assert!(matches!(answers[..], [Answer::Queued { .. }]), "{answers:?}");
    let info = describe("k", server.read()).unwrap();
    assert_eq!((info.holders.len(), info.holders[0].token, info.waiters), (1, None, 1));
}

#[test]
fn entry_that_was_read_as_lapsed_goes_with_the_first_write_of_a_later_batch() {
    let (mut server, client, start) = (Server::default(), Client::new(), Instant::now());
    send(&mut server, &client, &[request(&client, 1, Mode::Write)]);
    let mut line = Line::default();
    let mut first_writes = |read_at| {
        line.absorb(server.read_at(read_at));
        plan(&mut line.entries, &mut [], round(&client, 0, start + 2 * LEASE))
    };
    assert!(first_writes(start).is_empty());
    assert!(matches!(first_writes(start + LEASE)[..], [Write::Delete { .. }]));
}

#[test]
fn release_keeps_min_hold_though_the_remembered_line_lacks_its_grant() {
    let (mut server, client) = (Server::default(), Client::new());
    let job = Request { keep: 10 * LEASE, ..request(&client, 1, Mode::Write) };
    assert!(matches!(send(&mut server, &client, std::slice::from_ref(&job)).0[..], [Answer::Granted(_)]));
    send(&mut server, &client, &[Request { action: Action::Release { in_doubt: true, repeat: false }, ..job }]);
    assert!(matches!(send(&mut server, &client, &[request(&client, 2, Mode::Write)]).0[..], [Answer::Queued { .. }]));
}
