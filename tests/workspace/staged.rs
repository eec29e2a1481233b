//! `--staged`, `apply` and `discard`.

use nix::sys::signal::Signal;

use crate::project::Project;
use crate::support::{Finish, Live, Run, past_the_watch};

const WORK: &str = "echo x >> README.md; rm -r docs; mkdir new; echo y > new/y; git add new; git commit -qam staged";

fn stage(project: &Project, script: &str) -> Run {
    project.inside(&["--staged"], script).succeeds()
}

#[test]
fn nothing_reaches_the_workspace_until_apply() {
    let project = Project::dirty();
    let before = project.state();
    stage(&project, WORK).says("stockade apply");
    assert_eq!(project.state(), before);
    project.call("diff").says("+x").says("-guide").says("refs/heads/feature");
    project.call("undo").exits(125).says("discard");
    project.outside("git status");
    project.call("apply").succeeds();
    project.outside("git fsck; git log -1; git status --short").says("staged").says("?? notes.txt").never_says(" M ");
    assert!(!project.has("docs"));
    project.call("apply").exits(125).says("no staged changes");
    project.call("undo").succeeds();
    assert_eq!(project.state(), before);
}

#[test]
fn discard_drops_it() {
    let project = Project::dirty();
    let before = project.state();
    stage(&project, "git reset --hard; git clean -fdx");
    project.call("discard").exits(1).says("--yes");
    project.call("discard --yes").succeeds();
    project.call("apply").exits(125);
    assert_eq!(project.state(), before);
    stage(&project, "true").never_says("stockade");
}

#[test]
fn apply_stops_at_newer_work_from_during_or_after_the_session() {
    let project = Project::clean();
    let session = Live::start(
        &mut project
            .session(&["--staged"], "echo s | tee -a one.txt two.txt README.md > /dev/null; echo ready; read go"),
    );
    project.write("one.txt", "during");
    session.resume().succeeds();
    project.write("two.txt", "after");
    let before = project.state();
    project.call("apply --yes").exits(1).says("- one.txt").says("- two.txt").never_says("README");
    assert_eq!(project.state(), before);
    project.call("apply README.md").succeeds();
    project.call("apply --overwrite").succeeds();
    assert_eq!(["one.txt", "README.md"].map(|path| project.read(path)), ["one\ns\n", "read\nmore\ns\n"]);
}

#[test]
fn apply_asks_before_it_loses_uncommitted_work() {
    let project = Project::dirty();
    stage(&project, "git reset -q --hard; rm notes.txt README.md; mv drafts ideas; rm -r build");
    let asked = project.call("apply").exits(1).says("- notes.txt").says("- src/dirty.py");
    asked.never_says("README").never_says("idea").never_says("build");
    project.call("apply --yes").succeeds();
    assert!(!project.has("notes.txt"));
}

#[test]
fn apply_holds_the_whole_change_to_the_rules_whatever_the_watch_saw() {
    let project = Project::clean();
    project.write(".env", "mine");
    let plant = past_the_watch(
        "[write(name, 'x') for name in ['src/.envrc', 'a.key', 'n/.git/hooks/pre-push', 'main.tf', 'plain']]",
    );
    stage(&project, &format!("! cat .env; git init -q n; git -C n config core.fsmonitor 'touch ~/fired'; {plant}"));
    project.call("apply").succeeds().says("- src/.envrc").says("- a.key").says("set aside");
    project.outside("git -C n status");
    assert!(
        ["src/.envrc", "a.key", "n/.git/hooks/pre-push", "main.tf", "../fired"].iter().all(|path| !project.has(path))
    );
    project.review("approve").succeeds();
    assert!(project.has("main.tf") && project.has("plain"));
}

#[test]
fn apply_respects_a_protected_branch() {
    let project = Project::clean();
    project.outside("git switch -q main");
    project.write("../p.toml", "git.on_protected = 'deny'");
    for (script, status) in [("echo x > x", 1), ("git switch -qc mine; echo x > x", 0)] {
        project.inside(&["--staged", "-p", "../p.toml"], script).succeeds();
        project.call("apply").exits(status);
        assert_eq!(project.has("x"), status == 0);
    }
}

#[test]
fn a_link_does_not_steer_an_apply() {
    let project = Project::clean();
    let canary = project.write("../canary/guide.md", "canary");
    let folder = canary.parent().unwrap().display();
    stage(&project, "echo x > docs/guide.md; echo x > docs/new.md");
    project.outside(&format!("rm -r docs; ln -s {folder} docs"));
    project.call("apply --overwrite --yes").exits(125).says("docs is now a link");
    assert!(project.read(&canary) == "canary" && !project.has("../canary/new.md"));
    project.outside("rm docs");
    project.call("apply --overwrite").succeeds();
    assert_eq!(project.read("docs/new.md"), "x\n");
}

#[test]
fn the_changes_of_a_killed_session_are_kept() {
    let project = Project::clean();
    let session = Live::start(&mut project.session(&["--staged"], "echo x > x; echo ready; read go"));
    session.signal(Signal::SIGKILL);
    session.finish();
    project.stockade(&["apply"]).finish().succeeds();
    assert!(project.has("x"));
}

#[test]
fn apply_asks_about_lost_edits_commits_and_stashes_and_about_nothing_else() {
    let template = Project::dirty();
    template.outside("git pack-refs --all; echo newer >> one.txt; git stash -q -- one.txt");
    for (script, lost) in [
        ("git checkout -q src/dirty.py; echo more >> src/dirty.py", Some("- src/dirty.py")),
        ("git branch -D lonely", Some("- refs/heads/lonely")),
        ("git branch -f main v1", Some("- refs/heads/main")),
        ("git stash drop 1", Some("- stash@{1}")),
        ("git gc -q; git branch -D merged; echo more >> src/dirty.py; git commit -qam x", None),
        ("git stash -qu", None),
    ] {
        let project = template.copy();
        stage(&project, script);
        project.call("apply").exits(lost.is_some().into()).says(lost.unwrap_or("Applied"));
    }
}
