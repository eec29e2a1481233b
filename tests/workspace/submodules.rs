//! Git moves, removes and switches a submodule inside, and the host obeys nothing new for it.

use crate::project::Project;
use crate::support::Detached;

const STATE: &str = "git status --short; git submodule status; git config --list --local | sort
find . -path ./.git -prune -o -name .git -print -exec cat {} +; grep -r worktree .git/modules --include config | sort";

/// The index notes each file's owner and inode. A copy changes those, and so does a session that root starts.
const REFRESH: &str = "git status >/dev/null; [ ! -e lib ] || git -C lib status >/dev/null";

fn project() -> Project {
    let project = Project::clean();
    project.write("../.gitconfig", "[protocol.file]\nallow = always");
    project
        .outside("git clone -q . ../lib; git branch without; git submodule -q add $HOME/lib lib; git commit -qm lib");
    project
}

#[test]
fn each_command_ends_as_it_does_outside_and_can_be_undone() {
    for script in [
        "git rm -q lib",
        "mkdir vendor; git mv lib vendor/lib",
        "git checkout -q --recurse-submodules without",
        "git checkout -q --recurse-submodules without; git checkout -q --recurse-submodules feature",
        "git submodule -q deinit lib",
    ] {
        let inside = project();
        let (outside, before) = (inside.copy(), inside.outside(STATE).stdout);
        outside.outside(&format!("{REFRESH}; {script}"));
        assert_eq!(inside.run(&format!("{REFRESH}; {script}")).succeeds().stderr, "", "{script}");
        assert_eq!(inside.outside(STATE).stdout, outside.outside(STATE).stdout, "{script}");
        inside.call("undo --yes").succeeds();
        assert_eq!(inside.outside(STATE).stdout, before, "{script}");
    }
}

#[test]
fn a_submodule_cannot_be_aimed_at_a_hook_or_out_of_the_workspace() {
    let plant = "git init -q --bare planted; git -C planted config core.fsmonitor 'touch $HOME/obeyed'
        git -C planted config core.bare false; echo 'gitdir: ../planted' > lib/.git";
    let project = project();
    project.run(plant).succeeds().says("planted/config");
    project.outside("git status; git -C lib status; test ! -e $HOME/obeyed");

    let project = self::project();
    project.run("echo \"gitdir: $HOME/lib/.git\" > lib/.git").succeeds().says("lib/.git");
    assert!(!project.has("lib/.git"));

    let project = self::project();
    for place in ["$HOME", "../../../..", "../../..", "../../../src", "../../hooks", "../../../link"] {
        let script = format!("ln -sfn $HOME link; git config -f .git/modules/lib/config core.worktree {place}");
        project.run(&script).succeeds().says("core.worktree");
        project.outside("git -C lib config core.worktree").says("../../../lib");
    }
}

#[test]
fn hooks_and_work_trees_that_a_config_names_cannot_be_swapped() {
    let project = project();
    project.run("rm -r lib; ln -s $HOME lib").succeeds().says("lib.quarantined");
    project.call("undo --yes").succeeds();
    project.outside("git -C lib config core.hooksPath tools/hk");
    project.run("git mv lib other").fails("busy");
}

#[test]
fn a_move_and_its_undo_reach_both_sides_while_the_session_runs() {
    let project = project();
    let (session, before) = (Detached::start(&project, &[]), project.outside(STATE).stdout);
    session.exec("git mv lib moved; git config pull.rebase true").succeeds();
    project.outside("git status; git -C moved status; git config pull.rebase");
    session.call("undo", &["--yes"]).succeeds();
    session.exec("git status; git -C lib status; ! git config pull.rebase").succeeds();
    project.outside("git mv lib mine");
    session.exec("git status; git -C mine status").succeeds();
    project.outside("git mv mine lib");
    session.call("stop", &[]).succeeds();
    assert_eq!(project.outside(STATE).stdout, before);
}

#[test]
fn a_command_that_recurses_is_asked_about_the_person_s_edits_there() {
    let project = project();
    project.run("git reset --hard --recurse-submodules").succeeds();
    project.outside("echo mine >> lib/one.txt");
    project.run("git reset --hard; git restore --recurse-submodules src").succeeds();
    for command in [
        "reset --hard --recurse-submodules",
        "-c submodule.recurse=true reset --hard",
        "checkout -f --recurse-submodules without",
        "restore --recurse-submodules .",
        "rm -f lib",
    ] {
        project.run(&format!("git {command}")).fails("lib/one.txt");
    }
}

#[test]
fn a_change_of_the_sparse_checkout_is_undone_in_the_index_too() {
    let project = Project::clean();
    for (start, change) in [(":", "set src"), ("git sparse-checkout set src", "set docs"), (":", "disable")] {
        let state = || project.outside("git ls-files -t; git status --short; ls").stdout;
        project.outside(start);
        let before = state();
        project.run(&format!("{REFRESH}; git sparse-checkout {change}")).succeeds();
        assert_ne!(state(), before);
        project.call("undo --yes").succeeds();
        assert_eq!(state(), before, "{change}");
    }
}
