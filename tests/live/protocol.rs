//! The control protocol: the calls that no command makes, bad messages, limits, and clients that are slow or dead.

use std::io::Write;
use std::net::Shutdown;

use nix::unistd::{Uid, geteuid};
use serde_json::json;

use crate::client::Client;
use crate::support::{Detached, Finish, Live, Machine, wait_until};

#[test]
fn each_bad_message_gets_its_own_error() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let long = json!({"version": 1, "call": "exec", "command": ["x".repeat(1 << 20)]}).to_string();
    for (line, code, why) in [
        (r#"{"version": 2, "call": "teleport"}"#, "version", "only version 1"),
        (r#"{"call": "status"}"#, "invalid", "lacks \"version\""),
        ("status", "invalid", "cannot read this message"),
        (r#"{"version": 1, "call": "teleport"}"#, "invalid", "teleport"),
        (r#"{"version": 1, "call": "stop", "force": true}"#, "invalid", "force"),
        (r#"{"version": 1, "call": "exec", "command": ["true"], "cwd": "/"}"#, "invalid", "cwd"),
        (r#"{"version": 1, "call": "exec", "command": []}"#, "invalid", "no command"),
        (r#"{"version": 1, "call": "exec", "command": ["a\u0000"]}"#, "invalid", "NUL"),
        (
            r#"{"version": 1, "call": "exec", "command": ["true"], "environment": {"A=": ""}}"#,
            "invalid",
            "name of a variable",
        ),
        (
            r#"{"version": 1, "call": "exec", "command": ["true"], "directory": "absent"}"#,
            "failed",
            "cannot enter the folder",
        ),
        (r#"{"version": 1, "call": "signal", "command": 99, "signal": 15}"#, "not_found", "no command 99"),
        (r#"{"version": 1, "call": "signal", "command": 99, "signal": -1}"#, "invalid", "no signal -1"),
        (
            r#"{"version": 1, "call": "attach", "terminal": {"rows": 0, "columns": 0}}"#,
            "unsupported",
            "no command to attach to",
        ),
        (&long, "too_large", "1 MiB"),
    ] {
        let mut client = Client::connect(&session);
        let _ = client.0.get_mut().write_all(format!("{line}\r\n").as_bytes());
        client.fails(code, why);
    }
    assert_eq!(Client::call(&session, json!({"call": "status"})).succeeds()["session"], session.id);
}

#[test]
fn only_the_owner_is_answered() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let status = session.socket.metadata().unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&status) & 0o77, 0);
    // Modes do not stop root, so the session itself must. Only a test that runs as root can be another user.
    let is_roots = machine.is_root() || !geteuid().is_root();
    let mut client = Client::connect_as(&session, if is_roots { geteuid() } else { Uid::from_raw(0) });
    client.send(&json!({"version": 1, "call": "status"}));
    match is_roots {
        true => client.succeeds(),
        false => client.fails("refused", "only user"),
    };
}

#[test]
fn a_command_takes_a_folder_variables_a_time_limit_and_a_half_closed_input() {
    let machine = Machine::new();
    machine.folder("below");
    let session = Detached::start(&machine, &[]);
    let call = json!({"call": "exec", "command": ["sh", "-c", "echo $WORD ${PWD##*/}; cat"], "directory": "below", "environment": {"WORD": "hello"}});
    let mut client = Client::call(&session, call);
    client.input(b"typed");
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    let (result, output) = client.finish();
    assert_eq!((&result["status"], &output[..]), (&0.into(), &b"hello below\ntyped"[..]));

    let limited = |program, limit| {
        Client::call(&session, json!({"call": "exec", "command": [program, "300"], "timeout_ms": limit})).succeeds()
    };
    assert_eq!(limited("sleep", 50), json!({"type": "result", "status": 124, "signal": 9, "timed_out": true}));
    assert_eq!(limited("true", u64::MAX), json!({"type": "result", "status": 0, "signal": null, "timed_out": false}));
}

#[test]
fn files_are_read_and_written_from_inside_with_the_sessions_walls_and_rules() {
    let machine = Machine::new();
    machine.write("server.key", "fake-secret");
    let outside = machine.write("../outside/notes", "private");
    let session = Detached::start(&machine, &[]);
    let read = |path: &str| Client::call(&session, json!({"call": "read_file", "path": path}));
    let write = |path: &str, pieces: &[&[u8]]| {
        let mut client = Client::call(&session, json!({"call": "write_file", "path": path}));
        pieces.iter().for_each(|piece| client.input(piece));
        client.send(&json!({"type": "eof"}));
        client
    };
    let large = vec![0xff; 700_000];
    write("/tmp/new/file", &[&large, b"end"]).succeeds();
    assert!(read("/tmp/new/file").finish().1 == [&large[..], b"end"].concat());
    write("made", &[]).succeeds();
    assert_eq!(machine.read("made"), "");

    assert_eq!(read(outside.to_str().unwrap()).fails("file", "No such file")["errno"], 2);
    machine.outside("ln -s ../outside/notes link");
    read("link").fails("file", "No such file");
    read("server.key").fails("file", "Permission denied");
    read(".").fails("file", "Is a directory");
    write("/usr/made", &[b"text"]).fails("file", "Read-only");
    write(".envrc", &[b"text"]).fails("file", "sealed");

    let mut cut = Client::call(&session, json!({"call": "write_file", "path": "made"}));
    cut.input(b"half");
    cut.0.get_ref().shutdown(Shutdown::Write).unwrap();
    cut.fails("invalid", "cut off");
    assert_eq!(machine.read("made"), "");
}

#[test]
fn past_the_limit_on_commands_one_more_is_refused_and_stop_still_works() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    let mut waiting: Vec<_> = (0..256).map(|_| Client::exec(&session, "read go")).collect();
    session.exec("true").exits(125).says("already has 256 commands");
    waiting.pop();
    wait_until("there is room again", || session.exec("true").status == Some(0));
    session.call("stop", &[]).succeeds();
    assert!(waiting.into_iter().all(|client| client.succeeds()["status"] == 143));
}

#[test]
fn clients_that_do_not_read_or_write_stall_nothing_and_take_no_memory() {
    let machine = Machine::new();
    let first = Live::start(&mut machine.session(&[], "echo ready; read go"));
    let session = Detached::of(&machine, &mut machine.stockade(&["ps", "--json"]));
    let kibibytes = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", first.id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<u64>().ok())
            .unwrap()
    };
    let busy = "for _ in $(seq 1500); do ./logged; done";
    session.exec("cp /bin/true logged; ./logged").succeeds();
    let before = kibibytes();

    let _silent = Client::connect(&session);
    let _flooded = Client::exec(&session, "head -c 200000000 /dev/zero; touch drained");
    let mut behind = Client::call(&session, json!({"call": "events"}));
    session.exec(busy).succeeds();
    assert!(!machine.has("drained") && kibibytes() < before + 4096, "{before} KiB, and then {}", kibibytes());
    let start = behind.next()["record"]["seq"].as_u64().unwrap();
    assert!((1..1500).all(|later| behind.next()["record"]["seq"] == start + later));
    first.resume().succeeds();
    machine.stockade(&["verify"]).finish().succeeds();
}
