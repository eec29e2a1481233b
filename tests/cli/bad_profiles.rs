//! Whatever cannot be honoured stops the start, with its place, its cause and the next step.

use crate::support::{Finish, Machine};

#[track_caller]
fn assert_refused(machine: &Machine, flags: &[&str], place: &str, says: &str) {
    let run = machine.inside(flags, "touch marker").exits(125).says(place).says(says);
    assert_eq!(run.stderr.matches("stockade: ").count(), 1, "{run:#?}");
    assert!(run.stderr.lines().count() > 1, "no next step in {run:#?}");
    assert!(run.stdout.is_empty() && !machine.has("marker"));
}

#[test]
fn a_bad_profile_names_its_line_and_runs_nothing() {
    let machine = Machine::new();
    let aws = "[credentials.c]\nkind = 'aws'\nrole = 'arn:aws:iam::123456789012:role/r'\n";
    let allow = "allow = [{ actions = ['s3:*'], resources = ['*'] }]\n";
    let huge = format!("allow = [{{ actions = ['s3:*'], resources = ['arn:{}'] }}]", "a".repeat(2048));
    for (text, line, says) in [
        ("version = 1\n[files", 2, "not valid TOML"),
        ("version = 2", 1, "version 1"),
        ("version = 1\n[file]", 2, "Did you mean `files`?"),
        ("[hosts.'a.test']\nacess = 'write'", 2, "Did you mean `access`?"),
        ("[hosts.'a.test']\naccess = 'Write'", 2, "Did you mean `write`?"),
        ("[hosts.api.example.test]", 1, "needs quotes"),
        ("[hosts.'https://a.test/v1']", 1, "Write \"a.test\""),
        ("[hosts.'a.*.test']", 1, "not a supported wildcard"),
        ("[hosts.'a.test']\n[hosts.'A.test.']", 2, "listed twice"),
        ("[hosts.'a.test']\naddress = 'b.test'", 2, "not an IP address"),
        ("[hosts.'a.test']\nca = 'p.toml'", 2, "holds no certificate"),
        ("[hosts.'a.test']\ncredential = 'api'", 2, "no credential `api`"),
        ("[hosts.'a.test']\ninspect = false", 2, "cannot be held to reading"),
        ("[hosts.'a.test']\nroutes = [\n{ match = 'GET /a/**/b' }]", 3, "last segment"),
        ("[hosts.'a.test']\nroutes = [{ match = 'POST /a' }]", 2, "the host is read-only"),
        ("[files]\nread = 'data'", 2, "a list"),
        ("[files]\nsecret = [\n'*.{key,pem}']", 3, "no {a,b}"),
        ("[files]\nread = [\n'.',\n'absent']", 4, "does not exist"),
        ("[files]\nread = ['~']", 2, "whole home"),
        ("[files]\nwrite = ['/']", 2, "whole machine"),
        ("[files]\nwrite = ['/usr']", 2, "system folder"),
        ("[env]\npass = ['*']", 2, "not the name of a variable"),
        ("extends = ['p.toml']", 1, "extends itself"),
        ("extends = ['defualt']", 1, "Did you mean the built-in `default`?"),
        ("[policy]\nfiles = ['absent.cedar']", 2, "cannot read the rules"),
        ("[credentials.c]\nkind = 'asw'", 2, "unknown value `asw`"),
        (aws, 1, "a role needs `allow`"),
        (&format!("{aws}{allow}tll = '1h'"), 5, "Did you mean `ttl`?"),
        (&format!("{aws}{allow}ttl = '5m'"), 5, "15 minutes to 12 hours"),
        (&format!("{aws}{allow}endpoint = 'http://sts.test'"), 5, "loopback only"),
        (&format!("{aws}{huge}"), 4, "AWS takes 2048"),
    ] {
        machine.write("p.toml", text);
        assert_refused(&machine, &["-p", "p.toml"], &format!("p.toml:{line}:"), says);
        machine.stockade(&["profile", "check", "-p", "p.toml"]).finish().exits(125).says(says);
    }
    machine.write("p.toml", "version = 1");
    machine.inside(&["-p", "p.toml"], "touch marker").succeeds();
    assert!(machine.has("marker"));
}

#[test]
fn a_profile_that_cannot_be_read_never_falls_back_to_the_default() {
    let machine = Machine::new();
    machine.write("builds.toml", "");
    machine.write("latin1.toml", b"# caf\xe9\n");
    machine.write("huge.toml", "#".repeat((1 << 20) + 1));
    for (name, says) in [
        ("absent.toml", "No such file"),
        ("builds", "Did you mean builds.toml?"),
        ("latin1.toml", "save it as UTF-8"),
        ("huge.toml", "limit of 1 MiB"),
    ] {
        assert_refused(&machine, &["-p", name], name, says);
    }
    machine.inside(&["-p", "builds.toml"], "true").succeeds();
}

