//! Readers and permits.

use std::collections::BTreeSet;

use super::{Test, tools::*};

cases! { sharing:
    readers_overlap_and_exclude_writers,
    readers_that_waited_enter_together,
    reader_does_not_pass_a_waiting_writer,
    writer_gets_in_through_a_steady_stream_of_readers,
    reader_gets_in_through_a_steady_stream_of_writers,
    permits_have_distinct_indexes_and_a_freed_one_is_reused,
    never_more_holders_than_permits,
    another_count_of_permits_is_a_conflict,
    permits_exclude_readers_and_writers,
    hundreds_of_readers_overlap,
}

pub async fn readers_overlap_and_exclude_writers(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let readers = join_all([&a, &a, &b].map(|manager| Holder::enter(manager.lock("k").mode(Mode::Read)))).await;
    for reader in readers {
        join!(assert_busy(a.lock("k")), assert_busy(b.lock("k")));
        reader.finish().await;
    }
    let _writer = a.lock("k").wait(PROMPTLY).acquire().await.unwrap();
    join!(assert_busy(a.lock("k").mode(Mode::Read)), assert_busy(b.lock("k").mode(Mode::Read)));
}

pub async fn readers_that_waited_enter_together(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let writer = Holder::enter(a.lock("k")).await;
    let readers = [&a, &b, &b].map(|manager| spawn(manager.lock("k").mode(Mode::Read).acquire()));
    eventually("readers wait", async || a.inspect("k").await.unwrap().unwrap().waiters >= 2).await;
    writer.finish().await;
    let guards = promptly(join_all(readers)).await;
    assert!(guards.iter().all(|guard| matches!(guard, Ok(Ok(_)))));
}

pub async fn reader_does_not_pass_a_waiting_writer(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for key in 0..3 {
        let reader = || a.lock(key).mode(Mode::Read);
        let _first = reader().acquire().await.unwrap();
        let (asked, writer) = (Instant::now(), spawn(b.lock(key).run(never_runs())));
        until_waiting(&a, &key.to_string(), 1).await;
        let outcome = reader().wait(ONCE).run(async {}).await;
        writer.abort();
        _ = writer.await;
        // A writer whose process stalls for that long rightly loses its place.
        if outcome.is_err() || asked.elapsed() < lock_runtime::store::PLACE {
            assert_matches!(outcome, Err(LockError::Busy { .. }));
            assert_enters(reader()).await;
            return;
        }
    }
    panic!("the writer lost its place in each try");
}

/// Asserts that calls in the mode `lone` get in, alone, while both managers never stop asking in the mode `stream`.
async fn gets_in_through(t: &Test<'_>, lone: Mode, stream: Mode) {
    let (managers, room) = (<[_; 2]>::from(t.rivals().await), Room::default());
    let (callers, inside) = (managers.clone(), room.clone());
    let traffic =
        Traffic::start(8, move |task| callers[task % 2].lock("k").mode(stream).run(inside.visit(ms(10 + task as u64))));
    eventually("the stream flows", async || room.tokens().len() > 16).await;
    for manager in managers {
        let alone = async {
            assert_eq!(room.inside(), 0);
            sleep(ms(50)).await;
            assert_eq!(room.inside(), 0);
        };
        manager.lock("k").mode(lone).wait(PROMPTLY).run(alone).await.unwrap();
    }
    traffic.stop().await;
}

pub async fn writer_gets_in_through_a_steady_stream_of_readers(t: &Test<'_>) {
    gets_in_through(t, Mode::Write, Mode::Read).await;
}

pub async fn reader_gets_in_through_a_steady_stream_of_writers(t: &Test<'_>) {
    gets_in_through(t, Mode::Read, Mode::Write).await;
}

pub async fn permits_have_distinct_indexes_and_a_freed_one_is_reused(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let mut holders = join_all([&a, &b, &a].map(|manager| Holder::enter(manager.lock("k").permits(3)))).await;
    holders.sort_by_key(|holder| holder.held.permit());
    assert_eq!(holders.iter().map(|holder| holder.held.permit()).collect::<Vec<_>>(), [0, 1, 2].map(Some));
    join!(assert_busy(a.lock("k").permits(3)), assert_busy(b.lock("k").permits(3)));

    holders.remove(1).finish().await;
    assert_eq!(b.lock("k").permits(3).wait(PROMPTLY).acquire().await.unwrap().permit(), Some(1));
}

pub async fn never_more_holders_than_permits(t: &Test<'_>) {
    let ((a, b), segments) = (t.rivals().await, [(); 3].map(|()| Room::default()));
    run_all((0..90).map(|call| {
        let segments = segments.clone();
        let body = async move { segments[current().unwrap().permit().unwrap() as usize].visit(ms(5)).await };
        [&a, &b][call % 2].lock("k").permits(3).run(body)
    }))
    .await;
    assert_eq!(segments.iter().map(Room::most).max(), Some(1));
}

pub async fn another_count_of_permits_is_a_conflict(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let holder = Holder::enter(a.lock("k").permits(2)).await;
    for (manager, count) in [(&a, 3), (&b, 3), (&b, 1)] {
        let refusal = promptly(manager.lock("k").permits(count).run(never_runs())).await;
        assert_matches!(&refusal, Err(LockError::Conflict { reason, .. }) if reason.contains('2'));
    }
    holder.finish().await;
    assert_unused(&b, "k").await;
    assert_enters(b.lock("k").permits(3)).await;
}

pub async fn permits_exclude_readers_and_writers(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for other in [Mode::Read, Mode::Write] {
        for (first, second) in [(Mode::Permits(2), other), (other, Mode::Permits(2))] {
            let holder = Holder::enter(in_mode(a.lock("k"), first)).await;
            join!(assert_busy(in_mode(a.lock("k"), second)), assert_busy(in_mode(b.lock("k"), second)));
            holder.finish().await;
        }
    }
}

pub async fn hundreds_of_readers_overlap(t: &Test<'_>) {
    let manager = t.manager().await;
    let readers = join_all((0..150).map(|_| manager.lock("k").mode(Mode::Read).acquire())).await;
    let holders: BTreeSet<_> = readers.iter().map(|guard| guard.as_ref().unwrap().holder_id()).collect();
    assert_eq!(holders.len(), 150);
    drop(readers);
    manager.lock("k").run(async {}).await.unwrap();
}
