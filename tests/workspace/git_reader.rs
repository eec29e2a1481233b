//! Git's files are parsed by a confined helper process, which an unchanged repository does not need.

use crate::project::Project;
use crate::support::{Finish, Run, binary, wait_until};

const STARTED: &str = r#"["stockade", "git-reader"]"#;

/// It plans a session as `run` does, and unlike `run` lets an unprivileged strace read its calls.
const EXPLAIN: &[&str] = &["explain", "--", "true"];

fn traced(project: &Project, flags: &[&str], arguments: &[&str]) -> (Run, String) {
    let mut strace = project.command("strace");
    strace.args(["-f", "-s200", "-o", "../trace"]).args(flags).arg(binary()).args(arguments);
    (strace.finish(), project.read("../trace"))
}

fn parses_anything(project: &Project, arguments: &[&str]) -> bool {
    let (run, trace) = traced(project, &["--seccomp-bpf", "--trace=execve,openat2"], arguments);
    run.succeeds();
    trace.contains(STARTED) || trace.lines().any(|line| line.contains("logs/HEAD") && !line.contains("O_PATH"))
}

/// The cache takes a file only once its change time has settled.
fn warm_up(project: &Project) {
    assert!(parses_anything(project, EXPLAIN));
    wait_until("planning needs neither the reader nor the reflog", || !parses_anything(project, EXPLAIN));
    assert!(!parses_anything(project, &["run", "--", "true"]));
}

#[test]
fn packs_are_read_only_by_a_confined_process() {
    let project = Project::clean();
    project.outside("git gc -q");
    project.inside(&["--staged"], "echo replaced > README.md").succeeds();
    let calls = "--trace=execve,landlock_restrict_self,seccomp,openat,openat2,getdents64";
    let (run, trace) = traced(&project, &[calls], &["apply"]);
    // Only the pack shows that the old content is committed, and so no loss.
    run.succeeds().says("Applied");
    let calls_of = |line: &str| {
        let own = trace.lines().filter(|other| other.split(' ').next() == line.split(' ').next());
        own.collect::<String>()
    };
    let supervisor = calls_of(&trace);
    assert!(supervisor.contains(".git/HEAD") && !supervisor.contains(".pack"), "{supervisor}");
    let readers = trace.lines().filter(|line| line.contains(STARTED)).map(calls_of);
    let before_packs: Vec<_> = readers.filter_map(|calls| Some(calls.split_once("getdents64")?.0.to_owned())).collect();
    assert!(!before_packs.is_empty(), "{trace}");
    for calls in before_packs {
        for step in ["/* 0 vars */", "landlock_restrict_self(", "seccomp("] {
            assert!(calls.contains(step), "no {step} in {calls}");
        }
    }
}

#[test]
fn nothing_runs_if_the_reader_cannot_be_confined() {
    let project = Project::clean();
    for call in ["landlock_restrict_self", "seccomp", "capset", "close_range"] {
        let flags = [format!("--trace={call}"), format!("--inject={call}:error=EPERM")];
        let (run, _) = traced(&project, &[&flags[0], &flags[1]], &["run", "--", "touch", "marker"]);
        run.exits(125).says("the git reader could not be confined");
        assert!(!project.has("marker"));
    }
    project.run("touch marker").succeeds();
}

#[test]
fn the_cache_holds_no_login_and_hides_no_change() {
    let project = Project::clean();
    project.write(".pgpass", "KEY=fake-secret\n");
    project.outside("git remote set-url origin https://me:fake-login@forge.test/app.git; mkdir checks");
    warm_up(&project);
    project
        .outside(&format!("cd '{}'; find . -name git.bin | grep .; ! grep -r fake-login .", project.state.display()));
    let look = "cat .git/config .git/logs/HEAD; touch checks/first; cat .pgpass";
    project.run(look).fails("Permission denied").says("https://forge.test/app.git").never_says("fake-");
    assert!(project.has("checks/first"));

    project.outside(
        "git add .pgpass; git config core.hooksPath checks
        git update-ref -m 'pull https://fake-login@forge.test/pulled' HEAD HEAD^",
    );
    project.run("cat .pgpass .git/logs/HEAD").succeeds().says("fake-secret").says("/pulled").never_says("fake-login");
    project.run("touch checks/second").fails_with_one_of(&["Read-only", "sealed"]);
}

#[test]
fn a_damaged_cache_is_only_slower() {
    let project = Project::clean();
    project.write(".pgpass", "KEY=fake-secret\n");
    warm_up(&project);
    project.outside(&format!("find '{}' -name git.bin -exec truncate -s 40 {{}} +", project.state.display()));
    assert!(parses_anything(&project, EXPLAIN));
    project.run("git config user.name; cat .pgpass").fails("Permission denied").says("Test");
}
