//! No sandbox reaches a control socket, in any mode or under any grant.

use std::os::unix::net::UnixListener;

use crate::support::{Detached, Finish, Machine, binary};

const CONNECT: &str = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
const REFUSALS: &[&str] = &["PermissionError", "FileNotFoundError", "ConnectionRefusedError"];

#[test]
fn another_sessions_socket_is_out_of_reach_even_in_a_granted_folder() {
    let machine = Machine::new();
    // Its state is not that of the sessions below, so they neither mask it nor refuse it as theirs.
    let (shared, flags) = (machine.folder("../shared"), Detached::flags());
    let with_other_state =
        |arguments: &[&str]| machine.stockade(arguments).env("STOCKADE_HOME", shared.join("state")).finish().succeeds();
    let target = with_other_state(&flags.each_ref().map(String::as_str)).json_lines().remove(0);
    let socket = target["socket"].as_str().unwrap();
    machine.outside(&format!("ln {socket} ../shared/linked; ln {socket} linked"));
    let _server = UnixListener::bind(shared.join("ordinary")).unwrap();
    machine.give(&shared.join("ordinary"));

    for mode in [&[][..], &["--isolation", "landlock"], &["--no-watch"]] {
        let connect = |grant: &str, path: &str| {
            machine
                .stockade(&[&["run", "--write", grant], mode, &["--", "python3", "-c", CONNECT, path]].concat())
                .finish()
        };
        let linked = shared.join("linked");
        for path in [socket, linked.to_str().unwrap(), "linked"] {
            connect("../shared", path).fails_with_one_of(REFUSALS);
            connect(path, path).exits(125).says("it is the control socket of a session");
        }
        connect("../shared/ordinary", shared.join("ordinary").to_str().unwrap()).succeeds();
    }
    with_other_state(&["log"]).never_says("control");
    with_other_state(&["stop"]);
}

#[test]
fn its_own_socket_is_out_of_reach_even_beneath_a_grant() {
    let machine = Machine::new();
    machine.folder("../.local/state");
    for flags in [&["--read", "../.local"][..], &["--isolation", "landlock"]] {
        let session = Detached::start(&machine, &[flags, &["--read", binary().to_str().unwrap()]].concat());
        session
            .call("exec", &["--", "python3", "-c", CONNECT, session.socket.to_str().unwrap()])
            .fails_with_one_of(REFUSALS);
        session
            .call("exec", &["--", binary().to_str().unwrap(), "stop"])
            .exits(125)
            .says("a session cannot control itself");
        assert_eq!(session.records("control").len(), 2);
    }
}

#[test]
fn a_command_inherits_no_descriptor_and_cannot_look_into_the_spawner() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    assert_eq!(session.call("exec", &["--", "ls", "/proc/self/fd"]).succeeds().stdout, "0\n1\n2\n3\n");
    session
        .exec("cat /proc/$PPID/comm; readlink -v /proc/$$/fd/0 /proc/$PPID/fd/0")
        .fails("Permission denied")
        .says("stockade-exec")
        .says("pipe:");
}
