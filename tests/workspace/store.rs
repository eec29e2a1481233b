//! What the journal costs, and what happens when it has no room.

use crate::project::Project;
use crate::support::{Finish, binary};

fn kibibytes_kept(project: &Project) -> u64 {
    let script =
        format!("du -skc '{}'/workspaces/*/journals/* 2>/dev/null | tail -1 | cut -f1", project.state.display());
    project.outside(&script).stdout.trim().parse().unwrap()
}

#[test]
fn only_what_changes_is_saved_and_holes_take_no_room() {
    let project = Project::empty();
    project.outside(
        "head -c 4M /dev/urandom > large; mkdir target; cp large target; truncate -s 20G sparse; echo end >> sparse",
    );
    project.run("cat large > /dev/null").succeeds();
    project.call("undo").succeeds().says("changed nothing");
    assert_eq!(kibibytes_kept(&project), 0);
    project.run(": > sparse; : > target/large").succeeds();
    assert!(kibibytes_kept(&project) < 100);
    project.call("undo").succeeds();
    project
        .outside("stat -c %s sparse; tail -c 4 sparse; test $(du -k sparse | cut -f1) -lt 100")
        .says("21474836484\nend");
}

#[test]
fn a_change_that_would_pass_the_cap_is_refused() {
    let project = Project::empty();
    project.outside("head -c 2M /dev/urandom > large; echo small > small");
    let before = project.tree();
    for script in [": > large", "python3 -c 'import os; os.remove(\"large\")'", "mv large other"] {
        project.under("limits.journal = '1MiB'", script).finish().fails("not-saved").says("past its cap");
        assert_eq!(project.tree(), before);
    }
    project.under("limits.journal = '1MiB'", ": > small").finish().succeeds();
}

#[test]
fn a_change_is_refused_when_the_disk_is_full() {
    let project = Project::empty();
    project.outside("head -c 2M /dev/urandom > large; echo small > small; mkdir ../small-disk");
    let script = "mount -t tmpfs -o size=1M none ../small-disk; export STOCKADE_HOME=$PWD/../small-disk/state
        exec unshare --map-user=1000 --map-group=1000 \"$0\" run -- sh -c ': > small; : > large'";
    let run = project.command("unshare").args(["-rm", "sh", "-ec", script]).arg(binary()).finish();
    run.fails("No space left").says("stockade prune");
    project.outside("test ! -s small; test $(stat -c %s large) = 2097152");
}

#[test]
fn the_oldest_journals_make_way_and_prune_removes_the_rest() {
    let project = Project::empty();
    let sessions = ["a", "b", "c"].map(|name| {
        project.outside(&format!("head -c 400K /dev/urandom > {name}"));
        project.under("limits.journal = '1MiB'", &format!(": > {name}")).finish().succeeds();
        project.latest_session()
    });
    project.call(&format!("diff {}", sessions[0])).says("has been removed");
    project.call(&format!("diff {}", sessions[1])).says("a/b");
    project.inside(&["--staged"], "touch staged").succeeds();
    project.call("prune").exits(1).says("2 journals");
    project.call("prune --older-than 1h --yes").succeeds().says("0 journals");
    project.call("prune --all --yes").succeeds().says("2 journals");
    assert!(kibibytes_kept(&project) < 100);
    project.call("apply").succeeds();
}

#[test]
fn the_journal_of_an_idle_session_serves_the_next_one_with_nothing_carried_over() {
    let project = Project::clean();
    let spares = || project.outside(&format!("find '{}' -name spare-journal", project.state.display())).stdout;
    project.under("[files]\nscratch = [\"drafts/\"]", "true").finish().succeeds();
    assert_ne!(spares(), "");
    project.write("drafts/idea.txt", "mine");
    project.run("echo changed > drafts/idea.txt").succeeds();
    assert_eq!(spares(), "");
    project.call("undo --yes").succeeds();
    assert_eq!(project.read("drafts/idea.txt"), "mine");
}

#[test]
fn a_thousand_small_edits_of_one_file_take_little_room() {
    let project = Project::empty();
    project.outside("head -c 75K /dev/urandom | base64 > text");
    let edits = "import os, subprocess
lines = open('text').readlines()
for number in range(1000):
    lines[number] = f'{number}\\n'
    subprocess.run(['true', '--stockade-checkpoint', str(number)])
    open('text', 'w').write(''.join(lines))";
    project.stockade(&["run", "--", "python3", "-c", edits]).finish().succeeds();
    assert!(kibibytes_kept(&project) < 4800);
    project.call("undo --to 501").succeeds();
    project.outside("grep -qx 499 text; ! grep -qx 500 text");
}

#[test]
fn old_sessions_lose_checkpoints_before_they_lose_their_start_and_that_is_said() {
    let project = Project::empty();
    project.outside("echo first > a");
    let churn = "for n in 1 2 3 4 5 6; do head -c 100K /dev/urandom > a; cp a b; rm b; done";
    project.under("limits.journal = '1MiB'", churn).finish().succeeds().never_says("stockade:");
    let (first, left) = (project.latest_session(), project.tree());
    // XFS reserves such space by itself.
    let journals = format!("'{}'/workspaces/*/journals", project.state.display());
    project.outside(&format!("for file in {journals}/{first}/*; do fallocate --keep-size --length 2MiB $file; done"));
    project.under("limits.journal = '1MiB'", churn).finish().succeeds().says("lost some checkpoints");
    project.call("undo").succeeds();
    assert_eq!(project.tree(), left);
    project.call(&format!("undo {first}")).succeeds().says("lost some checkpoints");
    assert_eq!(project.read("a"), "first\n");
}

#[test]
fn prune_frees_what_is_left_of_a_workspace_that_is_gone_and_other_logs_only_if_asked() {
    let project = Project::empty();
    let gone = project.folder("../gone");
    project.session(&[], "head -c 2M /dev/urandom > ~/cache; touch a").current_dir(&gone).finish().succeeds();
    project.run("touch ~/kept b").succeeds();
    project.outside(&format!(
        "rm -r ../gone; for folder in '{}'/workspaces/*/journals; do mkdir $folder/x.removed; done",
        project.state.display()
    ));
    let pruned = project.call("prune --all --yes").succeeds();
    pruned.says("private homes       2.0 MiB to remove").says("/gone").says("4 journals, 1 log, 1 private home");
    assert_eq!(project.call("sessions --json").json_lines().len(), 1);
    project.call("prune --logs --yes").succeeds().says("1 log");
    assert_eq!(project.call("sessions --json").json_lines().len(), 0);
    project.run("test -e ~/kept").succeeds();
}
