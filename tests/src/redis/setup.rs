//! How the servers of a deployment are configured, and what can be done to any one of them.

use super::Redis;
use crate::{Port, block_until};

/// The configuration that a deployment's servers share.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    lines: String,
    tls: Option<String>,
}

impl Setup {
    /// With these lines in the configuration of each server that has data.
    pub fn with(lines: &str) -> Self {
        Self { lines: lines.to_owned(), tls: None }
    }

    /// Clients and peers use TLS and need a certificate. The plain port stays open for the test's own commands.
    #[cfg(feature = "certs")]
    pub fn tls(self, certificates: &crate::Certificates) -> Self {
        let (ca, server) = (&certificates.ca, &certificates.server);
        let files = format!("tls-ca-cert-file {ca:?}\ntls-cert-file {:?}\ntls-key-file {:?}", server.cert, server.key);
        Self { tls: Some(format!("{files}\ntls-replication yes\ntls-cluster yes")), ..self }
    }

    /// Starts a server with `more` lines.
    pub fn start(&self, more: &str) -> Redis {
        self.launch(&format!("{more}\n{}", self.lines), &[])
    }

    pub(super) fn launch(&self, lines: &str, arguments: &[&str]) -> Redis {
        let Some(tls) = &self.tls else { return Redis::with_config(lines, arguments) };
        let port = Port::reserve();
        let mut redis = Redis::with_config(&format!("tls-port {port}\n{tls}\n{lines}"), arguments);
        redis.1 = Some(port);
        redis
    }

    /// The URL of a deployment of this `kind` that is reached through `servers`.
    pub(super) fn url(&self, kind: &str, servers: &[Redis]) -> String {
        let hosts: Vec<_> = servers.iter().map(|server| format!("127.0.0.1:{}", server.public_port())).collect();
        format!("redis{}+{kind}://{}", if self.tls.is_some() { "s" } else { "" }, hosts.join(","))
    }
}

impl Redis {
    /// Where clients and peers connect: the TLS port, if there is one.
    pub fn public_port(&self) -> u16 {
        self.1.as_ref().map_or(self.port(), Port::number)
    }

    /// Whether it takes itself for a primary.
    pub fn is_primary(&self) -> bool {
        self.info::<String>("role").is_some_and(|role| role == "master")
    }

    /// Waits until this primary has `count` replicas that have all that it has.
    pub fn wait_for_replicas(&self, count: usize) {
        let mut connection = self.connection();
        block_until("the replicas have caught up", || {
            let mut probe = redis::pipe();
            probe.publish("probe", "").ignore().cmd("WAIT").arg(count).arg(200);
            probe.query::<(usize,)>(&mut connection).is_ok_and(|(acknowledged,)| acknowledged >= count)
        });
        // `WAIT` covers only what this connection wrote, and a Cluster does not replicate `PUBLISH`.
        let written = self.info::<u64>("master_repl_offset");
        let has_all = |replica: &usize| {
            let line = self.info::<String>(&format!("slave{replica}")).filter(|line| line.contains("state=online"));
            line.and_then(|line| line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse().ok())) >= written
        };
        let connected = || self.info("connected_slaves").unwrap_or(0);
        block_until("the replicas have all that was written", || (0..connected()).filter(has_all).count() >= count);
    }

    /// Closes this replica's link to its primary, and keeps it closed until [`rejoin`](Self::rejoin) or a
    /// restart. Sentinels and other nodes still reach both.
    pub fn leave_primary(&self) {
        self.query::<()>(&["CONFIG", "SET", "masteruser", "nobody"]);
        self.query::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
        self.query::<()>(&["CLIENT", "KILL", "TYPE", "master"]);
    }

    /// Undoes [`leave_primary`](Self::leave_primary).
    pub fn rejoin(&self) {
        self.query::<()>(&["CONFIG", "SET", "masteruser", ""]);
        self.query::<()>(&["CONFIG", "SET", "masterauth", ""]);
    }

    /// How many keys start with `prefix`, which has no wildcards.
    pub fn count_keys(&self, prefix: &str) -> usize {
        self.query::<Vec<Vec<u8>>>(&["KEYS", &format!("{prefix}*")]).len()
    }
}

pub(super) fn count_keys_on_primaries(nodes: &[Redis], prefix: &str) -> usize {
    nodes.iter().filter(|node| node.is_primary()).map(|node| node.count_keys(prefix)).sum()
}
