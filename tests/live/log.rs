//! Reading records: the folded log, its filters, following it, and the sessions of one workspace.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use crate::shell::{Shell, allow};
use crate::support::{Finish, Machine, Run};

fn log(machine: &Machine, flags: &[&str]) -> Run {
    machine.stockade(&["log"]).args(flags).finish()
}

/// With a program whose runs are logged, as those of a known reader such as `true` are not.
fn machine() -> Machine {
    let machine = Machine::new();
    machine.outside("cp /bin/true step");
    machine
}

/// Twenty commands, a refused request, a refused write, and two more commands.
fn busy_machine() -> Machine {
    let machine = machine();
    let script = "for i in $(seq 20); do ./step; done; curl -s https://unlisted.test; echo > .envrc; ./step; ./step";
    machine.stockade(&["run", "--", "bash", "-c", script]).finish().succeeds();
    machine
}

#[test]
fn a_run_of_ordinary_commands_is_one_line_unless_all_are_asked_for() {
    let machine = busy_machine();
    let folded = log(&machine, &[]).succeeds().says("commands (step 20, ").says("unlisted.test").says("exit 0");
    assert_eq!(folded.stdout.matches("execute step").count(), 2, "{folded:#?}");
    assert_eq!(log(&machine, &["--all"]).succeeds().stdout.matches("execute step").count(), 22);
    let stored = machine.stockade(&["sessions", "--json"]).finish().json_lines().remove(0);
    assert_eq!(log(&machine, &["--json"]).stdout, fs::read_to_string(stored["log"].as_str().unwrap()).unwrap());
}

#[test]
fn filters_keep_the_decisions_of_a_verdict_and_a_kind() {
    let machine = busy_machine();
    let rules = |flags: &[&str]| {
        let records = log(&machine, &[flags, &["--json"]].concat()).succeeds().json_lines();
        Vec::from_iter(records.iter().map(|record| record["rule"].as_str().unwrap().to_owned()))
    };
    assert_eq!(rules(&["--verdict", "deny"]), ["unlisted-host", "sealed-file"]);
    assert_eq!(rules(&["--verdict", "deny,review", "--kind", "source"]), ["sealed-file"]);
    assert_eq!(rules(&["--verdict", "review"]), [""; 0]);
    log(&machine, &["--kind", "host"]).succeeds().says("unlisted.test").never_says("step");
    assert_eq!(log(&machine, &["--kind", "command"]).stdout.matches("execute step").count(), 22);
    log(&machine, &["--verdict", "denied"]).exits(125).says("allow, review, deny");
    log(&machine, &["--kind", "file"]).exits(125).says("source");
}

#[test]
fn many_calls_of_exec_fold_and_a_grant_does_not() {
    let machine = machine();
    machine.folder("../data");
    let shell = Shell::start(&machine, &[]);
    for _ in 0..10 {
        machine.stockade(&["exec", "--", "./step"]).finish().succeeds();
    }
    allow(&machine, &["--read", "~/data"]).succeeds();
    shell.exit(0);
    let folded = log(&machine, &[]).succeeds().says("step 10").says("exec 10").says("allow --read");
    assert!(folded.stdout.lines().count() < 12, "{folded:#?}");
}

#[test]
fn following_shows_records_as_they_come_and_ends_with_the_session_even_if_that_is_killed() {
    for is_killed in [false, true] {
        let machine = machine();
        let mut shell = Shell::start(&machine, &[]);
        let mut follower = machine.stockade(&["log", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(follower.stdout.take().unwrap());
        let mut await_line = |text| assert!(output.by_ref().lines().any(|line| line.unwrap().contains(text)), "{text}");
        await_line("start");
        shell.run("./step").succeeds();
        await_line("step");
        if is_killed {
            drop(shell);
        } else {
            shell.exit(3);
            await_line("exit 3");
        }
        assert!(follower.wait().unwrap().success());
        assert_eq!(log(&machine, &["--follow", "--json"]).succeeds().stdout, log(&machine, &["--json"]).stdout);
    }
}

#[test]
fn following_ends_when_its_reader_has_gone() {
    let machine = machine();
    let _shell = Shell::start(&machine, &[]);
    let mut follower = machine.stockade(&["log", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(follower.stdout.take().unwrap()).lines().next().unwrap().unwrap().contains("start"));
    assert!(follower.wait().unwrap().success());
}

#[test]
fn sessions_can_be_narrowed_to_this_workspace() {
    let machine = machine();
    machine.inside(&[], ": here").succeeds();
    machine.session(&[], ": there").current_dir(machine.folder("../other")).finish().succeeds();
    machine.stockade(&["sessions"]).finish().says(": here").says(": there");
    machine.stockade(&["sessions", "--here"]).finish().says(": here").never_says(": there");
    assert_eq!(machine.stockade(&["sessions", "--here", "--json"]).finish().json_lines().len(), 1);
}
