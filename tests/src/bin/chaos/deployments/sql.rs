//! One PostgreSQL or MySQL server, with its default durability.

use lock_tests::{MySql, Postgres, Server};

use crate::{
    faults::{Fault, Nodes},
    scene::Deployment,
};

/// All but the mark, which never ends.
const ROWS: &str = "SELECT name FROM lock_runtime_locks WHERE ends_at < 9223372036854775807";

impl Nodes for Postgres {
    fn node(&mut self, _: usize) -> &mut Server {
        self
    }
}

impl Nodes for MySql {
    fn node(&mut self, _: usize) -> &mut Server {
        self
    }
}

fn lines(rows: &str) -> Vec<String> {
    rows.lines().map(String::from).collect()
}

pub fn postgres() -> Deployment<Postgres> {
    let server = Postgres::start();
    let faults: Vec<Fault<Postgres>> = vec![
        Fault::of_servers("crash the server", |scene| {
            scene.servers.crash();
            scene.restart(&[0]);
        }),
        Fault::of_servers("end every session", |scene| {
            scene.servers.query(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                 WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
            );
        }),
        Fault::of_servers("stall every write", |scene| {
            let seconds = scene.span().as_secs_f64();
            scene.servers.query(&format!("LOCK TABLE lock_runtime_locks IN SHARE MODE; SELECT pg_sleep({seconds})"));
        }),
    ];
    let (url, addresses) = ("postgres://postgres@{hosts}/postgres", vec![server.address()]);
    Deployment::new(server, url, addresses, faults, |server| lines(&server.query(ROWS)))
}

pub fn mysql() -> Deployment<MySql> {
    let server = MySql::start();
    let faults: Vec<Fault<MySql>> = vec![
        Fault::of_servers("crash the server", |scene| scene.restart(&[0])),
        Fault::of_servers("pause the server", |scene| scene.pause(&[0])),
        Fault::of_servers("stall every write", |scene| {
            let seconds = scene.span().as_secs_f64();
            scene.servers.query(&format!("LOCK TABLES lock_runtime_locks READ; DO SLEEP({seconds})"));
        }),
    ];
    let (url, addresses) = ("mysql://root@{hosts}/app", vec![server.address()]);
    Deployment::new(server, url, addresses, faults, |server| lines(&server.query(ROWS)))
}
