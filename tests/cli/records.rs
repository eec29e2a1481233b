use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Finish, Machine, Server, reply, wait_until};

fn with_server() -> (Machine, Server) {
    let (machine, server) = (Machine::new(), Server::start(None, |_| async { reply(200, "hello") }));
    machine.write("p.toml", format!("[hosts.'api.test']\naddress = '{}'", server.address));
    (machine, server)
}

fn latest(machine: &Machine) -> Value {
    machine.stockade(&["sessions", "--json"]).finish().succeeds().json_lines().pop().unwrap()
}

fn log_file(machine: &Machine) -> PathBuf {
    latest(machine)["log"].as_str().unwrap().into()
}

#[test]
fn the_log_says_what_was_decided_and_why() {
    let (machine, _server) = with_server();
    machine.inside(&["-p", "p.toml"], "curl -s 'api.test/a?key=fake-secret'; curl -s other.test; exit 3").exits(3);
    let start = &machine.records("start")[0];
    assert_eq!(
        (&start["version"], &start["profiles"], &start["layers"]["seccomp"]),
        (&json!(1), &json!(["p"]), &json!(true))
    );
    assert_eq!(machine.verdicts(), ["allow granted-host", "deny unlisted-host"]);
    let allowed = &machine.records("decision")[0];
    let action = json!({"verb": "read", "kind": "host", "resource": "http://api.test/a", "environment": "unspecified",
        "branch": null, "reversible": true, "own": false, "tier": 0});
    assert_eq!(allowed["action"], action);
    let outcome = &machine.records("outcome")[0];
    assert_eq!(
        (&outcome["decision"], &outcome["status"], &outcome["bytes_received"]),
        (&allowed["seq"], &json!(200), &json!(5))
    );

    let session = latest(&machine);
    assert_eq!((&session["state"], &session["status"]), (&json!("ended"), &json!(3)));
    let id = session["session"].as_str().unwrap();
    machine.stockade(&["log", &id[id.len() - 6..]]).finish().succeeds().says("does not list").says("--host other.test");
    machine.stockade(&["log", "nonesuch"]).finish().exits(125).says("stockade sessions");
}

#[test]
fn a_decision_is_written_before_its_effect() {
    let machine = Machine::new();
    let logs = machine.state.join("sessions");
    let server = Server::start(None, move |_| {
        let log =
            fs::read(fs::read_dir(&logs).unwrap().next().unwrap().unwrap().path().with_extension("jsonl")).unwrap();
        async { reply(200, log) }
    });
    machine.write("p.toml", format!("[hosts.'api.test']\naddress = '{}'", server.address));
    machine.inside(&["-p", "p.toml"], "curl -s api.test/$((6 * 7))").succeeds().says("http://api.test/42");
}

#[test]
fn an_action_that_cannot_be_logged_is_refused() {
    let (machine, server) = with_server();
    machine.outside("mkfifo pause");
    let script = "curl -s api.test/first file://$PWD/pause api.test/second; touch late";
    let mut session = machine.session(&["-p", "p.toml"], script);
    let child = session.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the first request is done", || machine.stockade(&["log"]).finish().stdout.contains("outcome"));
    fs::remove_file(log_file(&machine)).unwrap();
    machine.outside("timeout 60 sh -c ': > pause'");
    crate::support::Run::from(child.wait_with_output().unwrap()).exits(125).says("hello").says("cannot be recorded");
    assert_eq!(server.seen().iter().map(|seen| seen.target.as_str()).collect::<Vec<_>>(), ["/first"]);
    assert!(!machine.has("late"));
}

#[test]
fn a_session_that_cannot_start_its_log_runs_nothing() {
    let machine = Machine::new();
    machine.write(machine.state.join("sessions"), "");
    machine.inside(&[], "touch marker").exits(125).says("cannot keep state");
    assert!(!machine.has("marker"));
}

