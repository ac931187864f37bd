//! A mixed fleet: the real Redisson and `SET NX` clients on the same names. `scripts/interop` runs these.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use lock_tests::{Cluster, PATIENCE, Process, Redis, Setup};
use tokio::sync::mpsc;

use crate::suite::tools::*;

/// `tests/interop`'s program. Its leases last as long as ours, so a prompt entry was woken.
struct Redisson {
    process: Process,
    answers: mpsc::UnboundedReceiver<bool>,
}

impl Redisson {
    fn start(kind: &str, server: &Redis) -> Self {
        let built = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/target");
        let mut java = Command::new("java");
        java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
        java.args([&format!("{built}/classes:{built}/dependency/*"), "interop.Peer", kind, &server.url()]);
        let mut process = Process::spawn(java.stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
        let (lines, (answer, answers)) = (process.child().stdout.take().unwrap(), mpsc::unbounded_channel());
        let pass_on = move |line: std::io::Result<String>| _ = answer.send(line.unwrap().parse().unwrap());
        std::thread::spawn(move || BufReader::new(lines).lines().for_each(pass_on));
        Self { process, answers }
    }

    fn tell(&mut self, command: &str, name: &str) {
        writeln!(self.process.child().stdin.as_mut().unwrap(), "{command} {name}").unwrap();
    }

    async fn answer(&mut self) -> bool {
        soon("Redisson answers", self.answers.recv()).await.expect("Redisson has ended")
    }

    async fn ask(&mut self, command: &str, name: &str) -> bool {
        self.tell(command, name);
        self.answer().await
    }
}

/// `server_of` finds the primary that has a name.
async fn share_locks<'a>(url: &str, mut redisson: Redisson, server_of: impl Fn(&str) -> &'a Redis) {
    let builder = LockManager::builder(url).prefix("").wait(PATIENCE).lease(LONG_LEASE).request_timeout(PATIENCE);
    let locks = builder.connect().await.unwrap();
    for name in ["stock:42", "job", "order:{7}:pay"] {
        let server = server_of(name);
        let set_nx = || server.query::<Option<String>>(&["SET", name, "theirs", "NX", "PX", "60000"]).is_some();

        let holder = Holder::enter(locks.lock(name)).await;
        assert!(!redisson.ask("try", name).await && !set_nx());
        redisson.tell("lock", name);
        // Long enough for it to subscribe, try again and go to sleep.
        assert!(timeout(ms(2000), redisson.answer()).await.is_err());
        holder.finish().await;
        let freed = Instant::now();
        assert!(promptly(redisson.answer()).await);
        println!("{name}: Redisson entered after {:.0?}", freed.elapsed());

        for is_redisson in [true, false] {
            assert!(is_redisson || set_nx());
            assert_busy(locks.lock(name)).await;
            let waiter = spawn(locks.lock(name).run(async { Instant::now() }));
            sleep(ms(300)).await;
            assert!(!waiter.is_finished());
            let freed = Instant::now();
            assert!(if is_redisson { redisson.ask("unlock", name).await } else { server.query(&["DEL", name]) });
            println!("{name}: we entered after {:.0?}", promptly(waiter).await.unwrap().unwrap() - freed);
        }

        // A waiter of ours that leaves the line keeps the key from Redisson no longer than its holder does.
        let holder = Holder::enter(locks.lock(name).mode(Mode::Read)).await;
        let rival = LockManager::builder(url).prefix("").connect().await.unwrap();
        let waiter = spawn(rival.lock(name).wait(PATIENCE).run(hangs()));
        until_waiting(&locks, name, 1).await;
        redisson.tell("lock", name);
        sleep(ms(500)).await;
        waiter.abort();
        holder.finish().await;
        assert!(promptly(redisson.answer()).await && redisson.ask("unlock", name).await);
    }

    let (server, counter) = (server_of("sum"), "{sum}:count");
    server.query::<()>(&["SET", counter, "0"]);
    (0..200).for_each(|_| redisson.tell("add", "sum"));
    let mut ours = 0;
    while redisson.answers.len() < 200 {
        assert!(!redisson.answers.is_closed() && ours < 20_000, "Redisson gets no turn");
        let add_one = async {
            let count: u32 = server.query(&["GET", counter]);
            sleep(ms(1)).await;
            server.query::<()>(&["SET", counter, &(count + 1).to_string()]);
        };
        locks.lock("sum").run(add_one).await.unwrap();
        sleep(ms(2)).await;
        ours += 1;
    }
    assert_eq!(server.query::<u32>(&["GET", counter]), 200 + ours);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java: run scripts/interop"]
async fn locks_are_shared_on_one_server() {
    let redis = Redis::start();
    share_locks(&redis.url(), Redisson::start("single", &redis), |_| &redis).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java: run scripts/interop"]
async fn locks_are_shared_on_a_cluster() {
    let cluster = Cluster::start(false, PATIENCE, &Setup::default());
    let server_of = |name: &str| &cluster.nodes[cluster.owner(cluster.slot_of(name), 0).unwrap()];
    share_locks(&cluster.url(), Redisson::start("cluster", &cluster.nodes[0]), server_of).await;
}
