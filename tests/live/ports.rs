//! Ports that are published from a running session, and withdrawn.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use crate::shell::{Shell, allow, revoke};
use crate::support::{Machine, free_port};

/// Echoes on `port` of the session's loopback, in the background.
fn start_echo(shell: &mut Shell, port: u16) {
    let server = format!(
        "import os, socket, threading
server = socket.create_server(('127.0.0.1', {port}))
def echo(client):
    while data := client.recv(100): client.send(data)
if os.fork() == 0:
    while True: threading.Thread(target=echo, args=server.accept()[:1]).start()"
    );
    shell.run(&format!("python3 -c \"{server}\"")).succeeds();
}

fn connect(port: u16) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    assert_echoes(&mut stream);
    stream
}

fn assert_echoes(stream: &mut TcpStream) {
    let mut reply = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut reply)).unwrap();
    assert_eq!(&reply, b"ping");
}

#[test]
fn a_revocation_frees_one_port_and_cuts_its_connections_alone() {
    let (machine, first, later) = (Machine::new(), free_port(), free_port());
    let mut shell = Shell::start(&machine, &["--publish", &format!("{first}:3000")]);
    start_echo(&mut shell, 3000);
    allow(&machine, &["--publish", &format!("{later}:3000")]).succeeds();
    let (mut to_first, mut to_later) = (connect(first), connect(later));

    revoke(&machine, &["--publish", &first.to_string()]).succeeds();
    assert_eq!(to_first.read(&mut [0]).unwrap_or(0), 0);
    drop(TcpListener::bind((Ipv4Addr::LOCALHOST, first)).unwrap());
    assert_echoes(&mut to_later);

    revoke(&machine, &["--publish", &format!("{later}:3000")]).succeeds();
    assert_eq!(to_later.read(&mut [0]).unwrap_or(0), 0);
    allow(&machine, &["--publish", &format!("{first}:3000")]).succeeds();
    connect(first);
}

#[test]
fn a_port_that_cannot_be_had_says_why_and_takes_no_other() {
    let (machine, taken, free) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap(), free_port());
    let (taken, flag) = (taken.local_addr().unwrap().port().to_string(), format!("{free}:3000"));
    let _shell = Shell::start(&machine, &[]);
    allow(&machine, &["--publish", &flag, "--publish", &taken]).exits(125).says("in use").says(&format!(":{taken}."));
    revoke(&machine, &["--publish", &flag]).exits(125).says("does not publish");
    allow(&machine, &["--publish", "0.0.0.0:3000"]).exits(125).says("always 127.0.0.1");
    allow(&machine, &["--publish", &flag]).succeeds();
    allow(&machine, &["--publish", &flag]).succeeds().says("already leads");
    allow(&machine, &["--publish", &format!("{free}:4000")]).exits(125).says("Revoke it first");
}

#[test]
fn with_no_network_namespace_only_another_port_is_published_and_withdrawn() {
    let (machine, own, other) = (Machine::new(), free_port(), free_port());
    let mut shell = Shell::start(&machine, &["--isolation", "landlock"]);
    start_echo(&mut shell, own);
    allow(&machine, &["--publish", &format!("{other}:{own}")]).succeeds();
    connect(other);
    revoke(&machine, &["--publish", &other.to_string()]).succeeds().says("stays on the host");
    revoke(&machine, &["--publish", &own.to_string()]).exits(125).says("without --isolation landlock");
}
