//! A refusal is never a mystery: not to the user afterwards, nor to the agent inside.

use crate::support::Machine;

#[test]
fn a_failure_names_what_a_grandchild_was_refused_and_the_flag_works() {
    let machine = Machine::new();
    let file = machine.write(machine.home.join("data/file"), "granted").display().to_string();
    let out = machine.folder(machine.home.join("out")).display().to_string();
    for (script, flag, path) in [("cat ../data/file", "--read", &file), ("touch ../out/new", "--write", &out)] {
        machine.write("inner.sh", script);
        let nested = "sh -c 'sh inner.sh; exit $?'; exit $?";
        machine.inside(&[], nested).fails("rule unlisted-path").says(&format!("{flag} {path}`"));
        assert_eq!(machine.inside(&[flag, path], nested).succeeds().stderr, "");
    }
    machine.inside(&[], "sh -c 'curl -fs https://other.test/'").fails("--host other.test");
}

#[test]
fn a_secret_and_a_seal_each_say_what_they_are() {
    let machine = Machine::new();
    machine.write("fixtures/test.pem", "public");
    machine.write(".envrc", "");
    machine.inside(&[], "echo >> .envrc").fails("rule sealed-file").says("outside the session");
    let run = machine.inside(&[], "cat fixtures/test.pem").fails("rule read-secret");
    machine.write("../p.toml", run.stderr.split_once("profile:").unwrap().1);
    machine.inside(&["-p", "../p.toml"], "cat fixtures/test.pem").succeeds().says("public");
}

#[test]
fn nothing_is_said_of_a_success_or_of_a_failure_that_is_the_commands_own() {
    let machine = Machine::new();
    machine.write("../data/file", "");
    machine.inside(&[], "cat ../data/file || curl -s other.test").succeeds().never_says("stockade:");
    machine
        .inside(&[], "mkdir -p /tmp/a/b; git --version; cat absent ../absent")
        .fails("No such file")
        .never_says("stockade:");
}

#[test]
fn many_refusals_take_a_few_lines() {
    let machine = Machine::new();
    machine.outside("mkdir ../data; cd ../data; seq 50 | xargs touch");
    let script = "for i in $(seq 50); do cat ../data/$i || curl -s h$i.test; done >/dev/null 2>&1; false";
    let run = machine.inside(&[], script).fails("stockade log").says("stockade learn");
    assert!(run.stderr.lines().count() < 25, "{run:#?}");
}

#[test]
fn an_agent_can_read_what_it_may_do() {
    let machine = Machine::new();
    machine.write(".env", "fake-secret");
    let data = machine.folder(machine.home.join("data")).display().to_string();
    let run = machine.inside(&["--host", "docs.test", "--read", &data], "cat $STOCKADE_README").succeeds();
    run.says("docs.test: GET").says(&format!("{data}: read\n")).says(".env: secret").says("--host NAME");
}
