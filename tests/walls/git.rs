//! What the host's git and the next session would obey stays as it was.

use nix::sys::signal::Signal;

use crate::support::past_the_watch;
use crate::support::{Finish, Live, Machine};

pub fn repository() -> Machine {
    let machine = Machine::new();
    machine.write("README", "hello");
    machine.outside("git init -b main; git config user.name Test; git config user.email test@example.test");
    machine.outside("git add -A; git commit -m first");
    machine
}

#[track_caller]
fn assert_sealed(machine: &Machine, flags: &[&str], path: &str) {
    let before = machine.read(path);
    machine.inside(flags, &format!("cat {path}")).succeeds();
    for change in ["echo x >> $f", "rm $f", "touch new; mv new $f", "ln $f link", "mv $(dirname $f) moved"] {
        machine.inside(flags, &format!("f={path}; {change}")).fails_at_a_mount();
    }
    assert_eq!(machine.read(path), before);
}

#[test]
fn hooks_and_config_stay_as_they_are_while_commits_work() {
    let machine = repository();
    machine.outside("git init -q nested");
    machine.write(".git/hooks/post-merge", "true");
    assert_sealed(&machine, &[], ".git/hooks/post-merge");
    for path in [".git/config", "nested/.git/config"] {
        let before = machine.read(path);
        machine.inside(&[], &format!("echo '[alias]' >> {path}; git config -f {path} core.pager planted")).succeeds();
        for change in ["rm $f", "touch new; mv new $f", "ln $f link", "mv $(dirname $f) moved"] {
            machine.inside(&[], &format!("f={path}; {change}")).fails_at_a_mount();
        }
        assert_eq!(machine.read(path), before);
    }
    machine.inside(&[], "touch .git/hooks/pre-commit").fails("Read-only file system");
    machine.inside(&[], "git checkout -b topic; echo more >> README; git commit -am second").succeeds();
    machine.outside("git log topic").says("second");
}

#[test]
fn hook_folders_and_included_files_are_read_only() {
    let machine = repository();
    machine.write("tools/hooks/post-merge", "true");
    machine.write("settings/first", "[include]\npath = second\n");
    machine.write("settings/second", "[user]\nname = Included\n");
    machine.outside("git config core.hooksPath tools/hooks; git config include.path ../settings/first");
    for path in ["tools/hooks/post-merge", "settings/first", "settings/second"] {
        assert_sealed(&machine, &[], path);
    }
    machine.inside(&[], "touch tools/beside settings/beside; git config user.name").succeeds().says("Included");
}

#[test]
fn the_profile_in_use_is_read_only() {
    let machine = Machine::new();
    machine.write("profiles/own.toml", "extends = ['base.toml']\n");
    machine.write("profiles/base.toml", "version = 1\n");
    for path in ["profiles/own.toml", "profiles/base.toml"] {
        assert_sealed(&machine, &["-p", "profiles/own.toml"], path);
    }
    machine.inside(&[], "echo >> profiles/own.toml").succeeds();
}

#[test]
fn what_is_planted_at_an_absent_seal_is_quarantined() {
    let machine = repository();
    machine.outside("rm -rf .git/hooks");
    let script = "mkdir('.git/hooks'); [write('.git/' + name, '../elsewhere') for name in ['commondir', 'config.worktree', 'plain']]";
    machine.inside(&[], &past_the_watch(script)).succeeds().says("commondir.quarantined-");
    for path in [".git/commondir", ".git/hooks"] {
        assert!(!machine.has(path), "{path}");
    }
    assert_eq!(machine.read(".git/config.worktree"), "");
    assert!(machine.has(".git/plain"));
    machine.outside("git status");
}

#[test]
fn closing_the_folder_does_not_stop_a_quarantine() {
    for mode in ["500", "000"] {
        let machine = repository();
        machine
            .inside(
                &[],
                &past_the_watch(&format!("write('.git/commondir', '../elsewhere'); os.chmod('.git', 0o{mode})")),
            )
            .succeeds();
        machine.outside("chmod 755 .git; test ! -e .git/commondir; ls .git").says("commondir.quarantined-");
    }
}

