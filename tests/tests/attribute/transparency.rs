//! Drop order, `Send` and the future's size.

use std::{
    cell::Cell,
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::FutureExt;
use lock_runtime::{LockManager, distributed_lock};
use tokio::time::timeout;

use crate::{Outcome, with_manager};

/// Runs each edition's functions to each exit, and compares the locked ones' drops with the bare ones'.
macro_rules! drop_order_test {
    ($name:ident, $($edition:ident)::+) => {
        #[tokio::test(start_paused = true)]
        async fn $name() {
            use $($edition)::+::{Exit, KEY, bare, locked, stacked};
            for exit in [Exit::Tail, Exit::Return, Exit::Panic, Exit::Never] {
                for (index, bare) in bare::CALLS.into_iter().enumerate() {
                    let expected = drops(KEY, |log| bare(exit, log)).await;
                    assert!(expected.len() >= 6 && expected.iter().all(|(_, is_taken)| !is_taken));
                    let expected: Vec<_> = expected.into_iter().map(|(name, _)| (name, true)).collect();
                    for call in [locked::CALLS[index], stacked::CALLS[index]] {
                        assert_eq!(drops(KEY, |log| call(exit, log)).await, expected, "call {index}, {exit:?}");
                    }
                }
            }
        }
    };
}

drop_order_test!(arguments_drop_as_in_the_bare_function_before_the_release_2021, lock_downstream::drop_order);
drop_order_test!(arguments_drop_as_in_the_bare_function_before_the_release_2024, crate::drop_order);

/// The name of each value that the call drops, and whether the store had `key` at that moment.
async fn drops(
    key: &'static str,
    call: impl FnOnce(crate::drop_order::Log) -> crate::drop_order::Call,
) -> Vec<(&'static str, bool)> {
    let (manager, seen) = (LockManager::memory(), Arc::new(Mutex::new(Vec::new())));
    let log = {
        let (manager, seen) = (manager.clone(), seen.clone());
        move |name| {
            let found = manager.inspect(key).now_or_never().expect("the memory store answers at once");
            seen.lock().unwrap().push((name, found.unwrap().is_some()));
        }
    };
    let call = AssertUnwindSafe(call(Arc::new(log))).catch_unwind();
    let _any_exit = manager.scope(timeout(Duration::from_secs(1), call)).await;
    assert!(manager.inspect(key).await.unwrap().is_none());
    seen.lock().unwrap().clone()
}

#[tokio::test]
async fn the_future_is_send_even_if_the_key_is_made_from_what_is_not() {
    struct Order {
        id: Cell<u32>,
        items: Vec<Cell<u32>>,
    }
    impl Order {
        fn label(&self) -> Rc<str> {
            "label".into()
        }
    }
    #[distributed_lock(
        key = ["<order.id.get()>:<order.items[*].get()>", "<order.label()>", Rc::new(1)],
        wait = *Rc::new(Duration::ZERO),
        bind = locks,
        on_busy = std::future::ready(Ok(0)).await,
    )]
    async fn call(order: Order) -> Outcome<usize> {
        tokio::task::yield_now().await;
        Ok(locks.len())
    }
    let order = Order { id: 1.into(), items: vec![2.into()] };
    let spawned = tokio::spawn(async { LockManager::memory().scope(call(order)).await });
    assert_eq!(spawned.await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn the_body_need_not_be_send() {
    #[distributed_lock(key = "<id>")]
    async fn call(id: Rc<u32>) -> Outcome<Rc<u32>> {
        tokio::task::yield_now().await;
        Ok(id)
    }
    with_manager(async |_| assert_eq!(*call(Rc::new(1)).await.unwrap(), 1)).await;
}

#[tokio::test]
async fn each_level_adds_a_constant_to_the_future() {
    macro_rules! levels {
        ($inner:ident) => {};
        ($inner:ident $outer:ident $($rest:ident)*) => {
            #[distributed_lock(key = "level:<id>")]
            async fn $outer(id: u32) -> Outcome<u32> {
                Ok($inner(id).await? + 1)
            }
            levels!($outer $($rest)*);
        };
    }
    async fn bare(_: u32) -> Outcome<u32> {
        let buffer = [0_u8; 8192];
        tokio::task::yield_now().await;
        Ok(std::hint::black_box(&buffer)[0].into())
    }
    levels!(bare l1 l2 l3 l4 l5 l6 l7 l8);

    let step = size_of_val(&l2(0)) - size_of_val(&l1(0));
    assert!(step <= 512, "{step} bytes a level");
    assert!(size_of_val(&l1(0)) <= size_of_val(&bare(0)) + 512);
    assert_eq!(size_of_val(&l8(0)), size_of_val(&l1(0)) + 7 * step);
    with_manager(async |_| assert_eq!(l8(0).await.unwrap(), 8)).await;
}
