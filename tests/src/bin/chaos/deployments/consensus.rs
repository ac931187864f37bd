//! Three nodes of etcd or ZooKeeper.

use lock_tests::{Ensemble, Server};
use rand::RngExt;

use crate::{
    faults::{Fault, Nodes},
    scene::Deployment,
};

impl Nodes for Ensemble {
    fn node(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }
}

fn deployment(servers: Ensemble, url: &str, leftovers: fn(&Ensemble) -> Vec<String>) -> Deployment<Ensemble> {
    let faults: Vec<Fault<Ensemble>> = vec![
        Fault::of_servers("kill the leader", |scene| scene.restart(&[scene.servers.leader()])),
        Fault::of_servers("pause the leader until it is replaced", |scene| {
            let leader = scene.servers.leader();
            scene.servers.node(leader).pause();
            scene.servers.leader();
            scene.linger();
            scene.servers.node(leader).resume();
            scene.servers.wait_until_ready();
        }),
        Fault::of_servers("kill a follower", |scene| {
            let follower = (scene.servers.leader() + scene.rng.random_range(1..3)) % 3;
            scene.restart(&[follower]);
        }),
        Fault::of_servers("kill every node", |scene| scene.restart(&[0, 1, 2])),
    ];
    let addresses = servers.nodes.iter().map(Server::address).collect();
    Deployment::new(servers, url, addresses, faults, leftovers)
}

#[cfg(feature = "etcd")]
pub fn etcd() -> Deployment<Ensemble> {
    #[tokio::main(flavor = "current_thread")]
    async fn keys(servers: &Ensemble) -> Vec<String> {
        let mut client = etcd_client::Client::connect([servers.nodes[0].address().to_string()], None).await.unwrap();
        let all = client.get("", Some(etcd_client::GetOptions::new().with_all_keys())).await.unwrap();
        all.kvs().iter().map(|entry| entry.key().escape_ascii().to_string()).collect()
    }
    deployment(lock_tests::Etcd::unsynced(3), "etcd://{hosts}", keys)
}

#[cfg(feature = "zookeeper")]
pub fn zookeeper() -> Deployment<Ensemble> {
    #[tokio::main(flavor = "current_thread")]
    async fn claims(servers: &Ensemble) -> Vec<String> {
        let client = zookeeper_client::Client::connect(&servers.hosts()).await.unwrap();
        let mut names = Vec::new();
        for bucket in 0..64 {
            names.extend(client.list_children(&format!("/lock-runtime/v1/{bucket:02}")).await.unwrap());
        }
        names
    }
    deployment(lock_tests::ZooKeeper::start(3), "zookeeper://{hosts}", claims)
}
