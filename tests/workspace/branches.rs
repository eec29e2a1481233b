//! Work on a protected branch.

use crate::project::Project;
use crate::support::Finish;

fn on_main() -> Project {
    let project = Project::clean();
    project.outside("git switch -q main");
    project
}

#[test]
fn it_is_said_once_and_only_of_work() {
    let project = on_main();
    let run = project.run("echo a > a; echo b > b; git add .; git commit -qm x").succeeds();
    assert_eq!(run.stderr.matches("protected branch main").count(), 1, "{run:?}");
    project.run("git status; make; git switch -q feature; echo c > c").succeeds().never_says("protected");
    project.outside("git switch -qc release/1");
    project.run("echo d > d").succeeds().says("protected branch release/1");
    project.under("git.on_protected = 'allow'", "echo e > e").finish().succeeds().never_says("protected");
}

#[test]
fn a_profile_can_refuse_it() {
    let project = on_main();
    let (before, run) = (project.state(), |script| project.under("git.on_protected = 'deny'", script).finish());
    for script in ["echo x >> README.md", "touch new", "git commit --allow-empty -m x", "git merge lonely"] {
        run(script).fails("git switch -c");
        assert_eq!((project.state(), project.verdicts()), (before.clone(), vec!["deny protected-branch".into()]));
    }
    run("make; git switch -qc mine; echo x >> README.md; git commit -qam x").succeeds();
}

#[test]
fn the_watch_and_the_gate_protect_the_same_names() {
    let project = on_main();
    let profile = "git = { on_protected = 'deny', protected = ['!release/scratch'] }";
    for branch in ["release/2/x", "Master"] {
        project.outside(&format!("git switch -qc {branch}"));
        project.under(profile, "touch new").finish().fails("git switch -c");
    }
    project.outside("git switch -qc release/scratch");
    project.under(profile, "touch new").finish().succeeds();
}
