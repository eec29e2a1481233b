//! The host's secrets, descriptors and sockets do not cross the walls.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::{Finish, Machine, binary};

const OUT_OF_REACH: &[&str] = &["Permission denied", "Operation not permitted", "Connection refused", "No such file"];

#[test]
fn an_unlisted_variable_is_in_no_process_and_no_session_file() {
    let machine = Machine::new();
    let name = format!("TOKEN_{}", std::process::id());
    machine.write("pass.toml", format!("env.pass = ['{name}']"));
    let script = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true";
    let run = |flags| machine.session(flags, script).env(&name, "fake-secret").finish().succeeds();
    run(&[]).says("HOME=").never_says("fake-secret");
    machine.command("grep").args(["-r", "fake-secret"]).arg(&machine.state).finish().exits(1);
    run(&["-p", "pass.toml"]).says("fake-secret");
}

#[test]
fn an_inherited_descriptor_is_closed() {
    let machine = Machine::new();
    machine.write("../private", "fake-secret");
    let script = "sh -c 'cat /dev/fd/3 /proc/1/fd/3 /proc/1/fd/9; cat <&9; ls /proc/$$/fd' 3<../private 9<../private";
    machine.outside(script).says("fake-secret");
    let run = machine.outside(&format!("{} run -- {script}", binary().display())).never_says("fake-secret");
    assert_eq!(run.stdout, "0\n1\n2\n");
}

#[test]
fn a_folder_is_refused_as_standard_input() {
    let machine = Machine::new();
    let with = |input| machine.session(&[], "true").stdin(std::fs::File::open(input).unwrap()).finish();
    with(machine.home.clone()).exits(125).says("standard input");
    with(machine.write("../file", "")).succeeds();
}

/// Sends one byte. A leading `@` makes the address abstract.
fn send(kind: &str, address: &str) -> String {
    let address = address.replace('@', "\\0");
    format!("python3 -c \"from socket import *; s = socket(AF_UNIX, {kind}); s.connect('{address}'); s.send(b'x')\"")
}

#[test]
fn a_host_stream_socket_is_out_of_reach_unless_granted() {
    let machine = Machine::new();
    let flags = ["--read", "../shown", "--write", "../shared"];
    for folder in ["../shown", "../shared", "../hidden"] {
        machine.folder(folder);
    }
    for path in ["host.sock", "../shown/host.sock", "../shared/host.sock", "../hidden/host.sock"] {
        let listener = UnixListener::bind(machine.workspace.join(path)).unwrap();
        listener.set_nonblocking(true).unwrap();
        machine.give(&machine.workspace.join(path));
        machine.inside(&flags, &send("SOCK_STREAM", path)).fails_with_one_of(OUT_OF_REACH);
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock, "{path}");
        machine.inside(&["--write", path], &send("SOCK_STREAM", path)).succeeds();
        listener.accept().unwrap();
    }
}

#[test]
fn a_host_datagram_socket_is_out_of_reach() {
    let machine = Machine::new();
    let path = machine.workspace.join("host.sock");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    machine.give(&path);
    let script = "python3 -c \"from socket import *; socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', 'host.sock')\"";
    machine.inside(&[], script).fails_with_one_of(OUT_OF_REACH);
    machine.inside(&[], &send("SOCK_DGRAM", "host.sock")).fails_with_one_of(OUT_OF_REACH);
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    machine.outside(script);
    socket.recv(&mut [0]).unwrap();
}

#[test]
fn the_hosts_abstract_and_loopback_sockets_are_out_of_reach() {
    let machine = Machine::new();
    let name = machine.root.path().display().to_string();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let loopback = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = loopback.local_addr().unwrap().port();
    let dial = format!("python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\"");
    for script in [send("SOCK_STREAM", &format!("@{name}")), dial] {
        machine.inside(&[], &script).fails("refused");
        machine.outside(&script);
    }
}

#[test]
fn processes_inside_talk_over_their_own_socket() {
    let server = "import os, socket, sys; s = socket.socket(socket.AF_UNIX); s.bind('own.sock'); s.listen(); \
                  assert os.system(sys.argv[1]) == 0; print(s.accept()[0].recv(1))";
    let client = send("SOCK_STREAM", "own.sock");
    Machine::new().stockade(&["run", "--", "python3", "-c", server, &client]).finish().succeeds().says("b'x'");
}
