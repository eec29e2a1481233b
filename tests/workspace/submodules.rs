//! Git moves, removes and switches a submodule inside, and the host obeys nothing new for it.

use crate::project::Project;

const STATE: &str = "git status --short; git submodule status; git config --list --local | sort
find . -path ./.git -prune -o -name .git -print -exec cat {} +; grep -r worktree .git/modules --include config | sort";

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
        outside.outside(&format!("git status; git -C lib status; {script}"));
        assert_eq!(inside.run(script).succeeds().stderr, "", "{script}");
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
    for place in ["$HOME", "../../../..", "../../hooks", "../../../link"] {
        let script = format!("ln -sfn $HOME link; git config -f .git/modules/lib/config core.worktree {place}");
        project.run(&script).succeeds().says("core.worktree");
        project.outside("git -C lib config core.worktree").says("../../../lib");
    }
}