#[test]
fn a_rule_that_does_not_validate_runs_nothing() {
    let machine = Machine::new();
    machine.write("p.toml", "[policy]\nfiles = ['team.cedar']");
    let rule =
        |condition| format!("@id(\"a\") @why(\"b\")\nforbid (principal, action, resource)\nwhen {{ {condition} }};");
    for (text, place, says) in [
        (rule("resource.tier >"), "team.cedar:3", "not valid"),
        (rule("resource.teir > 1"), "team.cedar:3", "did you mean `tier`"),
        ("forbid (principal, action, resource);".into(), "team.cedar", "lacks its @id or @why"),
        (rule("true").replace("\"a\"", "\"unlisted-host\""), "team.cedar", "belongs to another rule"),
    ] {
        machine.write("team.cedar", text);
        assert_refused(&machine, &["-p", "p.toml"], place, says);
    }
    machine.write("team.cedar", rule("resource.tier > 1"));
    machine.inside(&["-p", "p.toml"], "true").succeeds();
}

#[test]
fn a_bad_flag_runs_nothing() {
    let machine = Machine::new();
    machine.inside(&["--host", "a.test=write"], "true").succeeds();
    assert_refused(&machine, &["--host", "a.test=admin"], "--host", "a.test=write");
    assert_refused(&machine, &["--host", "a.test:0"], "--host", "not a port");
    assert_refused(&machine, &["--write", "~/.local"], "the command line", "Stockade's state");
    machine.inside(&["--no-such-flag"], "touch marker").exits(125);
    assert!(!machine.has("marker"));
}

#[test]
fn a_grant_does_not_follow_a_link_that_a_session_could_have_made() {
    let machine = Machine::new();
    let keys = machine.write("../keys/id", "fake-key");
    machine.inside(&[], "ln -s ../keys data").succeeds();
    assert_refused(&machine, &["--read", "data"], "the command line", "a link that a session could have made");
    machine.inside(&["--read", "../keys"], &format!("cat {}", keys.display())).succeeds().says("fake-key");
}

#[test]
fn the_home_and_the_root_are_no_workspace() {
    let machine = Machine::new();
    for (folder, says) in [(machine.home.as_path(), "whole home"), ("/".as_ref(), "whole machine")] {
        machine.session(&[], "echo ran").current_dir(folder).finish().exits(125).says(says).never_says("ran");
    }
    machine.inside(&[], "echo ran").succeeds().says("ran");
}

#[test]
fn a_folder_of_keys_is_no_workspace() {
    let machine = Machine::new();
    for folder in ["../.ssh", "../.aws/sso", "../.config"] {
        machine.session(&[], "true").current_dir(machine.folder(folder)).finish().exits(125).says("holds your keys");
    }
    machine.session(&[], "true").current_dir(machine.folder("../.config/editor")).finish().succeeds();
}

#[test]
fn a_restriction_is_never_dropped_in_silence() {
    let machine = Machine::new();
    let key = machine.write("target/key.json", "fake-key");
    machine.write("p.toml", format!("[files]\nsecret = [{key:?}]"));
    assert_refused(&machine, &["-p", "p.toml"], "target/key.json", "relative to the workspace");

    machine
        .write("p.toml", "files = { secret = ['target/key.json'], sealed = ['.vscode/'] }\nhosts.'a.test'.routes = []");
    assert_refused(&machine, &["-p", "p.toml", "--host", "a.test:443"], "the command line", "would lift the routes");
    machine
        .inside(&["-p", "p.toml"], "mkdir .vscode || cat target/key.json")
        .fails("sealed-file")
        .never_says("fake-key")
        .says("sealed-file");
    assert!(!machine.has(".vscode"));
    machine.inside(&[], "cat target/key.json").succeeds().says("fake-key");

    machine.outside("git init -q ../other");
    machine
        .inside(&["--write", "../other"], "touch ../other/file; touch ../other/.git/hooks/pre-commit")
        .fails("Read-only file system");
    assert!(machine.has("../other/file") && !machine.has("../other/.git/hooks/pre-commit"));
}

#[test]
fn a_key_pasted_into_a_profile_is_not_repeated() {
    let machine = Machine::new();
    machine.write("p.toml", "[credentials.k]\nkind = 'static'\nfrom = 'fake-key'");
    machine.inside(&["-p", "p.toml"], "true").exits(125).says("p.toml:3").says("env = ").never_says("fake-key");
}