#[test]
fn verify_detects_each_change_to_a_log() {
    let (machine, _server) = with_server();
    machine.stockade(&["run", "-p", "p.toml", "--", "curl", "-s", "other.test"]).finish().succeeds();
    let (path, verify) = (log_file(&machine), || machine.stockade(&["verify", "--json"]).finish());
    let whole = fs::read_to_string(&path).unwrap();
    let lines: Vec<&str> = whole.split_inclusive('\n').collect();
    let pick = |order: &[usize]| order.iter().map(|&at| lines[at]).collect::<String>();
    assert_eq!(verify().succeeds().json_lines()[0]["records"], 4);
    for (changed, result) in [
        (whole.replace("\"deny\"", "\"allow\""), "broken"),
        (whole.replace("\"status\":0", "\"status\":1"), "broken"),
        (pick(&[0, 2, 3]), "broken"),
        (pick(&[0, 2, 1, 3]), "broken"),
        (pick(&[0, 1, 2, 3, 3]), "broken"),
        (format!("junk\n{whole}"), "broken"),
        (pick(&[0, 1, 2]), "broken"),
        (whole[..whole.len() - 9].to_owned(), "broken"),
    ] {
        fs::write(&path, changed).unwrap();
        assert_eq!(verify().exits(1).json_lines()[0]["result"], result);
    }
    fs::write(&path, &whole).unwrap();
    verify().succeeds();
    machine
        .write(machine.state.join("log-key.json"), json!({"version": 1, "ed25519_seed": "07".repeat(32)}).to_string());
    verify().exits(1).says("this installation's key");
}

#[test]
fn a_running_session_is_told_from_a_killed_one() {
    let machine = Machine::new();
    let mut child = machine.session(&[], "touch waiting; sleep 100").spawn().unwrap();
    wait_until("the command runs", || machine.has("waiting"));
    machine.stockade(&["verify"]).finish().succeeds().says("still running");
    child.kill().unwrap();
    child.wait().unwrap();
    machine.stockade(&["verify"]).finish().exits(1).says("unfinished");
    assert_eq!(latest(&machine)["state"], "unfinished");
    fs::write(log_file(&machine), "").unwrap();
    machine.stockade(&["verify"]).finish().exits(1).says("was cut off");
}

#[test]
fn control_codes_in_a_record_are_shown_as_text() {
    let machine = Machine::new();
    machine.inside(&[], "true '\u{1b}[2J\u{202e}'").succeeds();
    for listing in ["log", "sessions"] {
        machine.stockade(&[listing]).finish().succeeds().says("\\u{1b}[2J\\u{202e}").never_says("\u{1b}");
    }
}

#[test]
fn a_session_that_needs_no_attention_is_silent() {
    let run = Machine::new().inside(&[], "echo out; echo err >&2").succeeds();
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("out\n", "err\n"));
}

#[test]
fn a_command_s_secrets_are_in_no_record_and_the_rest_of_it_is() {
    let machine = Machine::new();
    machine.write("../p.toml", "commands = [{ match = 'true refused', verdict = 'deny' }]");
    let padded = format!("{} https://me:fake-secret-fake-secret@a.test/", "x".repeat(150));
    for (words, shown) in [
        (&["one\nghp_fakefakefakefakefake two"][..], "two"),
        (&["--password", "fake secret", "--force"], "--force"),
        (&["mysql", "-pfake", "shop"], "shop"),
        (&["postgres://me:fake@db.test/shop"], "@db.test/shop"),
        (&[&padded], "xxx"),
        (&["-H", "Authorization: Bearer $X", "https://a.test/"], "Bearer $X' https://a.test/"),
        (
            &["Add basic authentication, then a cookie: keep it short"],
            "basic authentication, then a cookie: keep it short",
        ),
    ] {
        machine.stockade(&["run", "-p", "../p.toml", "--", "/bin/true", "refused"]).args(words).finish().exits(126);
        for reading in [&["sessions"][..], &["log"], &["report", "--json"]] {
            machine.stockade(reading).finish().succeeds().says(shown).never_says("fake").never_says("secret");
        }
    }
    machine.outside(&format!("! grep -r fake '{}/sessions'", machine.state.display()));
}
