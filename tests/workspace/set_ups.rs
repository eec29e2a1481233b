//! What ordinary repositories and users have: hooks, direnv and worktrees.

use crate::project::Project;

#[test]
fn the_users_hooks_for_every_repository_still_run() {
    let project = Project::clean();
    project.write(
        "../scripts/scan",
        "#!/bin/sh\n! git diff --cached | grep -q forbidden || { echo my-hook-says-no; exit 1; }",
    );
    project.outside("chmod +x ~/scripts/scan; mkdir ~/hooks; ln -s ../scripts/scan ~/hooks/pre-commit; git config --global core.hooksPath '~/hooks'");
    project.run("echo fine >> one.txt; git commit -qam fine").succeeds();
    project.run("echo forbidden >> one.txt; git commit -qam no").fails("my-hook-says-no");
    project.run("rm ~/hooks/pre-commit").fails_at_a_mount();
}

#[test]
fn husky_can_write_its_scripts_again_and_the_hosts_stay_as_they_were() {
    for hooks in [".husky/_", ".husky"] {
        let project = Project::clean();
        project.outside(&format!("mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; echo first > .husky/_/husky.sh; git config core.hooksPath {hooks}"));
        let before = project.tree();
        let script = "grep first .husky/_/husky.sh; rm .husky/_/husky.sh; mkdir -p .husky/_; echo planted | tee .husky/_/husky.sh .husky/_/pre-push";
        assert_eq!(project.run(script).succeeds().stderr, "");
        assert_eq!(project.tree(), before);
    }
}

#[test]
fn a_tracked_envrc_follows_the_branch_and_a_new_worktree_but_an_edit_is_reviewed() {
    let project = Project::clean();
    project.outside("echo one > .envrc; git add .; git commit -qm one; git switch -qc other; echo two > .envrc; git commit -qam two");
    assert_eq!(project.run("git switch -q feature; git worktree add -q .worktrees/other other").succeeds().stderr, "");
    assert_eq!([project.read(".envrc"), project.read(".worktrees/other/.envrc")], ["one\n", "two\n"]);
    project.run("echo planted >> .envrc").says("review");
    assert_eq!(project.read(".envrc"), "one\n");
}

#[test]
fn a_worktree_beside_the_workspace_is_refused_with_a_remedy_that_works() {
    let project = Project::clean();
    for command in
        ["git worktree add ../side", "git -C src worktree add -b side ../../side", "git worktree add ~/trees/side"]
    {
        project.run(command).fails("hidden-worktree").says("git worktree add .worktrees/side").says("--write");
    }
    project.outside("! git rev-parse -q --verify side; mkdir ../side");
    project.inside(&["--write", "../side"], "git worktree add -q ../side").succeeds();
    project.outside("git -C ../side status; test -e ../side/one.txt");
}

#[test]
fn a_worktree_that_goes_with_the_temporary_folder_is_named_at_the_end() {
    let project = Project::clean();
    let run =
        project.run("git worktree add -q /var/tmp/side; cd /var/tmp/side; echo work >> one.txt; git commit -qam work");
    run.succeeds().says("deleted with the session").says("/var/tmp/side").says("git worktree prune");
    project.outside("git worktree prune; git show side:one.txt | grep work");
    let tidy = "git worktree add -q /var/tmp/other; git worktree remove /var/tmp/other";
    assert_eq!(project.run(tidy).succeeds().stderr, "");
}

#[test]
fn a_stash_that_would_stop_at_a_masked_file_does_not_begin() {
    let project = Project::clean();
    project.outside(
        "mkdir .git/info out; printf '.env\\nout/\\n' > .git/info/exclude; echo built > out/file; echo edit >> one.txt",
    );
    project.outside("git init -q inner; echo KEY=fake-secret-value > inner/.env");
    project.run("git stash -a; test ! -e out; git stash pop").succeeds();
    project.write(".envrc", "true\n");
    project.run("git stash --all").fails("sealed-file").says(".envrc");
    project.outside("rm .envrc");
    project.write(".env", "KEY=fake-secret-value\n");
    let before = project.tree();
    for command in ["git stash -a", "git -C src stash push --all -m note", "git stash save -a a note"] {
        project.run(command).fails("write-secret").says(".env").says("git stash -u");
        assert_eq!(project.tree(), before);
    }
    project.run("git stash -u; git stash pop; git stash push --all -- out; test ! -e out").succeeds();
}

#[test]
fn the_closing_hint_ends_with_the_likeliest_cause_and_blames_no_probe() {
    let project = Project::clean();
    project.write(".vscode/settings.json", "{}");
    let run = project.run("touch /_tmp_1 || true; echo >> .vscode/settings.json || true; touch /_tmp_2 /usr/other || true; echo >> .vscode/settings.json");
    let hints = Vec::from_iter(run.stderr.lines().filter(|line| line.starts_with("stockade: refused")));
    assert!(
        hints.iter().any(|hint| hint.contains("settings.json")) && !hints.iter().any(|hint| hint.contains("_tmp_")),
        "{run:#?}"
    );
    project.run("touch /only").fails("stockade: refused write /only");
}

#[test]
fn an_undo_leaves_a_worktree_outside_the_workspace_whole() {
    let project = Project::clean();
    project.outside("mkdir ../side");
    let script = "git worktree add -q ../side; git worktree add -q .worktrees/inner; echo x > new";
    project.inside(&["--write", "../side"], script).succeeds();
    // As `git worktree add --relative-paths` writes it.
    project.outside("echo mine >> ../side/one.txt; echo ../../../../side/.git > .git/worktrees/side/gitdir");
    project.call("undo").succeeds().says("these worktrees stay").says("git worktree remove");
    assert!(!project.has("new") && !project.has(".worktrees"));
    project.outside("git -C ../side status -sb").says("## side\n M one.txt");
    project.outside("git worktree list; git branch").never_says("inner");
}
