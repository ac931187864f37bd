//! Real processes, some of which are killed.

use std::process::{Command, Stdio};

use lock_tests::{Process, Scratch};

use super::{Test, tools::*};

cases! { processes:
    processes_take_turns_with_rising_tokens,
    killed_holder_blocks_others_for_one_lease_at_most,
    killed_reader_gives_up_its_share_while_another_goes_on,
    killed_holder_gives_up_its_permit,
    killed_waiters_delay_a_live_one_once,
    paused_waiter_does_not_hold_up_the_line,
    job_that_five_processes_start_together_runs_once,
    min_hold_outlasts_a_kill,
    force_release_reaches_another_process,
    flash_sale_sells_exactly_its_hundred_phones,
}

/// What a busy machine and a store's own clock ticks may add to a lease.
const SLACK: Duration = ms(4000);

pub async fn processes_take_turns_with_rising_tokens(t: &Test<'_>) {
    let dir = Scratch::new();
    let log = dir.path().join("log");
    let mut workers = join_all((0..3).map(|_| t.worker())).await;
    for call in 0..120 {
        workers[call % 3].call(&format!("k, for=1ms, log={}", log.display()));
    }
    for call in 0..120 {
        assert_eq!(workers[call % 3].outcome().await, "done");
    }
    let tokens: Vec<i64> = std::fs::read_to_string(log).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(tokens.len(), 120, "an update was lost");
    assert_rising(&tokens);
}

pub async fn killed_holder_blocks_others_for_one_lease_at_most(t: &Test<'_>) {
    let (mut worker, manager) = join!(t.worker(), t.manager());
    let entry = worker.hold("k").await;
    assert_busy(manager.lock("k")).await;
    worker.process.kill();
    assert_rising(&[entry.token, manager.lock("k").wait(t.lease + SLACK).run(token()).await.unwrap()]);
    assert_unused(&manager, "k").await;
}

pub async fn killed_reader_gives_up_its_share_while_another_goes_on(t: &Test<'_>) {
    let (mut worker, live, writer) = join!(t.worker(), t.short_lived(), t.manager());
    let (_, reader) = join!(worker.hold("k, read"), Holder::enter(live.lock("k").mode(Mode::Read)));
    let readers = async || writer.inspect("k").await.unwrap().unwrap().holders.len();
    assert_eq!(readers().await, 2);

    worker.process.kill();
    timeout(t.lease + SLACK, eventually("one reader is left", async || readers().await == 1)).await.unwrap();
    assert_busy(writer.lock("k")).await;
    reader.finish().await;
    assert_enters(writer.lock("k")).await;
}

pub async fn killed_holder_gives_up_its_permit(t: &Test<'_>) {
    let (mut worker, manager) = join!(t.worker(), t.manager());
    let (entry, live) = join!(worker.hold("k, permits=2"), Holder::enter(manager.lock("k").permits(2)));
    assert_ne!(live.held.permit(), Some(entry.permit));
    assert_busy(manager.lock("k").permits(2)).await;
    worker.process.kill();
    let next = manager.lock("k").permits(2).wait(t.lease + SLACK).acquire().await.unwrap();
    assert_eq!(next.permit(), Some(entry.permit));
    live.finish().await;
}

pub async fn killed_waiters_delay_a_live_one_once(t: &Test<'_>) {
    // Only fair calls and shared modes have a place each in the store's line.
    let call = if t.has_fair().await { "k, fair" } else { "k, read" };
    let (mut worker, (a, b)) = join!(t.worker(), t.rivals());
    let holder = Holder::enter(a.lock("k")).await;
    (0..20).for_each(|_| worker.call(call));
    until_waiting(&a, "k", 20).await;
    let live = spawn(b.lock("k").run(async {}));
    until_waiting(&a, "k", 21).await;

    worker.process.kill();
    holder.finish().await;
    timeout(t.lease + SLACK, live).await.unwrap().unwrap().unwrap();
    assert_unused(&a, "k").await;
}

pub async fn paused_waiter_does_not_hold_up_the_line(t: &Test<'_>) {
    let (mut worker, manager) = join!(t.worker(), t.manager());
    let first = Holder::enter(manager.lock("k")).await;
    worker.call("k, for=1ms");
    until_waiting(&manager, "k", 1).await;
    worker.process.pause();
    first.finish().await;
    let second = Holder::enter(manager.lock("k").wait(t.lease + SLACK)).await;

    // Whatever it was offered in its sleep is void.
    worker.process.resume();
    assert!(timeout(ms(1000), worker.outcome()).await.is_err(), "it entered beside the holder");
    second.finish().await;
    assert_eq!(worker.outcome().await, "done");
}

pub async fn job_that_five_processes_start_together_runs_once(t: &Test<'_>) {
    let mut workers = join_all((0..5).map(|_| t.worker())).await;
    workers.iter_mut().for_each(|worker| worker.call("job, min_hold=20s, for=1ms"));
    let mut outcomes = join_all(workers.iter_mut().map(|worker| worker.outcome())).await;
    outcomes.sort();
    assert_eq!(outcomes, ["busy", "busy", "busy", "busy", "done"]);
}

pub async fn min_hold_outlasts_a_kill(t: &Test<'_>) {
    let (mut worker, manager) = join!(t.worker(), t.manager());
    let (min_hold, start) = (t.lease * 2, Instant::now());
    worker.hold(&format!("job, min_hold={}ms", min_hold.as_millis())).await;
    worker.process.kill();
    manager.lock("job").wait(min_hold + SLACK).run(async {}).await.unwrap();
    assert!(start.elapsed() >= min_hold - ms(5), "free after {:?}", start.elapsed());
}

pub async fn force_release_reaches_another_process(t: &Test<'_>) {
    let (mut worker, manager) = join!(t.worker(), t.manager());
    let entry = worker.hold("k").await;
    let holder = manager.inspect("k").await.unwrap().unwrap().holders.remove(0);
    assert_eq!((holder.pid, holder.token), (Some(worker.process.child().id()), Some(entry.token)));
    assert_eq!(manager.force_release("k").await.unwrap(), 1);
    assert_eq!(worker.outcome().await, "lost");
    assert_enters(manager.lock("k")).await;
}

pub async fn flash_sale_sells_exactly_its_hundred_phones(t: &Test<'_>) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sale"));
    let mut sale = Process::spawn(command.args(["--buyers=1000", "--store", &t.url()]).stdout(Stdio::piped())).unwrap();
    let output = sale.child().stdout.take().unwrap();
    let table = tokio::task::spawn_blocking(|| std::io::read_to_string(output)).await.unwrap().unwrap();
    assert!(sale.child().wait().unwrap().success(), "{table}");

    let row = table.lines().find_map(|line| line.strip_prefix("phones sold")).expect(&table);
    let sold: Vec<u32> = row.split_whitespace().map(|count| count.parse().unwrap()).collect();
    assert!(matches!(sold[..], [unlocked, 100] if unlocked > 100), "{table}");
}
