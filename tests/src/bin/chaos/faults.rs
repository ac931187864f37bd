//! The kinds of fault that many deployments share.

use lock_tests::{Flow, Proxy, Server};
use rand::RngExt;

use crate::scene::Scene;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// The worker processes, or their links.
    Workers,
    Servers,
}

/// A kind of fault.
pub struct Fault<S> {
    pub name: &'static str,
    pub target: Target,
    /// Whether a server may forget what it had confirmed.
    pub loses_data: bool,
    /// Strikes, [lingers](Scene::linger) and heals.
    pub inject: fn(&mut Scene<S>),
}

impl<S> Clone for Fault<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Fault<S> {}

impl<S> Fault<S> {
    pub fn of_servers(name: &'static str, inject: fn(&mut Scene<S>)) -> Self {
        Self { name, target: Target::Servers, loses_data: false, inject }
    }

    pub fn losing_data(name: &'static str, inject: fn(&mut Scene<S>)) -> Self {
        Self { loses_data: true, ..Self::of_servers(name, inject) }
    }

    fn of_workers(name: &'static str, inject: fn(&mut Scene<S>)) -> Self {
        Self { target: Target::Workers, ..Self::of_servers(name, inject) }
    }
}

pub fn of_workers<S>() -> Vec<Fault<S>> {
    vec![
        Fault::of_workers("kill a holder", |scene| {
            let holder = scene.holder();
            scene.crew[holder].process.kill();
            scene.linger();
            scene.crew[holder].restart(scene.rng.random());
        }),
        Fault::of_workers("pause a holder", |scene| {
            let holder = scene.holder();
            scene.crew[holder].process.pause();
            scene.linger();
            scene.crew[holder].process.resume();
        }),
        Fault::of_workers("replace the holder's rivals", |scene| {
            // The new ones remember nothing of the store.
            let holder = scene.holder();
            let rivals = || (0..crate::crew::WORKERS).filter(move |rival| *rival != holder);
            rivals().for_each(|rival| scene.crew[rival].process.kill());
            scene.linger();
            rivals().for_each(|rival| scene.crew[rival].restart(scene.rng.random()));
        }),
    ]
}

pub fn of_links<S>() -> Vec<Fault<S>> {
    vec![
        Fault::of_workers("cut a holder's links", |scene| on_links(scene, Proxy::cut)),
        Fault::of_workers("silence a holder's links", |scene| on_links(scene, Proxy::silence)),
        Fault::of_workers("hold back a holder's requests", |scene| on_links(scene, |link| link.hold(Flow::Requests))),
        Fault::of_workers("lose a holder's replies", |scene| on_links(scene, |link| link.swallow(Flow::Replies))),
        Fault::of_workers("delay a holder's links", |scene| {
            let delay = scene.lease.mul_f64(scene.rng.random_range(0.02..0.4));
            on_links(scene, |link| [Flow::Requests, Flow::Replies].into_iter().for_each(|it| link.delay(it, delay)));
        }),
    ]
}

fn on_links<S>(scene: &mut Scene<S>, strike: impl Fn(&Proxy)) {
    let holder = scene.holder();
    scene.crew[holder].links.iter().for_each(strike);
    scene.linger();
    scene.crew[holder].links.iter().for_each(Proxy::heal);
}

/// Servers that can be told apart by an index.
pub trait Nodes {
    fn node(&mut self, index: usize) -> &mut Server;
}

impl<S: Nodes> Scene<S> {
    pub fn pause(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.servers.node(*node).pause());
        self.linger();
        nodes.iter().for_each(|node| self.servers.node(*node).resume());
    }

    /// Kills the nodes, and starts them again on the files that they have.
    pub fn restart(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.servers.node(*node).kill());
        // A supervisor may have them back while all the old leases still run.
        if self.rng.random() {
            self.linger();
        }
        self.revive(nodes);
    }

    pub fn revive(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.servers.node(*node).respawn());
        nodes.iter().for_each(|node| self.servers.node(*node).wait_until_ready());
    }
}
