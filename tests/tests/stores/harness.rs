//! The harness itself: a fault test proves nothing if its fault never happens.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    time::Duration,
};

use lock_tests::{Flow, PATIENCE, Port, Process, Proxy, block_until, containing};

/// A proxy, and the server's socket behind it.
struct Wire(Proxy, TcpListener);

impl Wire {
    fn new() -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        Self(Proxy::start(server.local_addr().unwrap()), server)
    }

    fn connect(&self) -> (TcpStream, TcpStream) {
        (TcpStream::connect(self.0.address()).unwrap(), self.1.accept().unwrap().0)
    }
}

fn receive(socket: &mut TcpStream, within: Duration) -> Option<String> {
    let mut buffer = [0; 64];
    socket.set_read_timeout(Some(within)).unwrap();
    socket.read(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned())
}

const A_WHILE: Duration = Duration::from_millis(200);

#[test]
fn held_request_stalls_one_connection_and_arrives_after_its_sender_left() {
    let wire = Wire::new();
    let ((mut client, mut server), (mut other_client, mut other_server)) = (wire.connect(), wire.connect());
    let trap = wire.0.hold_next(Flow::Requests, containing("late"));
    client.write_all(b"late").unwrap();
    drop(client);
    block_until("the trap springs", || trap.has_sprung());

    other_client.write_all(b"late too").unwrap();
    assert_eq!(receive(&mut other_server, PATIENCE).unwrap(), "late too");
    assert_eq!(receive(&mut server, A_WHILE), None);
    trap.release();
    assert_eq!(receive(&mut server, PATIENCE).unwrap(), "late");
    assert_eq!((wire.0.requests(), wire.0.connections()), (2, 2));
}

#[test]
fn swallowed_reply_follows_a_forwarded_request() {
    let wire = Wire::new();
    let (mut client, mut server) = wire.connect();
    let trap = wire.0.swallow_reply_to(containing("ask"));
    client.write_all(b"ask").unwrap();
    assert_eq!(receive(&mut server, PATIENCE).unwrap(), "ask");
    server.write_all(b"yes").unwrap();
    block_until("the trap springs", || trap.has_sprung());
    drop(trap);
    assert_eq!(receive(&mut client, A_WHILE), None);
}

#[test]
fn cut_link_closes_and_refuses_until_it_heals() {
    let wire = Wire::new();
    let (mut client, _server) = wire.connect();
    block_until("the connection is open", || wire.0.open_connections() == 1);
    wire.0.cut();
    assert_eq!(receive(&mut client, PATIENCE).unwrap(), "");
    assert_eq!(receive(&mut TcpStream::connect(wire.0.address()).unwrap(), PATIENCE).unwrap(), "");

    wire.0.heal();
    let (mut client, mut server) = wire.connect();
    server.write_all(b"back").unwrap();
    assert_eq!(receive(&mut client, PATIENCE).unwrap(), "back");
}

#[test]
fn reserved_ports_differ() {
    let ports: Vec<_> = (0..300).map(|_| Port::reserve()).collect();
    assert_eq!(ports.iter().map(Port::number).collect::<std::collections::HashSet<_>>().len(), ports.len());
}

#[test]
fn dropped_process_takes_its_children_along() {
    let mut shell = Command::new("sh");
    shell.args(["-c", "sleep 60 & echo started; wait"]).stdout(Stdio::piped());
    let mut process = Process::spawn(&mut shell).unwrap();
    let mut output = process.child().stdout.take().unwrap();
    output.read_exact(&mut [0; 8]).unwrap();
    process.pause();

    let start = std::time::Instant::now();
    drop(process);
    output.read_to_end(&mut Vec::new()).unwrap();
    assert!(start.elapsed() < PATIENCE, "`sleep` kept the pipe open");
}
