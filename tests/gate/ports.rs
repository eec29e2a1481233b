//! Ports of the host's loopback: those that a session may reach, and those that lead into it.

use std::net::{Ipv4Addr, TcpListener};

use crate::site::hello;
use crate::support::{Finish, Live, Machine, Server, free_port};

/// Serves the workspace on port 3000 of `address` until the test says go.
fn dev_server(address: &str) -> String {
    format!(
        "python3 -m http.server 3000 --bind {address} >/dev/null 2>&1 &
        curl -fsS --retry 100 --retry-delay 1 --retry-all-errors -o /dev/null localhost:3000 2>/dev/null
        echo ready; read go"
    )
}

#[test]
fn a_published_port_leads_to_a_server_inside_from_127_0_0_1_alone() {
    let machine = Machine::new();
    machine.write("index.html", "from inside");
    machine.outside("head -c 5000000 /dev/urandom > large");
    for address in ["127.0.0.1", "::1", "0.0.0.0"] {
        let port = free_port();
        let session = Live::start(&mut machine.session(&["--publish", &format!("{port}:3000")], &dev_server(address)));
        machine.outside(&format!("curl -fsS 127.0.0.1:{port}")).says("from inside");
        machine.outside(&format!("curl -fsS 127.0.0.1:{port}/large | cmp - large"));
        // This would fail if the session held the port on every address.
        TcpListener::bind((Ipv4Addr::new(127, 0, 0, 2), port)).unwrap();
        session.resume().succeeds();
        assert_eq!(machine.records("start")[0]["published"][0], port);
    }
}

#[test]
fn a_server_inside_takes_no_port_of_the_host() {
    let (machine, server) = (Machine::new(), Server::start(None, hello));
    let script = dev_server("127.0.0.1").replace("3000", &server.address.port().to_string());
    Live::start(&mut machine.session(&[], &script)).resume().succeeds();
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_port_in_use_stops_the_start_and_names_another() {
    let (machine, taken) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    let run = machine.inside(&["--publish", &port], "touch ran").exits(125);
    run.says(&format!("cannot publish port {port}")).says("in use").says(&format!(":{port}."));
    assert!(!machine.has("ran"));
    machine.inside(&["--publish", &format!("{}:{port}", free_port())], "touch ran").succeeds();
}

#[test]
fn no_other_address_can_be_published_on() {
    for flag in ["0.0.0.0:3000", "0.0.0.0:3000:3000", "0", "3000/tcp", "70000"] {
        Machine::new().inside(&["--publish", flag], "true").exits(125).says("always 127.0.0.1");
    }
}

#[test]
fn a_localhost_grant_reaches_that_one_port_and_leaves_the_sessions_own_servers() {
    let (machine, granted, other) = (Machine::new(), Server::start(None, hello), Server::start(None, hello));
    let [port, other_port] = [&granted, &other].map(|server| server.address.port());
    for access in ["", "=tunnel"] {
        let flags = ["--host", &format!("localhost:{port}{access}")];
        let script = format!("for name in localhost 127.0.0.1 [::1]; do curl -gfsS $name:{port}; done");
        machine.inside(&flags, &script).succeeds().says("hellohellohello");
        let refused = machine.inside(&flags, &format!("curl -fsS localhost:{other_port}")).fails("Failed to connect");
        refused.says(&format!("--host localhost:{other_port}`"));
        Live::start(&mut machine.session(&flags, &dev_server("127.0.0.1"))).resume().succeeds();
    }
    assert_eq!(other.connections(), 0);
}

#[test]
fn localhost_is_never_granted_whole() {
    Machine::new()
        .stockade(&["run", "--host", "localhost", "--", "true"])
        .finish()
        .exits(125)
        .says("one port at a time");
}
