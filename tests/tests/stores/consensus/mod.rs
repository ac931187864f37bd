//! etcd and ZooKeeper, which keep locks in the same way.

use lock_tests::Ensemble;

fn another_node_leads_after_a_kill(mut ensemble: Ensemble) {
    let first = ensemble.leader();
    ensemble.nodes[first].kill();
    assert_ne!(ensemble.leader(), first);
    ensemble.nodes[first].restart();
}

#[cfg(feature = "etcd")]
#[test]
fn etcd_elects_another_leader() {
    another_node_leads_after_a_kill(lock_tests::Etcd::start(3));
}

#[cfg(feature = "zookeeper")]
#[test]
fn zookeeper_elects_another_leader() {
    another_node_leads_after_a_kill(lock_tests::ZooKeeper::start(3));
}
