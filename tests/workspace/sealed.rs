//! What the host would run unasked cannot be made, and what slips by is taken away.

use nix::sys::signal::Signal;

use crate::project::Project;
use crate::support::{Live, past_the_watch};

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
            project.run(&format!("f={path}; mkdir -p $(dirname $f); {way}")).fails("");
            assert!(project.verdicts().contains(&"deny sealed-file".into()), "{path}: {way}");
        }
        if let Some((folder, name)) = path.rsplit_once('/').filter(|(folder, _)| !folder.starts_with(".git")) {
            project.run(&format!("mkdir other; echo x > other/plain; mv {folder} away || true; mv -T other {folder}; mv {folder}/plain {folder}/{name}")).fails("");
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
        "[open(name, 'w').write('touch ~/fired') for name in ['src/.envrc', 'nested/.git/hooks/pre-commit']]; os.chmod('nested/.git/hooks/pre-commit', 0o755)",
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
