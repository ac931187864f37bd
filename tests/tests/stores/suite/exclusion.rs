//! One holder at a time, each with a higher token.

use futures_util::{StreamExt, stream::FuturesUnordered};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::{Test, tools::*};

cases! { exclusion:
    tasks_of_rival_managers_take_turns_with_rising_tokens,
    calls_in_one_task_take_turns,
    distinct_keys_are_held_together,
    busy_names_the_key_once_the_wait_is_over,
    tokens_rise_across_managers_that_come_and_go,
    prefixes_keep_locks_apart,
    random_mix_of_modes_and_cancels_keeps_every_rule,
}

pub async fn tasks_of_rival_managers_take_turns_with_rising_tokens(t: &Test<'_>) {
    let (managers, room) = (join_all((0..3).map(|_| t.manager())).await, Room::default());
    run_all((0..240).map(|call| managers[call % 3].lock("k").run(room.visit(ms(1))))).await;
    assert_eq!((room.most(), room.tokens().len()), (1, 240));
    assert_rising(&room.tokens());
}

pub async fn calls_in_one_task_take_turns(t: &Test<'_>) {
    let manager = t.manager().await;
    let race = async |place| {
        let room = Room::default();
        let call = || manager.lock("k").run(room.visit(ms(5)));
        assert_matches!(join!(call(), call()), (Ok(()), Ok(())));
        let calls: FuturesUnordered<_> = (0..8).map(|_| call()).collect();
        assert_eq!(calls.map(Result::unwrap).count().await, 8);
        assert_eq!(room.most(), 1, "{place}");
    };
    race("at top level").await;
    manager.lock("other").run(race("under another lock")).await.unwrap();
    manager.lock("k").run(race("under the same lock")).await.unwrap();
    manager.lock("k").run(manager.lock("k").run(race("under a re-entry"))).await.unwrap().unwrap();
}

pub async fn distinct_keys_are_held_together(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let guards = join_all((0..50).map(|key| [&a, &b][key % 2].lock(key).wait(ONCE).acquire())).await;
    for (key, guard) in guards.iter().enumerate() {
        assert_eq!(guard.as_ref().unwrap().key(), key.to_string());
    }
}

pub async fn busy_names_the_key_once_the_wait_is_over(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let holder = Holder::enter(a.lock("k")).await;
    for manager in [&a, &b] {
        assert_busy(manager.lock("k")).await;
        let start = Instant::now();
        let refusal = promptly(manager.lock("k").wait(ms(300)).run(never_runs())).await;
        assert!(start.elapsed() >= ms(300));
        assert_matches!(&refusal, Err(LockError::Busy { key, own_guard: false, .. }) if key == "k");
    }
    holder.finish().await;
    assert_unused(&b, "k").await;
}

pub async fn tokens_rise_across_managers_that_come_and_go(t: &Test<'_>) {
    let mut tokens = vec![0];
    for _ in 0..3 {
        let manager = t.manager().await;
        for _ in 0..3 {
            tokens.push(manager.lock("k").run(token()).await.unwrap());
        }
        assert_unused(&manager, "k").await;
    }
    assert_rising(&tokens);
}

pub async fn prefixes_keep_locks_apart(t: &Test<'_>) {
    let (a, other) = join!(t.manager(), t.builder().prefix(format!("other-{}", t.prefix)).connect());
    let other = other.unwrap();
    let _guard = a.lock("k").acquire().await.unwrap();
    assert_enters(other.lock("k")).await;
    assert_unused(&other, "k").await;
}

pub async fn random_mix_of_modes_and_cancels_keeps_every_rule(t: &Test<'_>) {
    const KEYS: [&str; 2] = ["a", "b"];
    let managers = join_all((0..3).map(|_| t.manager())).await;
    let inside = Arc::new(parking_lot::Mutex::new(Vec::<(&str, Mode, Option<u32>)>::new()));
    let writers = KEYS.map(|_| Room::default());

    let task = |seed: usize| {
        let (manager, inside, writers) = (managers[seed % 3].clone(), inside.clone(), writers.clone());
        let mut random = SmallRng::seed_from_u64(seed as u64);
        async move {
            for _ in 0..25 {
                let index = random.random_range(0..KEYS.len());
                let key = KEYS[index];
                let mode = [Mode::Write, Mode::Write, Mode::Read, Mode::Permits(2)][random.random_range(0..4)];
                let lock = in_mode(manager.lock(key), mode);
                let work = ms(random.random_range(0..3));
                let body = async {
                    let me = (key, mode, current().unwrap().permit());
                    let _stay = (mode == Mode::Write).then(|| writers[index].enter());
                    let _leave = scopeguard::guard((), |()| {
                        let mut inside = inside.lock();
                        inside.iter().position(|other| *other == me).map(|place| inside.swap_remove(place));
                    });
                    {
                        let mut inside = inside.lock();
                        for other in inside.iter().filter(|other| other.0 == key) {
                            let shared = other.1 == mode && (mode == Mode::Read || other.2 != me.2);
                            assert!(shared, "{me:?} entered beside {other:?}");
                        }
                        inside.push(me);
                    }
                    sleep(work).await;
                };
                match random.random_range(0..4) {
                    0 => _ = timeout(ms(random.random_range(0..8)), lock.run(body)).await,
                    1 => assert_matches!(
                        lock.wait(ms(random.random_range(0..8))).run(body).await,
                        Ok(()) | Err(LockError::Busy { .. })
                    ),
                    _ => lock.run(body).await?,
                }
            }
            Ok(())
        }
    };
    run_all((0..12).map(task)).await;
    for (key, writers) in KEYS.iter().zip(&writers) {
        assert_rising(&writers.tokens());
        assert_unused(&managers[0], key).await;
    }
}
