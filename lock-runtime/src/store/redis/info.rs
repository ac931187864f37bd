//! What `INFO` says of a server.

use std::collections::HashMap;

use lock_core::StoreError;

use super::{endpoint::Endpoint, mark::short_id};

/// The fields that bear on locks. Those that a hosted server leaves out read as zero.
#[derive(Clone, Debug, Default)]
pub(super) struct Info {
    pub run: u64,
    pub history: u64,
    pub earlier_history: u64,
    /// The server's time, in milliseconds, by which its process had started.
    pub started_by: Option<u64>,
    /// The eviction policy, if there is one and a memory limit.
    pub eviction: Option<String>,
    pub evicted: u64,
    /// Whether a replica has finished its first sync and is connected.
    pub has_replica: bool,
    /// Whether such a replica has been heard from in the last two seconds.
    pub replica_answers: bool,
    /// Calls of `FLUSHALL` and `FLUSHDB`, if the text has the command statistics.
    pub flushes: u64,
}

impl Info {
    /// Refuses a server that cannot keep locks, or not for a client that takes it for a Cluster's node or not.
    pub fn parse(text: &str, endpoint: &Endpoint, in_cluster: bool) -> Result<Self, StoreError> {
        let fields: HashMap<_, _> = text.lines().filter_map(|line| line.split_once(':')).collect();
        let field = |name: &str| fields.get(name).copied().unwrap_or_default();
        let number = |name| field(name).parse().unwrap_or(0_u64);
        let part = |line: &str, name| line.split(',').find_map(|part| part.strip_prefix(name)?.parse::<u64>().ok());

        let version: Vec<u32> = field("redis_version").split('.').map_while(|part| part.parse().ok()).collect();
        let misfit = match [field("redis_mode"), field("server_mode")].concat().as_str() {
            _ if !version.is_empty() && version[..] < [6, 2][..] => "is older than 6.2, the oldest that works",
            // Its Lua packs and prints integers in 32 bits, which would cut times and sequences short.
            _ if field("arch_bits") == "32" => "is a 32-bit build; locks need a 64-bit one",
            "sentinel" => "is a Sentinel; write the URL like `redis+sentinel://host:26379,host:26379/name`",
            "cluster" if !in_cluster => "is a node of a Cluster; start the URL with `redis+cluster://`",
            _ => "",
        };
        if !misfit.is_empty() {
            return Err(StoreError::setting(format!("Redis at {endpoint} {misfit}")));
        }
        if field("role") == "slave" {
            return Err(StoreError::unavailable(format!("Redis at {endpoint} is a replica; locks need the primary")));
        }

        let replicas = (0..).map_while(|index| fields.get(&*format!("slave{index}")));
        let lags: Vec<_> = replicas.filter(|it| it.contains("state=online")).map(|it| part(it, "lag=")).collect();
        let policy = field("maxmemory_policy");
        // It is the difference of two times in whole seconds, so up to one too high.
        let uptime = number("uptime_in_seconds").saturating_sub(1) * 1000;
        Ok(Self {
            run: short_id(field("run_id")),
            history: short_id(field("master_replid")),
            earlier_history: short_id(field("master_replid2")),
            started_by: field("server_time_usec").parse().ok().map(|time: u64| (time / 1000).saturating_sub(uptime)),
            eviction: (number("maxmemory") > 0 && policy != "noeviction").then(|| policy.to_owned()),
            evicted: number("evicted_keys"),
            has_replica: !lags.is_empty(),
            replica_answers: lags.iter().any(|lag| lag.unwrap_or(0) <= 1),
            flushes: ["cmdstat_flushall", "cmdstat_flushdb"].iter().filter_map(|it| part(field(it), "calls=")).sum(),
        })
    }
}
