//! ZooKeeper servers.

use std::{env, fs, net::SocketAddr, process::Command};

use crate::{
    Ensemble, Port, Server,
    ensemble::{ask, figure},
};

/// The server's jar names what it needs, but for a logger and a jar that TLS uses.
const DEBIAN_CLASSPATH: &str =
    "/usr/share/java/zookeeper.jar:/usr/share/java/netty-codec.jar:/usr/share/java/slf4j-simple.jar";

/// Starts ZooKeeper, from Debian's jars or from those in `LOCK_TEST_ZOOKEEPER_CLASSPATH`.
pub struct ZooKeeper;

impl ZooKeeper {
    /// A JVM that starts quickly and stays small.
    pub const SMALL_JVM: &[&str] = &["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

    /// Starts an ensemble of this many small nodes, and waits until each serves requests.
    ///
    /// They do not wait for the disk, which a busy machine stalls. What they write still survives a kill.
    pub fn start(nodes: usize) -> Ensemble {
        Self::with(nodes, "forceSync=no", Self::SMALL_JVM)
    }

    /// Starts an ensemble with more lines for `zoo.cfg` and these options for the JVM.
    pub fn with(nodes: usize, lines: &str, jvm: &[&str]) -> Ensemble {
        let peers: Vec<_> = (0..2 * nodes).map(|_| Port::reserve()).collect();
        let member = |(index, ports): (usize, &[Port])| format!("server.{index}={}:{}\n", ports[0].address(), ports[1]);
        let members: String = if nodes > 1 { peers.chunks(2).enumerate().map(member).collect() } else { String::new() };
        let start = |index: usize| {
            let mut node = Server::new();
            let config = format!(
                "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\nmaxClientCnxns=0\n\
                 tickTime=500\ninitLimit=40\nsyncLimit=6\nmaxSessionTimeout=40000\npreAllocSize=1024\n\
                 admin.enableServer=false\n4lw.commands.whitelist=srvr,mntr\n{members}{lines}\n",
                node.dir().display(),
                node.port(),
            );
            fs::write(node.dir().join("zoo.cfg"), config).expect("cannot write zoo.cfg");
            fs::write(node.dir().join("myid"), index.to_string()).expect("cannot write myid");
            let classpath = env::var_os("LOCK_TEST_ZOOKEEPER_CLASSPATH").unwrap_or_else(|| DEBIAN_CLASSPATH.into());
            let mut command = Command::new("java");
            command.args(jvm).args(["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
            command.arg("-cp").arg(classpath).args(["org.apache.zookeeper.server.quorum.QuorumPeerMain", "./zoo.cfg"]);
            node.spawn(command, |address| ask(address, "srvr").contains("Mode: "));
            node
        };
        let nodes = (0..nodes).map(start).collect();
        let leads =
            |address| ask(address, "srvr").lines().any(|line| matches!(line, "Mode: leader" | "Mode: standalone"));
        let mut ensemble = Ensemble { nodes, scheme: "zookeeper", leads, _peer_ports: peers };
        ensemble.wait_until_ready();
        ensemble
    }

    /// One of a node's metrics, such as `zk_znode_count`.
    pub fn metric(node: SocketAddr, name: &str) -> Option<f64> {
        figure(&ask(node, "mntr"), name)
    }
}
