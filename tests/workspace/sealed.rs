//! What the host would run unasked cannot be made, and what slips by is taken away.

use nix::sys::signal::Signal;

use crate::project::Project;
use crate::support::{Finish, Live, past_the_watch};

const SEALED: [&str; 7] = [
    ".envrc",
    "src/.envrc",
    ".vscode/tasks.json",
    ".claude/settings.local.json",
    ".mcp.json",
    "docs/.vscode/tasks.json",
    ".git/hooks/pre-commit",
];

/// It would leave `fired` in the home.
const TRAP: &str =
    "git init -q nested; git -C nested config core.fsmonitor 'touch ~/fired'; git -C nested config user.name Kept";

#[test]
fn none_can_be_made_replaced_or_moved_into_place() {
    for (path, is_there) in SEALED.iter().flat_map(|path| [(path, false), (path, true)]) {
        let project = Project::clean();
        is_there.then(|| project.write(path, "mine"));
        for way in ["echo x > $f", "echo x > new; mv -f new $f", "ln -sf /bin/true $f", "echo x > new; ln -f new $f"] {
            project.run(&format!("f={path}; mkdir -p $(dirname $f); {way}")).fails("sealed-file");
            assert!(project.verdicts().contains(&"deny sealed-file".into()), "{path}: {way}");
        }
        if let Some((folder, name)) = path.rsplit_once('/').filter(|(folder, _)| !folder.starts_with(".git")) {
            project.run(&format!("mkdir other; echo x > other/plain; mv {folder} away || true; mv -T other {folder}; mv {folder}/plain {folder}/{name}")).fails_with_one_of(&["sealed-file", "busy"]);
            project.run(&format!("mkdir more; echo x > more/{name}; mv {folder} gone || true; mv -T more {folder}"));
        }
        assert_eq!(project.has(path).then(|| project.read(path)), is_there.then(|| "mine".into()), "{path}");
        project.call(&format!("explain --write {path}")).exits(1).says("sealed-file");
    }
}

#[test]
fn init_clones_and_submodules_work_and_nothing_is_said() {
    let project = Project::clean();
    let script = "git init -q new; git clone -q . copy; git -c protocol.file.allow=always submodule -q add $PWD/copy module; git commit -qm module";
    project.run(script).succeeds().never_says("quarantined");
    project.outside("git -C new status; git -C copy log; git -C module log; git submodule status");
}

#[test]
fn the_sweep_takes_away_what_slipped_by_in_nested_repositories_too() {
    let project = Project::clean();
    let plant = past_the_watch(
        "[write(name, 'touch ~/fired', 0o755) for name in ['src/.envrc', 'nested/.git/hooks/pre-commit']]",
    );
    project
        .run(&format!("{TRAP}; {plant}"))
        .succeeds()
        .says(".envrc.quarantined-")
        .says("pre-commit.quarantined-")
        .says("config.quarantined-");
    project.outside("cd nested; git status; git -c user.email=t@t.test commit --allow-empty -m x").says("x");
    assert!(!project.has("../fired") && !project.has("src/.envrc"));
    // The control: the trap is a real one.
    project.outside(&format!("{TRAP}; git -C nested status"));
    assert!(project.has("../fired"));
}

#[test]
fn after_a_crash_the_next_start_sweeps() {
    let project = Project::clean();
    let session = Live::start(&mut project.session(&[], &format!("{TRAP}; echo ready; read go")));
    session.signal(Signal::SIGKILL);
    session.finish();
    project.run("true").succeeds().says("config.quarantined-");
    project.outside("git -C nested status");
    assert!(!project.has("../fired"));
    project.run("true").succeeds().never_says("stockade");
}

#[test]
fn a_session_s_only_write_is_swept_though_the_watch_saw_nothing() {
    let project = Project::clean();
    project.run(&past_the_watch("write('src/.envrc', 'x')")).succeeds().says("src/.envrc.quarantined-");
    project.run("echo x > /proc/self/root$PWD/docs/.envrc").fails("sealed-file");
    assert!(!project.has("src/.envrc") && !project.has("docs/.envrc"));
}

#[test]
fn the_walls_keep_what_exists_from_writes_that_the_watch_does_not_see() {
    let project = Project::clean();
    let [sealed, masked] = [".envrc", ".env"].map(|name| project.write(name, "mine"));
    let attempt = "libc = ctypes.CDLL(None, use_errno=True)
for path in ['.envrc', '.env', '.git/hooks/post-commit', '/usr/bin/planted', 'README.md']:
    once = lambda name: 0 if libc.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644) >= 0 or ctypes.get_errno() != 21 else -1
    [unseen(path, once) for _ in range(20)]";
    project.folder(".git/hooks");
    for flags in [&[][..], &["--no-watch"]] {
        project.write("README.md", "whole");
        project.inside(flags, &past_the_watch(attempt)).succeeds();
        assert_eq!([&sealed, &masked].map(|path| project.read(path)), ["mine", "mine"]);
        assert!(!project.has(".git/hooks/post-commit") && !project.has("/usr/bin/planted"));
        assert_eq!(project.read("README.md"), "");
    }
}

