//! A primary with two replicas behind one address, as a hosted Redis is. The schedule does the failovers.

use lock_tests::{Replicated, Server, Setup};
use rand::RngExt;

use super::redis::keys;
use crate::{
    faults::{Fault, Nodes},
    scene::{Deployment, Scene},
};

pub struct Hosted {
    all: Replicated,
    primary: usize,
}

impl Nodes for Hosted {
    fn node(&mut self, index: usize) -> &mut Server {
        &mut self.all.nodes[index]
    }
}

impl Scene<Hosted> {
    /// The primary, and the replicas in a random order.
    fn roles(&mut self) -> [usize; 3] {
        let step = self.rng.random_range(1..3);
        [0, step, 2 * step].map(|offset| (self.servers.primary + offset) % 3)
    }

    fn promote(&mut self, heir: usize, other: usize) {
        self.servers.all.promote(heir);
        self.servers.all.follow(other, heir);
        self.servers.primary = heir;
    }

    /// Has the address lead to the primary. Open connections stay where they are.
    fn redirect(&self, but: Option<usize>) {
        let address = self.servers.all.nodes[self.servers.primary].address();
        let workers = self.crew.iter().enumerate().filter(|(worker, _)| Some(*worker) != but);
        workers.for_each(|(_, member)| member.links[0].redirect(address));
    }

    fn enlist(&mut self, replica: usize) {
        let Hosted { all, primary } = &mut self.servers;
        all.follow(replica, *primary);
        all.nodes[*primary].wait_for_replicas(2);
    }

    fn replace_dead_primary(&mut self, [old, heir, other]: [usize; 3]) {
        self.servers.node(old).kill();
        self.promote(heir, other);
        self.redirect(None);
        self.linger();
        self.revive(&[old]);
        self.enlist(old);
    }
}

pub fn replicated() -> Deployment<Hosted> {
    let servers = Hosted { all: Replicated::start(2, &Setup::default()), primary: 0 };
    let faults: Vec<Fault<Hosted>> = vec![
        Fault::losing_data("kill the primary, promote a replica", |scene| {
            let roles = scene.roles();
            scene.replace_dead_primary(roles);
        }),
        Fault::losing_data("kill the primary, promote a replica that lags", |scene| {
            let roles = scene.roles();
            scene.servers.all.link(roles[1]).silence();
            scene.linger();
            scene.replace_dead_primary(roles);
        }),
        Fault::losing_data("demote the primary under its clients", |scene| {
            let [old, heir, other] = scene.roles();
            scene.promote(heir, other);
            scene.redirect(None);
            scene.enlist(old);
        }),
        Fault::losing_data("depose the primary, and leave it the holder", |scene| {
            let ([old, heir, other], holder) = (scene.roles(), scene.holder());
            scene.promote(heir, other);
            scene.redirect(Some(holder));
            let rivals = scene.crew.iter().enumerate().filter(|(worker, _)| *worker != holder);
            rivals.for_each(|(_, member)| member.links[0].disconnect());
            // Past the new primary's quiet period, so that both would grant.
            std::thread::sleep(scene.lease * 3);
            scene.linger();
            scene.redirect(None);
            scene.enlist(old);
        }),
        Fault::of_servers("silence both replicas", |scene| {
            let [_, replicas @ ..] = scene.roles();
            replicas.iter().for_each(|replica| scene.servers.all.link(*replica).silence());
            scene.linger();
            replicas.iter().for_each(|replica| scene.servers.all.link(*replica).heal());
        }),
        Fault::of_servers("restart a replica", |scene| {
            let [_, replica, _] = scene.roles();
            scene.restart_empty(&[replica]);
            scene.enlist(replica);
        }),
        Fault::losing_data("restart the primary empty", |scene| {
            let [primary, replica, _] = scene.roles();
            scene.restart_empty(&[primary]);
            scene.enlist(replica);
        }),
    ];
    let addresses = vec![servers.all.nodes[0].address()];
    Deployment::new(servers, "redis://{hosts}", addresses, faults, |servers| keys(&servers.all.nodes))
}
