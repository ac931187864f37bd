//! What the attribute's expansion calls. It is no part of the API, and changes with the macro.

use crate::{Guard, Held, Holding, Lock, LockManager, acquire::Acquire, run::Run, store::Origin};
pub use crate::{
    expansion::{Output, PeelNothing, PeelPointer, Peeled, displayed, elements},
    keys::{Key, Keys},
    telemetry::Site,
};

pub fn one(site: &'static Site, manager: Option<&LockManager>, key: Key) -> Lock<Held> {
    Lock::new(manager.cloned(), key.into(), site, Origin::Function(site.function()))
}

pub fn many(site: &'static Site, manager: Option<&LockManager>, keys: Keys) -> Lock<Vec<Held>> {
    Lock::new(manager.cloned(), keys, site, Origin::Function(site.function()))
}

pub fn enter<H: Holding>(lock: Lock<H>) -> Acquire<H> {
    Acquire::new(lock.wanted, false)
}

pub fn run<H, F: Future>(guard: Guard<H>, body: F) -> Run<F> {
    Run::new(guard.owner, body)
}
