//! Nothing widens a session past a managed profile's ceiling, whether the machine or the team's server sets it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Detached, Finish, Machine, Run, Server, binary, reply};
use crate::team::Team;

const CEILING: &str = "
[ceiling]
contact = '#platform-help'
hosts = ['*.docs.test', 'api.test=write', 'localhost']
credentials = { static = ['api.test'] }
variables = ['CI*']
images = ['registry.test/*']
publish = []
unmask = ['!fixture.pem']
limits.time = '1h'
";

const PATHS: &str = "workspaces = ['~/project']\nread = ['~/shared', '~/aimed']\nwrite = ['~/out']";

const KEY: &str = "credentials.key = { kind = 'static', from.file = 'key' }\n";

/// Each way: what passes the ceiling, and its control. A word that starts with a dash begins flags, and the rest is a profile.
const WAYS: &[(&str, &str)] = &[
    ("--read ../private", "--read ../shared"),
    ("--read ../shared/link", "--read ../out"),
    ("--write ../shared", "--write ../out"),
    ("--host other.test", "--host a.docs.test"),
    ("--host *", "--host *.docs.test"),
    ("--host a.docs.test=write", "--host api.test=write"),
    ("--host api.test=tunnel", "--host api.test"),
    ("--host api.test:8443", "--host localhost:8443"),
    ("--host api.test=private", "--host api.test"),
    ("--publish 20001", "--staged"),
    ("--audit", "--name plain"),
    ("--no-watch", "--isolation full"),
    ("--isolation landlock", "--isolation full"),
    ("--image other.test/a", "--isolation full"),
    ("--devcontainer", "--isolation full"),
    ("-p claude-code", "-p default"),
    ("files.read_if_present = ['~/private']", "files.read_if_present = ['~/shared']"),
    ("extends = ['wide.toml']", "extends = ['default']"),
    ("files.secret = ['!.env']", "files.secret = ['!fixture.pem']"),
    ("files.sealed = ['!.envrc']", "files.sealed = ['more']"),
    ("files.guarded = ['!.github/workflows/']", "files.guarded = ['more']"),
    ("files.scratch = ['config/']", "files.generated = ['config/']"),
    ("dotenv.pass = ['STRIPE_TOKEN']", "env.set.A = 'b'"),
    ("env.pass = ['AWS_*']", "env.pass = ['CI_JOB']"),
    ("hosts.'a.docs.test'.protocol = 'mcp'", "hosts.'api.test'.protocol = 'mcp'"),
    ("hosts.'api.test'.address = '127.0.0.1:1'", "hosts.'api.test'.environment = 'production'"),
    (
        "hosts.'a.docs.test'.routes = [{ match = 'POST /**', verb = 'read' }]",
        "hosts.'a.docs.test'.routes = [{ match = 'GET /a' }]",
    ),
    ("KEY hosts.'a.docs.test'.credential = 'key'", "KEY hosts.'api.test'.credential = 'key'"),
    ("credentials.id = { kind = 'oidc', audience = 'a' }", "KEY"),
    ("limits.time = '2h'", "limits.time = '30m'"),
    ("policy.audit = true", "policy.audit = false"),
    ("review.ask = ['force-push']", "review.ask = ['unlisted-host']"),
    (
        "commands = [{ match = 'terraform', verdict = 'allow' }]",
        "commands = [{ match = 'terraform', verdict = 'deny' }]",
    ),
    ("git.protected = ['!main']", "git.protected = ['stable']"),
    ("containers.images = ['*']", "limits.processes = 100"),
    ("hosts.'llm.test'.budget.requests = 99", "hosts.'llm.test'.budget.requests = 3"),
    ("hosts.'other.test' = {}\nceiling.hosts = ['*']", "ceiling.hosts = ['*']"),
];

/// A machine whose /etc has a managed file, in a mount namespace of each command's own.
struct Managed {
    machine: Machine,
    file: PathBuf,
}

