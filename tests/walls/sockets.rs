//! The socket calls that the watch carries out give what they give with no sandbox.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;

use crate::support::{Daemon, Finish, Machine, binary, free_port};

const SEEDS: &str = "300";

fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let echo = |mut client: std::net::TcpStream| {
        let mut bytes = [0; 64];
        while let Ok(length @ 1..) = client.read(&mut bytes) {
            let _ = client.write_all(&bytes[..length]);
        }
    };
    thread::spawn(move || {
        listener.incoming().take(10_000).flatten().for_each(|client| drop(thread::spawn(move || echo(client))))
    });
    port
}

/// `wrapper` is a command that starts Stockade, and `kind` is for the script.
fn gives_the_same_as_outside(wrapper: &[&str], flags: &[&str], kind: &str) {
    let (machine, port) = (Machine::new(), echo_server().to_string());
    machine.write("sockets.py", include_str!("sockets.py"));
    let script = ["/usr/bin/python3", "sockets.py", &port, SEEDS, kind];
    let outside = machine.command(script[0]).args(&script[1..]).finish().succeeds().says("EINPROGRESS ok EISCONN\n");
    let mut session = machine.command(wrapper[0]);
    session.args(&wrapper[1..]).arg(binary()).args(["run", "--host", &format!("localhost:{port}=tunnel")]);
    let inside = session.args(flags).arg("--").args(script).finish().succeeds();
    let differing =
        Vec::from_iter(outside.stdout.lines().zip(inside.stdout.lines()).filter(|(one, other)| one != other));
    assert!(
        differing.is_empty(),
        "{} differ. Outside, and then inside: {:#?}",
        differing.len(),
        &differing[..differing.len().min(8)]
    );
    assert_eq!(outside.says("echo: b'hello'").stdout, inside.stdout);
}

#[test]
fn random_calls_give_the_same_as_outside() {
    gives_the_same_as_outside(&["env"], &[], "copied");
}

#[test]
fn random_calls_give_the_same_with_landlock_alone() {
    gives_the_same_as_outside(&["env"], &["--isolation", "landlock"], "copied");
}

/// Docker's default filter refuses that call.
#[test]
fn random_calls_give_the_same_where_sockets_are_lent() {
    let strace =
        ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "--trace=pidfd_getfd", "--inject=pidfd_getfd:error=EPERM"];
    gives_the_same_as_outside(&strace, &["--isolation", "landlock"], "lent");
}

#[test]
fn redis_cli_reaches_a_granted_port_and_no_other() {
    let (machine, port) = (Machine::new(), free_port().to_string());
    let mut server = machine.command("redis-server");
    server.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).stdout(Stdio::null());
    let ping = || machine.command("redis-cli").args(["-p", &port, "ping"]).finish().stdout == "PONG\n";
    let _server = Daemon::start_until(&mut server, ping);
    machine.write(
        "../p.toml",
        format!("hosts.'cache.test:6379' = {{ address = '127.0.0.1:{port}', access = 'write', inspect = false }}"),
    );
    let script = format!("redis-cli -p {port} set name value; redis-cli -h cache.test get name");
    for mode in ["full", "landlock"] {
        let flags = ["--isolation", mode, "-p", "../p.toml", "--host", &format!("localhost:{port}=tunnel")];
        assert_eq!(machine.inside(&flags, &script).succeeds().stdout, "OK\nvalue\n");
        machine.inside(&flags[..2], &script).fails("Connection refused");
    }
}