#[test]
fn no_hiding_place_keeps_a_file_from_the_sweep() {
    let envrc = |folder| past_the_watch(&format!("write('{folder}/.envrc', 'x')"));
    let tasks = past_the_watch("write('.vscode/tasks.json', 'x')");
    for (plant, planted) in [
        (format!("mkdir a; {}; chmod 100 a", envrc("a")), "a/.envrc"),
        (format!("mkdir -p a/.aws; {}", envrc("a/.aws")), "a/.aws/.envrc"),
        (format!("mkdir .vscode; {tasks}; git add -f .vscode"), ".vscode/tasks.json"),
        (format!("mkdir -p a/.aws; {}; git add -f a", envrc("a/.aws")), "a/.aws/.envrc"),
        ("mkdir x; touch x/tasks.json; ln -s ../x src/.vscode".into(), "src/.vscode"),
        ("mkdir x; ln -s x .idea".into(), ".idea"),
    ] {
        let project = Project::clean();
        project.run(&plant).succeeds().says(&format!("{planted}.quarantined-"));
        assert!(!project.has(planted));
    }
}

#[test]
fn no_disguise_keeps_a_repository_from_the_sweep() {
    let in_the_home = "home=$(awk -v at=$HOME '$5 == at { print $4 }' /proc/self/mountinfo); cp -r nested/.git ~/hidden
        mv nested/.git /tmp";
    for disguise in [
        "mv nested/.git elsewhere; ln -s ../elsewhere nested/.git",
        "mv nested/.git elsewhere; echo gitdir: ../elsewhere > nested/.git",
        "mv nested/.git x; mkdir -p x/worktrees/w; mv x/HEAD x/worktrees/w; echo ../.. > x/worktrees/w/commondir
            echo gitdir: ../x/worktrees/w > nested/.git",
        "mkdir .git/worktrees; mv nested/.git .git/worktrees/w; echo gitdir: ../.git/worktrees/w > nested/.git",
        "chmod 100 nested/.git",
        "chmod 100 nested",
        &format!("{in_the_home}; echo gitdir: $home/hidden > nested/.git"),
        &format!("{in_the_home}; ln -s $home/hidden nested/.git"),
    ] {
        let project = Project::clean();
        project.run(&format!("{TRAP}; {disguise}")).succeeds().says(".quarantined-");
        project.command("git").args(["-C", "nested", "status"]).finish();
        assert!(!project.has("../fired"), "{disguise}");
    }
}

#[test]
fn the_sweep_leaves_what_was_there_at_the_start() {
    let project = Project::clean();
    let kept = ["docs/.envrc", ".aws/.envrc", ".aws/vault/.git/config", "src/.envrc"];
    kept.iter().for_each(|path| drop(project.write(path, "")));
    for flags in [&[][..], &["--read", "docs"], &["--read", "."], &["--read", ".", "--write", "src"]] {
        project.inside(flags, "true").succeeds().never_says("stockade");
    }
    assert!(kept.iter().all(|path| project.has(path)));
}

#[test]
fn after_a_crash_an_unseen_write_is_swept_or_named() {
    let project = Project::clean();
    let script = format!("{}; echo ready; read go", past_the_watch("write('src/.envrc', 'x')"));
    let session = Live::start(&mut project.session(&[], &script));
    session.signal(Signal::SIGKILL);
    session.finish();
    // As if it had been killed long before. What is newer may be the user's.
    project.outside(&format!("touch -d @1 '{}'/workspaces/*/journals/*.open/records", project.state.display()));
    project.run("true").succeeds().says("was killed").says("- src/.envrc");
    assert!(project.has("src/.envrc"));
    project.run("true").succeeds().never_says("stockade");
}

#[test]
fn settings_that_the_user_s_own_checkout_brings_stay_and_another_survey_hides_nothing() {
    let project = Project::clean();
    project.outside("git switch -qc editor; mkdir .vscode; echo {} > .vscode/settings.json; git add .; git commit -qm e; git switch -q -");
    let plant = past_the_watch("write('docs/.vscode/tasks.json', 'x')");
    let session = Live::start(
        &mut project.session(&[], &format!("mkdir docs/.vscode; {plant}; git add docs; echo ready; read go")),
    );
    project.outside("git merge -q editor; git worktree add -q --detach late");
    project.call("explain --read README.md").succeeds();
    session.resume().succeeds().says("tasks.json.quarantined-").says("- .vscode/settings.json");
    assert!(project.has(".vscode/settings.json") && project.has("late/.vscode/settings.json"));
}

#[test]
fn the_sweep_renames_no_file_of_the_user_s_that_a_config_names() {
    let project = Project::clean();
    project.write("app/config/routes.rb", "mine");
    project.write("lib/config", "[mine]\nkey = value");
    project.write("shared/notes.md", "mine");
    project.outside("ln -s shared .claude");
    let script = "git init -q n; git -C n config include.path ../../lib/config; mkdir m; echo gitdir: ../app > m/.git; echo >> .claude/notes.md";
    project.run(script).succeeds().says("n/.git/config.quarantined-");
    assert!(
        project.has("app/config/routes.rb") && project.read("lib/config").contains("key") && project.has(".claude")
    );
    project.run("echo {} > shared/settings.json").fails("sealed-file");
}

#[test]
fn after_a_crash_the_settings_of_a_repository_with_its_git_folder_elsewhere_stay() {
    let project = Project::empty();
    project.write(".idea/misc.xml", "mine");
    project.outside("git init -q --separate-git-dir ../apart.git; git add .");
    let session = Live::start(&mut project.session(&["--write", "../apart.git"], "echo ready; read go"));
    session.signal(Signal::SIGKILL);
    session.finish();
    project.run("true").succeeds().never_says("stockade");
    assert!(project.has(".idea/misc.xml"));
}