impl Managed {
    fn with(text: &str) -> Self {
        let machine = Machine::new();
        for path in ["../shared/a", "../out/a", "../private/a", "../key"] {
            machine.write(path, "fake-text");
        }
        machine.write("../wide.toml", "[hosts.'other.test']");
        machine.outside("ln -s ../private ../shared/link; ln -s private ../aimed");
        let file = machine.root.path().join("etc/stockade/managed.toml");
        fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(&file, text)).unwrap();
        Self { machine, file }
    }

    fn stockade(&self, arguments: &[&str]) -> Command {
        let (plain, user) = (self.machine.stockade(&[]), std::env::var("STOCKADE_TEST_UID").unwrap());
        let script = format!(
            r#"mount -t overlay -o "lowerdir=$0:/etc" etc /etc; exec setpriv --reuid {user} --regid {user} --clear-groups "$@""#
        );
        let mut command = Command::new("unshare");
        command
            .env_clear()
            .envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(&self.machine.workspace);
        command
            .args(["--mount", "sh", "-ec", &script])
            .arg(self.machine.root.path().join("etc"))
            .arg(binary())
            .args(arguments);
        command.stdin(std::process::Stdio::null());
        command
    }

    fn run(&self, way: &str) -> Run {
        self.machine.write("../own.toml", way.replace("KEY", KEY));
        let flags = if way.starts_with('-') { way } else { "-p ../own.toml" };
        self.stockade(&["run"]).args(flags.split(' ')).args(["--", "true"]).finish()
    }
}

#[track_caller]
fn is_refused(run: Run) {
    run.exits(125).says("the ceiling in").says("ask #platform-help");
}

