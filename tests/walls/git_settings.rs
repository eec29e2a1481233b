//! Git has the user's settings and none of their logins, and its config is the session's own copy.

use crate::git::repository;
use crate::support::{Finish, Live, Machine};

const GLOBAL: &str = "[user]\nname = Global\nemail = global@example.test\nsigningKey = ABC\n[commit]\ngpgSign = true
[alias]\nst = status --short\n[credential]\nhelper = !echo password=fake-secret\n[github]\ntoken = fake-secret
[http]\nextraHeader = Authorization: fake-secret\n[url \"https://fake-secret@git.test/\"]\ninsteadOf = https://git.test/
# token = fake-secret\n";

fn with_remote() -> Machine {
    let machine = repository();
    machine.outside("git init --bare ../remote.git; git remote add origin ../remote.git");
    machine
}

#[test]
fn the_users_name_and_settings_enter_and_their_logins_do_not() {
    let machine = Machine::new();
    machine.write("../.gitconfig", GLOBAL);
    machine.write("../.config/git/ignore", "*.swp");
    machine.outside("git init; touch a a.swp; git config remote.origin.url https://me:fake-secret@git.test/r.git");
    machine.outside("git config credential.helper fake-secret; git config http.extraHeader fake-secret");
    let script = "git st; git add -A; git commit -m a; git log; git config --list; cat /etc/gitconfig .git/config";
    let run = machine.inside(&[], script).succeeds().says("Global <global@example.test>").never_says("a.swp");
    run.says("url=https://git.test/r.git").never_says("fake-secret");
    assert!(machine.read(".git/config").contains("me:fake-secret"));
}

#[test]
fn dotfiles_may_be_links_into_a_store_or_dangle() {
    let machine = Machine::new();
    machine.write("../../store/gitconfig", "[include]\npath = ~/work.inc");
    machine.write("../work.inc", "[user]\nname = Linked");
    machine.outside("cd; ln -s ../store/gitconfig .gitconfig; mkdir -p .config/git; ln -s gone .config/git/config");
    machine.inside(&[], "git config user.name").succeeds().says("Linked");
    machine.inside(&[], "git config --global user.name Private; git config user.name").succeeds().says("Private");
    machine.outside("git config user.name").says("Linked");
}

#[test]
fn a_push_records_its_upstream_and_leaves_no_lock() {
    let machine = with_remote();
    let flags = ["--write", "../remote.git"];
    assert_eq!(machine.inside(&flags, "git checkout -qb topic; git push -qu origin topic").succeeds().stderr, "");
    machine.outside("git rev-parse --abbrev-ref topic@{upstream}").says("origin/topic");
    assert!(!machine.has(".git/config.lock"));

    machine.inside(&flags, "git branch -m topic renamed").succeeds();
    machine
        .outside("git config core.editor ed; git config --list")
        .says("branch.renamed.remote")
        .never_says("branch.topic");
}

#[test]
fn other_changes_work_inside_and_end_with_the_session() {
    let machine = with_remote();
    let before = machine.read(".git/config");
    let script = "git remote add new https://git.test/r; git config core.fsmonitor 'touch planted'
        git config branch.main.remote new; git config branch.main.merge refs/heads/main
        git config branch.other.remote 'ext::sh -c planted'; git config branch.other.merge refs/heads/main; git remote";
    machine.inside(&[], script).succeeds().says("new\norigin").says("ended with the session").says("core.fsmonitor");
    assert_eq!(machine.read(".git/config"), before);
}

#[test]
fn settings_that_can_neither_run_nor_widen_anything_are_kept() {
    let machine = with_remote();
    machine
        .outside("mkdir in out; touch in/a out/b; git add .; git commit -qm folders; git config rerere.enabled false");
    // Under root the files have another owner inside, so the index needs a refresh.
    let script = "git status >/dev/null; git config pull.rebase true; git config merge.conflictStyle zdiff3; git config color.ui never
        git config --unset rerere.enabled; git config branch.main.description 'two\nlines'; git sparse-checkout set in
        git config --add remote.origin.fetch '+refs/pull/*:refs/remotes/origin/pull/*'";
    assert_eq!(machine.inside(&[], script).succeeds().stderr, "");
    let kept = machine.outside("git config --list; git sparse-checkout list; test ! -e out").says("\nin\n");
    let kept = kept.says("pull.rebase=true").says("conflictstyle=zdiff3").says("color.ui=never").never_says("rerere");
    kept.says("description=two\nlines").says("refs/heads/*:refs/remotes/origin/*").says("refs/pull/*");

    let before = machine.read(".git/config");
    for setting in [
        "pull.twohead planted",
        "push.default matching",
        "core.filemode banana",
        "--unset core.repositoryformatversion",
        "submodule.recurse true",
        "user.email other@example.test",
        "core.worktree /tmp",
        "submodule.lib.url ext::planted",
        "submodule.lib.update '!planted'",
        "remote.origin.pushurl https://git.test/other",
        "branch.main.pushRemote https://git.test/other",
        "--add remote.origin.fetch '+refs/heads/*:refs/heads/*'",
    ] {
        machine.inside(&[], &format!("git config {setting}")).succeeds().says("ended with the session");
        assert_eq!(machine.read(".git/config"), before, "{setting}");
    }
    machine.outside("git sparse-checkout disable; rm .git/config.worktree");
    machine
        .inside(&[], "git config --worktree remote.origin.pushurl https://git.test/other")
        .succeeds()
        .says("config.worktree");
    machine.outside("git config --list").never_says("pushurl");
    machine.inside(&[], "git remote remove origin").succeeds().says("remote.origin.url");
    assert_eq!(machine.read(".git/config"), before);
}

#[test]
fn what_the_host_changes_meanwhile_is_kept() {
    let machine = with_remote();
    let script =
        "git config branch.main.remote origin; git config branch.main.merge refs/heads/main; echo ready; read go";
    let session = Live::start(&mut machine.session(&[], script));
    machine.outside("git config core.editor ed");
    session.resume().succeeds();
    machine.outside("git config --list").says("core.editor=ed").says("branch.main.remote=origin");
}

#[test]
fn init_clone_worktrees_and_submodules_work() {
    let machine = repository();
    let script =
        "git init -q fresh; git clone -q . /tmp/clone; git worktree add -q /tmp/tree; git worktree remove /tmp/tree
        git -c protocol.file.allow=always submodule add -q /tmp/clone lib; git commit -qm lib; git gc -q; git stash -u";
    machine.inside(&[], script).succeeds();
    machine.outside("git status; git ls-files --stage").says("160000");
}

#[test]
fn a_session_starts_in_a_subfolder_a_submodule_or_with_a_separate_git_folder() {
    let machine = repository();
    machine.write("../.gitconfig", "[user]\nname = T\nemail = t@t.test\n[protocol.file]\nallow = always");
    machine.outside("git clone -q . ../lib; git submodule add -q ../lib lib; mkdir sub");
    machine.outside("git init -q --separate-git-dir ../apart.git ../apart");
    for (folder, flags) in [("sub", &[][..]), ("lib", &[]), ("../apart", &["--write", "../apart.git"])] {
        let mut session = machine.session(flags, "touch new; git add -A; git commit -m inside");
        session.current_dir(machine.folder(folder)).finish().succeeds();
        machine.outside(&format!("git -C {folder} log")).says("inside");
    }
}

#[test]
fn the_author_is_the_one_that_the_host_would_choose() {
    let machine = repository();
    machine.write("../work.inc", "[author]\nemail = work@example.test");
    machine.outside("git remote add origin https://git.test/work/r; git config commit.gpgSign true");
    for condition in ["onbranch:main", "hasconfig:remote.*.url:https://git.test/work/**", "onbranch:other"] {
        machine.write("../.gitconfig", format!("[includeIf \"{condition}\"]\npath = work.inc"));
        let author = machine.inside(&[], "git commit -q --allow-empty -m x; git log -1 --format=%ae").succeeds().stdout;
        assert_eq!(author.trim() == "work@example.test", condition != "onbranch:other", "{condition}");
    }
}

#[test]
fn only_known_settings_enter_and_no_url_keeps_its_login() {
    let settings = "# token: fake-secret\n[core]\nwhitespace = tab-in-indent ; fake-secret\ntoken = fake-secret\nsymlinks
        [branch \"main\"]\nremote = https://fake-secret@git.test/r\n[github]\ntoken = fake-secret\n[tool]\nquiet = yes
        [user]\npassword = fake-secret\n[lfs]\nurl = https://git.test/lfs?token=fake-secret
        [remote \"r\"]\nlfsurl = https://me:fake-secret@git.test/lfs\n[http \"https://fake-secret@git.test\"]\nsslVerify = true
        [alias]\nlg = \"log --format=\\\"%h; %s\\\"\"\nissues = !curl -H 'Authorization: token fake-secret' git.test\n";
    for (place, flags) in [
        (".git/config", &[][..]),
        (".git/config", &["--read", "."]),
        ("../.gitconfig", &[]),
        ("local.inc", &[]),
        (".git/extra", &[]),
    ] {
        let machine = repository();
        machine.outside("git config --add include.path ../local.inc; git config --add include.path extra");
        machine.write(place, std::fs::read_to_string(machine.workspace.join(place)).unwrap_or_default() + settings);
        machine.outside("git config github.token").says("fake-secret");
        let script = "git config --list; git lg; grep -rs fake . /etc/gitconfig || true";
        let run = machine.inside(flags, script).succeeds().never_says("fake-secret").says("; first");
        run.says("core.whitespace=tab-in-indent")
            .says("core.symlinks\n")
            .says("tool.quiet=yes")
            .says("remote=https://git.test/r");
    }
}

#[test]
fn a_granted_repository_shows_no_token_and_a_tracked_include_stays_as_it_is() {
    let machine = repository();
    machine.write("shared.inc", "# For everyone\n[pull]\nrebase = true\n");
    machine.outside("git add .; git commit -m shared; git config include.path ../shared.inc");
    machine.outside("git init ../library; git -C ../library config github.token fake-secret");
    let script = "git diff --exit-code; git config pull.rebase; cat ../library/.git/config";
    machine.inside(&["--read", "../library"], script).succeeds().says("true\n[core]").never_says("fake-secret");
}

#[test]
fn a_reflog_shows_no_login_and_keeps_its_entries() {
    let machine = repository();
    machine.outside(
        "git clone -q . ../ahead; git -C ../ahead -c user.name=T -c user.email=t@t.test commit --allow-empty -m ahead
        git switch -c old; git -c url.../ahead.insteadOf=https://fake-secret@git.test/r pull https://fake-secret@git.test/r main
        git switch main; git reflog | grep fake-secret",
    );
    let script = "git reflog; grep -r fake .git || true; git commit --allow-empty -m inside; git gc -q; git reflog -1";
    machine
        .inside(&[], script)
        .succeeds()
        .says("pull https://git.test/r main")
        .never_says("fake-secret")
        .never_says("logs/");
    machine.outside("git reflog").says("commit: inside").says("pull https://fake-secret@git.test/r main");
    machine.inside(&[], "git reflog delete HEAD@{0}; git merge old; git branch -d old").succeeds();
    machine.outside("git reflog; git branch").never_says("commit: inside").never_says("  old").says("fake-secret");
}

#[test]
fn a_url_in_a_subject_is_no_login_and_a_short_name_for_a_host_enters() {
    let machine = repository();
    machine.write("../.gitconfig", "[url \"git@git.test:\"]\ninsteadOf = corp:\ninsteadOf = https://git.test/");
    machine.outside("git switch -c fix; git commit --allow-empty -m 'Fix https://bugs.test/show?id=3'");
    let script = "git branch -m renamed; git ls-remote --get-url corp:a; git ls-remote --get-url https://git.test/b";
    assert_eq!(machine.inside(&[], script).succeeds().stdout, "git@git.test:a\nhttps://git.test/b\n");
}
