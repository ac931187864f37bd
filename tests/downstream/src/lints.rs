//! The attribute adds no diagnostic, and each `expect` shows that it hides none.

#![forbid(unreachable_code)]

use std::{sync::Arc, time::Duration};

use locks::{LockError, LockManager, distributed_lock};

pub type Outcome<T = ()> = Result<T, LockError>;

pub struct Path<T>(pub T);

#[distributed_lock(crate = locks, key = "a:<only_in_key>", wait = only_in_wait, manager = only_as_manager)]
pub async fn options_use_parameters(only_in_key: u32, only_in_wait: Duration, only_as_manager: LockManager) -> Outcome {
    Ok(())
}

#[distributed_lock(crate = locks, key = format!("a:{id}"), manager = manager, permits = count)]
pub async fn options_use_patterns(Path((id, count)): Path<(u32, u32)>, manager: &LockManager) -> Outcome {
    Ok(())
}

#[distributed_lock(crate = locks, key = "a")]
pub async fn ignores_parameters(_id: u32, _name: String, _: String, (_, _rest): (u32, String)) -> Outcome {
    Ok(())
}

#[distributed_lock(crate = locks, key = "a", on_busy = { queue.clear(); Ok(queue) })]
pub async fn changes_only_when_busy(mut queue: Vec<u32>) -> Outcome<Vec<u32>> {
    Ok(queue)
}

#[distributed_lock(crate = locks, key = "a", on_busy = Ok(queue.len()))]
pub async fn changes_only_in_the_body(mut queue: Vec<u32>) -> Outcome<usize> {
    queue.push(1);
    Ok(queue.len())
}

#[distributed_lock(crate = locks, key = "a", on_busy = unimplemented!(), on_error = |_| std::process::abort())]
pub async fn diverges() {
    loop {
        std::future::pending::<()>().await;
    }
}

#[distributed_lock(crate = locks, key = "a", on_busy = None, on_error = |_| None)]
pub async fn falls_back_to_none() -> Option<u32> {
    Some(1)
}

#[distributed_lock(crate = locks, key = "a", on_busy = false, on_error = |error| error.is_busy())]
pub async fn falls_back_to_false() -> bool {
    true
}

#[rustfmt::skip]
#[distributed_lock(crate = locks, key = ["a:<ids[*]>:<tenant>", "b:<ids.iter()[*]>"], mode = "read", fair = true)]
pub async fn one_line(tenant: &str, ids: Vec<u32>) -> Outcome { Ok(()) }

#[distributed_lock(crate = locks, key = "a", on_error = drop, on_lost = "finish", min_hold = "1s", max_hold = "1m")]
pub async fn starts_with_items() {
    #![allow(clippy::unreadable_literal)]
    const LARGE: u32 = 10000000;
    if std::hint::black_box(true) {
        println!("{LARGE}");
    }
}

#[distributed_lock(crate = locks, key = "a")]
pub async fn parameter_attributes(#[cfg(any())] absent: Absent, #[expect(unused_variables)] unused: u32) -> Outcome {
    Ok(())
}

pub struct Shop;

impl Shop {
    #[distributed_lock(crate = locks, key = "a:<id>", bind = lock)]
    pub async fn shared(self: Arc<Self>, id: u32) -> Outcome<i64> {
        Ok(lock.token())
    }
}

#[expect(unused_variables)]
#[distributed_lock(crate = locks, key = "a")]
pub async fn unused_parameter(id: u32) -> Outcome {
    Ok(())
}

#[expect(unused_variables)]
#[distributed_lock(crate = locks, key = "a", bind = lock)]
pub async fn unused_binding() -> Outcome {
    Ok(())
}

#[expect(unused_mut)]
#[distributed_lock(crate = locks, key = "a:<id>")]
pub async fn needless_mut(mut id: u32) -> Outcome<u32> {
    Ok(id)
}

#[expect(dead_code)]
#[distributed_lock(crate = locks, key = "a")]
async fn never_called() -> Outcome {
    Ok(())
}

#[expect(clippy::cast_possible_truncation, clippy::needless_return)]
#[distributed_lock(crate = locks, key = "a")]
pub async fn clippy_sees_the_body(id: u64) -> Outcome<u8> {
    return Ok(id as u8);
}

#[expect(clippy::ptr_arg, clippy::fn_params_excessive_bools)]
#[distributed_lock(crate = locks, key = "a")]
pub async fn clippy_sees_the_signature(ids: &Vec<u32>, a: bool, b: bool, c: bool, d: bool) -> Outcome<bool> {
    Ok(ids.is_empty() && a && b && c && d)
}