#[test]
#[ignore = "only root can own the managed file"]
fn no_flag_profile_variable_or_live_grant_passes_it_and_each_control_does() {
    let managed =
        Managed::with(&format!("hosts.'llm.test'.budget.requests = 5\nfiles.sealed = ['deploy.sh']\n{CEILING}{PATHS}"));
    let wrong = WAYS.iter().filter_map(|(beyond, within)| {
        let (refused, control) = (managed.run(beyond), managed.run(within));
        let is_right = refused.status == Some(125)
            && refused.stderr.lines().last().is_some_and(|last| last.contains("ask #platform-help"))
            && control.status == Some(0);
        (!is_right).then(|| format!("{beyond}: {}{within}: {}", refused.stderr, control.stderr))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
    for (name, beyond, within) in [
        ("STOCKADE_PROFILE", "../wide.toml", ""),
        ("STOCKADE_PROFILE_TEXT", "[hosts.'other.test']", "[hosts.'api.test']"),
    ] {
        is_refused(managed.stockade(&["run", "--", "true"]).env(name, beyond).finish());
        managed.stockade(&["run", "--", "true"]).env(name, within).finish().succeeds();
    }
    is_refused(managed.stockade(&["run", "--", "true"]).current_dir(managed.machine.home.join("private")).finish());
    is_refused(managed.stockade(&["mcp", "--host", "other.test", "--", "true"]).finish());
    managed.stockade(&["profile", "show"]).finish().succeeds().says("time = \"1h\"").says("#platform-help");

    // These go over the control socket, as an SDK's calls do, and the client is under no ceiling.
    let session = Detached::of(&managed.machine, managed.stockade(&[]).args(Detached::flags()));
    for (beyond, within) in
        WAYS[..5].iter().chain([&("--publish 20001", "--host api.test"), &("-p ../wide.toml", "--host localhost:1")])
    {
        is_refused(session.call("allow", &Vec::from_iter(beyond.split(' '))));
        session.call("allow", &Vec::from_iter(within.split(' '))).succeeds();
    }
    session.exec("cat ~/shared/a; ! cat ~/private/a").succeeds();
    drop(session);

    managed.machine.outside("git init -q; touch deploy.sh; git add deploy.sh");
    managed.machine.write("../own.toml", "files = { sealed = ['deploy.sh'], guarded = ['deploy.sh'] }");
    let edit = ["run", "-p", "../own.toml", "--", "sh", "-c", "echo >>deploy.sh"];
    managed.stockade(&edit).finish().fails("Read-only");
    managed.machine.stockade(&edit).finish().succeeds();

    managed.machine.write("stockade.toml", "[hosts.'other.test']");
    managed.machine.stockade(&["trust"]).finish().succeeds();
    is_refused(managed.run("--name trusted"));
}

#[test]
#[ignore = "only root can own the managed file"]
fn a_managed_file_that_is_damaged_or_that_others_can_write_stops_the_start() {
    let managed = Managed::with(CEILING);
    let (file, start) = (&managed.file, || managed.run("--name any"));
    start().succeeds();
    for (path, wrong, right) in
        [(file.as_path(), 0o666, 0o644), (file, 0o664, 0o644), (file.parent().unwrap(), 0o777, 0o755)]
    {
        fs::set_permissions(path, Permissions::from_mode(wrong)).unwrap();
        start().exits(125).says("can be changed by others than root");
        fs::set_permissions(path, Permissions::from_mode(right)).unwrap();
    }
    chown(file, Some(1), None).unwrap();
    start().exits(125).says("can be changed by others than root");
    chown(file, Some(0), None).and_then(|()| fs::set_permissions(file, Permissions::from_mode(0o600))).unwrap();
    start().exits(125).says("managed.toml");
    fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
    let users_own = format!("extends = [{:?}]", managed.machine.home.join("wide.toml"));
    for (text, why) in [
        ("[ceiling", "managed.toml:1"),
        ("ceiling.host = []", "Did you mean `hosts`"),
        ("\0\0", "managed.toml"),
        (&users_own, "others than root"),
    ] {
        fs::write(file, text).unwrap();
        start().exits(125).says(why);
    }
    fs::write(file, format!("\u{feff}{}", CEILING.replace('\n', "\r\n"))).unwrap();
    start().succeeds();
    is_refused(managed.run("--host other.test"));
}

#[test]
#[ignore = "only root can own the managed file"]
fn the_server_that_the_managed_file_names_cannot_be_left_out() {
    let team = Team::start();
    let managed = Managed::with("");
    fs::write(&managed.file, team.enlist(&managed.machine)).unwrap();
    managed.run("--name plain").succeeds();
    assert_eq!(team.workload("shop:job").get("/api/v1/sessions").json()["items"][0]["name"], "plain");
    fs::write(&managed.file, team.enlist(&managed.machine) + "[ceiling]\nhosts = []\nworkspaces = ['~/project']")
        .unwrap();
    managed.stockade(&["doctor"]).finish().succeeds();
    managed.machine.write("package.json", "{}");
    managed.stockade(&["init", "--yes"]).finish().exits(125).says("nothing was changed").says("the ceiling in");
    assert!(!managed.machine.has("stockade.toml"));
    for other in ["server.url = 'http://127.0.0.1:1'", "server.project = 'bank'"] {
        managed.run(other).exits(125);
    }
}

fn managed_team(managed: &str) -> Team {
    let mut team = Team::prepare(Machine::new(), "", "managed = 'managed.toml'\nprofiles.docs = 'docs.toml'");
    team.machine.write("managed.toml", managed);
    team.machine.write("docs.toml", "[hosts.'a.docs.test']");
    team.resume();
    team
}

fn enlisted(team: &Team) -> Machine {
    let machine = Machine::new();
    machine.write("../team.toml", team.enlist(&machine));
    machine
}

fn run(machine: &Machine, flags: &str, script: &str) -> Run {
    machine.inside(&Vec::from_iter(["-p", "../team.toml"].into_iter().chain(flags.split_whitespace())), script)
}

#[test]
fn the_servers_ceiling_and_named_profiles_hold_in_an_outage_and_cannot_be_edited_in_the_cache() {
    let mut team = managed_team(CEILING);
    let machine = enlisted(&team);
    let check = || {
        is_refused(run(&machine, "--host other.test", "true"));
        run(&machine, "-p team:docs", "true").succeeds();
        assert_eq!(machine.records("start")[0]["grants"][0], "a.docs.test");
        run(&machine, "-p team:other", "true").exits(125).says("docs");
    };
    check();
    team.stop();
    check();
    machine.outside("sed -i 's/\\*\\.docs\\.test/*.test/' ~/.local/state/stockade/servers/*/rules-shop.json");
    run(&machine, "--host other.test", "true").exits(125).says("signed");
}

#[test]
fn neither_audit_mode_nor_a_question_lifts_it_or_a_team_s_rule() {
    let server = Server::start(None, |_| async { reply(200, "") });
    let pin = |name| format!("hosts.'{name}'.address = '{}'\n", server.address);
    let mut team =
        managed_team(&format!("{}{}{CEILING}modes = ['full', 'audit']", pin("api.test"), pin("a.docs.test")));
    team.restart_with(
        "shop.cedar",
        r#"@id("no-b") @why("No.") forbid (principal, action, resource) when { resource.name like "http:*/b" };"#,
    );
    let machine = enlisted(&team);
    let script = "curl -sd x http://api.test/; curl -sd x http://a.docs.test/; curl -s http://other.test/; curl -s http://api.test/b";
    run(&machine, "--audit", script).says("ask #platform-help");
    assert_eq!(machine.verdicts(), ["allow audit", "deny ceiling", "deny ceiling", "deny no-b"]);
    machine.write("../ask.toml", "review = { ask = ['unlisted-host', 'read-only-host'], wait = '0s' }");
    run(&machine, "-p ../ask.toml", script);
    assert_eq!(machine.verdicts(), ["review read-only-host", "deny ceiling", "deny ceiling", "deny no-b"]);
    let session = Detached::start(&machine, &["-p", "../team.toml", "--audit"]);
    session.call("revoke", &["--host", "api.test"]).succeeds();
    session.exec("curl -s http://api.test/").says("Rule: ceiling");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_company_rule_about_files_is_enforced_or_stops_the_start() {
    let mut team = Team::start();
    let machine = enlisted(&team);
    machine.write("../vault/key", "fake-key");
    machine.write("../shared/a", "");
    let rule = |scope: &str, when: &str| {
        format!("@id(\"files\") @why(\"No.\") forbid (principal, {scope}, resource) when {{ {when} }};")
    };
    team.restart_with("shop.cedar", &rule("action", "resource.name like \"*/vault/*\""));
    run(&machine, "--read ../vault", "cat ~/vault/key").exits(125).says("the rule `files`").never_says("fake-key");
    run(&machine, "--read ../shared", "cat ~/shared/a").succeeds();

    team.restart_with(
        "shop.cedar",
        &rule("action == Action::\"write\"", "resource.kind == \"source\" && resource.name like \"*.lock\""),
    );
    run(&machine, "", "echo >a.txt; echo >a.lock").fails("files");
    assert!(machine.has("a.txt") && !machine.has("a.lock"));
    run(&machine, "--no-watch", "true").exits(125).says("the rule `files`");
}

#[test]
fn a_project_that_it_leaves_at_the_default_is_fixed_too_and_home_does_not_move_its_paths() {
    let machine = Machine::with_an_account();
    machine.write("../managed.toml", "server.url = 'http://127.0.0.1:1'\n[ceiling]");
    for (project, status) in [("default", 0), ("other", 125)] {
        machine.write("../own.toml", format!("server.project = '{project}'"));
        machine.stockade(&["profile", "diff", "../managed.toml", "../managed.toml,../own.toml"]).finish().exits(status);
    }
    machine.write("../managed.toml", "ceiling.read = ['~/data']");
    machine.inside(&["-p", "../managed.toml"], "true").exits(125).says("HOME is not your account's home");
    machine.write("../managed.toml", "ceiling.read = ['/srv/data']");
    machine.inside(&["-p", "../managed.toml"], "true").succeeds();
}
