//! The expansion relies on no name of the prelude, and takes none of the user's.

#![no_implicit_prelude]

use ::locks::{LockError, distributed_lock};

pub struct Result;
pub struct Box;
pub struct Ok;
pub struct Err;
pub struct Some;
pub struct None;
pub struct Clone;
pub mod core {}
pub mod std {}

pub const SITE: u32 = 7;

#[distributed_lock(crate = ::locks, key = ["shadowed:<ids[*]>", SITE], wait = "1s", bind = lock, on_busy = ::std::todo!())]
pub async fn count_keys(ids: &[u32], __lock: usize, __output: usize) -> ::std::result::Result<usize, LockError> {
    ::std::result::Result::Ok(lock.len() + __lock + __output)
}
