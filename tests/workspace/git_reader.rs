//! Git's files are parsed by a confined helper process, which an unchanged repository does not need.

use crate::project::Project;
use crate::support::{Finish, Run, binary, wait_until};

const STARTED: &str = r#"["stockade", "git-reader"]"#;

fn traced(project: &Project, flags: &[&str], script: &str) -> (Run, String) {
    let mut strace = project.command("strace");
    strace.args(["-fy", "-o", "../trace"]).args(flags).arg(binary()).args(["run", "--", "sh", "-ec", script]);
    (strace.finish(), project.read("../trace"))
}

/// Runs sessions until the cache has all that it needs, which waits for the files' times to settle.
fn warm_up(project: &Project) {
    wait_until("a session needs neither the reader nor the reflog", || {
        let (run, trace) = traced(project, &["--seccomp-bpf", "--trace=execve,openat2"], "true");
        run.succeeds();
        !trace.contains(STARTED) && trace.lines().all(|line| !line.contains("logs/HEAD") || line.contains("O_PATH"))
    });
}

#[test]
fn objects_are_opened_only_by_a_confined_process() {
    let project = Project::clean();
    project.outside("echo own > prod.tfvars; git add .; git commit -qm own; git gc -q");
    let calls = "--trace=execve,landlock_restrict_self,seccomp,openat,openat2";
    let (run, trace) = traced(&project, &[calls], "echo edited >> prod.tfvars");
    run.succeeds().says("set aside");
    let opens: Vec<_> = trace.lines().filter(|line| line.contains(" = ") && line.ends_with(".pack>")).collect();
    assert!(!opens.is_empty(), "{trace}");
    for open in opens {
        let process = open.split(' ').next();
        let earlier = trace.lines().take_while(|line| *line != open).filter(|line| line.split(' ').next() == process);
        let earlier: String = earlier.collect();
        for step in [STARTED, "/* 0 vars */", "landlock_restrict_self(", "seccomp("] {
            assert!(earlier.contains(step), "no {step} before {open}");
        }
    }
}

#[test]
fn nothing_runs_if_the_reader_cannot_be_confined() {
    let project = Project::clean();
    for call in ["landlock_restrict_self", "seccomp", "capset"] {
        let flags = [format!("--trace={call}"), format!("--inject={call}:error=EPERM")];
        let (run, _) = traced(&project, &[&flags[0], &flags[1]], "touch marker");
        run.exits(125).says("the git reader could not be confined");
        assert!(!project.has("marker"));
    }
    project.run("touch marker").succeeds();
}

#[test]
fn the_cache_holds_no_login_and_hides_no_change() {
    let project = Project::clean();
    project.write(".env", "KEY=fake-secret\n");
    project.outside("git remote set-url origin https://me:fake-login@forge.test/app.git; mkdir checks");
    warm_up(&project);
    project
        .outside(&format!("cd '{}'; find . -name git.bin | grep .; ! grep -r fake-login .", project.state.display()));
    let look = "cat .git/config .git/logs/HEAD; touch checks/first; cat .env";
    project.run(look).fails("Permission denied").says("https://forge.test/app.git").never_says("fake-");
    assert!(project.has("checks/first"));

    project.outside(
        "git add .env; git config core.hooksPath checks
        git update-ref -m 'pull https://fake-login@forge.test/pulled' HEAD HEAD^",
    );
    project.run("cat .env .git/logs/HEAD").succeeds().says("fake-secret").says("/pulled").never_says("fake-login");
    project.run("touch checks/second").fails_with_one_of(&["Read-only", "sealed"]);
}

#[test]
fn a_damaged_cache_is_only_slower() {
    let project = Project::clean();
    project.write(".env", "KEY=fake-secret\n");
    warm_up(&project);
    project.outside(&format!("find '{}' -name git.bin -exec truncate -s 40 {{}} +", project.state.display()));
    let (run, trace) = traced(&project, &["--seccomp-bpf", "--trace=execve"], "git config user.name; cat .env");
    run.fails("Permission denied").says("Test");
    assert!(trace.contains(STARTED), "{trace}");
}