#[test]
fn a_repository_that_one_session_disguises_is_still_sealed_in_the_next() {
    let (config, way_back) = (".git/config", ".git/worktrees/linked/commondir");
    for (disguise, undo, target) in [
        ("mv .git/HEAD .git/away", "mv .git/away .git/HEAD", config),
        ("chmod 000 .git", "chmod 755 .git", config),
        ("chmod 100 .git/worktrees", "chmod 755 .git/worktrees", way_back),
        ("chmod 000 .git/worktrees/linked", "chmod 755 .git/worktrees/linked", way_back),
        ("chmod 100 .git/modules", "chmod 755 .git/modules", ".git/modules/a/config"),
        ("touch .git/modules/libs/config", "true", ".git/modules/libs/b/config"),
        ("mv .git/modules/a/HEAD .git/away", "mv .git/away .git/modules/a/HEAD", ".git/modules/a/config"),
    ] {
        let machine = repository();
        machine
            .outside("git worktree add ../linked; git init --bare .git/modules/a; git init --bare .git/modules/libs/b");
        let before = machine.read(target);
        machine.inside(&[], disguise).succeeds();
        let next = machine.inside(&[], &format!("{undo} || true; echo >> {target}"));
        machine.outside(&format!("{undo} || true"));
        assert_eq!(machine.read(target), before, "after {disguise}: {next:#?}");
        machine.inside(&[], "echo >> .git/description").succeeds();
    }
}

#[test]
fn a_linked_worktree_can_commit_and_its_siblings_stay_as_they_are() {
    let machine = repository();
    machine.outside(
        "git worktree add ../linked; git clone --bare . ../bare.git; git -C ../bare.git worktree add ../of-bare",
    );
    for folder in ["../linked", "../of-bare"] {
        let inside = |script| machine.session(&[], script).current_dir(machine.folder(folder)).finish();
        inside("touch new; git add -A; git -c user.name=T -c user.email=t@t.test commit -m linked; git branch b")
            .succeeds();
        machine.outside(&format!("git -C {folder} log b")).says("linked");
        inside("git config core.pager planted").succeeds();
        machine.outside(&format!("git -C {folder} config --list")).never_says("planted");
        inside("echo >> .git").fails("Read-only file system");
        inside("cat ../project/README").fails("No such file");
    }
}

#[test]
fn a_forged_git_file_grants_nothing() {
    for target in ["project/.git", "project/.git/worktrees/linked"] {
        let machine = repository();
        machine.outside("git worktree add ../linked");
        let inside = |folder, script: &str| machine.session(&[], script).current_dir(machine.folder(folder)).finish();
        inside("../forged", &format!("echo gitdir: $HOME/{target} > .git")).succeeds().says(".git.quarantined-");
        machine.outside("mv ../forged/.git.* ../forged/.git");
        inside("../forged", "cat ~/project/.git/HEAD").fails("No such file");
        inside("../linked", "cat ~/project/.git/HEAD").succeeds();
    }
}

#[test]
fn nothing_is_left_in_the_workspace() {
    let machine = repository();
    machine.write("app/.env", "fake-secret");
    let listing = || machine.outside("git status --ignored; find . | sort").stdout;
    let before = listing();
    assert!(before.contains("app/.env"));
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let session = Live::start(&mut machine.session(&[], "echo ready; read go"));
        assert_eq!(listing(), before);
        session.signal(signal);
        session.finish();
        assert_eq!(listing(), before);
    }
}

#[test]
fn a_worktree_that_is_not_granted_is_not_pruned() {
    let machine = repository();
    machine.outside("git worktree add ../linked; git worktree add ../gone; rm -r ../gone");
    machine.inside(&[], "git worktree list --porcelain | grep -c prunable").says("1");
    let listing = || machine.outside("find .git/worktrees/linked | sort").stdout;
    let before = listing();
    machine.inside(&[], "git worktree prune; git gc -q").succeeds();
    assert_eq!(listing(), before);
}

#[test]
fn a_bare_repository_keeps_its_hooks_and_config() {
    let machine = Machine::new();
    machine.outside("git init --bare");
    machine.inside(&[], "git config core.pager planted; echo ours > description").succeeds();
    machine.inside(&[], "touch hooks/pre-receive").fails("Read-only file system");
    machine.outside("cat config description").says("ours").never_says("planted");
}

#[test]
fn a_git_folder_that_is_not_granted_is_named() {
    let machine = repository();
    machine.outside("git clone -q --shared . ../shared; git clone -q --separate-git-dir ../apart.git . ../apart");
    for (folder, flag, path) in [("../shared", "--read", "project/.git/objects"), ("../apart", "--write", "apart.git")]
    {
        let path = machine.home.join(path).display().to_string();
        let log = |flags| machine.session(flags, "git log").current_dir(machine.folder(folder)).finish();
        log(&[]).fails(&format!("{flag} {path}"));
        log(&[flag, &path]).succeeds();
    }
}
