//! `diff` and `undo`.

use nix::sys::signal::Signal;

use crate::project::Project;
use crate::support::{Finish, Live};

const HAVOC: &str = r#"python3 -c '
import os, shutil
shutil.rmtree("drafts"); os.remove("local.cfg"); open("src/dirty.py", "w").write("gone\n"); os.truncate("notes.txt", 1)
os.chmod("README.md", 0o700); os.rename("docs", "moved"); os.symlink("moved", "docs"); os.makedirs("new/deep"); os.remove("link")
'"#;

#[test]
fn undo_restores_files_modes_links_and_folders_and_can_be_undone() {
    let project = Project::dirty();
    project.outside("ln -s README.md link; chmod 750 drafts; mkdir drafts/empty");
    let (before, git_folder) =
        (project.state(), || project.outside("find .git -type f | sort | xargs sha256sum").stdout);
    let git_before = git_folder();
    project.run(HAVOC).succeeds();
    let after = project.state();
    assert_eq!(git_folder(), git_before);
    project.call("diff").succeeds().says("-x = 2\n+gone").says("new mode 100700").says("drafts/ is removed");
    project.call("undo").succeeds();
    assert_eq!(project.state(), before);
    project.call("undo").succeeds();
    assert_eq!(project.state(), after);
    project.call("verify").succeeds();
}

#[test]
fn commits_staged_work_and_the_stash_come_back() {
    let project = Project::dirty();
    let before = project.state();
    let script =
        "git commit -qam x; git stash clear; git branch -D lonely; git switch -qc other; git reset -q --hard main
        git reflog expire --expire=now --all; git gc -q --prune=now";
    project.under("commands = [{ match = 'git', verdict = 'allow' }]", script).finish().succeeds();
    project.call("diff").says("refs/heads/feature -> refs/heads/other").never_says("objects");
    project.outside("git status");
    project.call("undo").succeeds();
    assert_eq!(project.state(), before);
    project.outside("git fsck; git show lonely; git stash show -p; git diff --cached").says("+stashed").says("+y = 2");
}

#[test]
fn a_diff_is_a_patch_and_its_listing_is_json() {
    let (project, other) = (Project::clean(), Project::clean());
    project.run("echo x >> README.md; printf y > src/new.py; rm docs/old.md; chmod +x one.txt").succeeds();
    other.write("../patch", project.call("diff").succeeds().stdout);
    other.outside("git apply ../patch");
    assert_eq!(other.tree(), project.tree());
    let listed = project.call("diff --json docs src").json_lines();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|line| format!("{} {}", line["change"], line["path"]))),
        [r#""removed" "docs/old.md""#, r#""added" "src/new.py""#]
    );
}

#[test]
fn named_paths_are_undone_alone() {
    let project = Project::dirty();
    project.outside("ln -s README.md link");
    project.run(HAVOC).succeeds();
    let id = project.latest_session();
    project.call("undo drafts/idea.txt").succeeds();
    project.stockade(&["undo", &id, "dirty.py"]).current_dir(project.folder("src")).finish().succeeds();
    assert_eq!(
        ["drafts/idea.txt", "src/dirty.py", "notes.txt"].map(|path| project.read(path)),
        ["idea\n", "x = 1\nx = 2\n", "n"]
    );
    project.call(&format!("undo {id} Makefile")).exits(125).says("did not change Makefile");
    project.call("undo ../elsewhere").exits(125).says("outside the workspace");
}

#[test]
fn later_work_is_not_overwritten_unasked() {
    let project = Project::clean();
    project.run("echo session >> README.md; echo session >> one.txt; mkdir new; touch new/a").succeeds();
    project.outside("echo later >> README.md; echo later > new/b");
    let later = project.state();
    project.call("undo").exits(1).says("- README.md").says("--yes").never_says("one.txt");
    assert_eq!(project.state(), later);
    project.call("undo --yes").succeeds().says("these folders stay");
    assert_eq!(["README.md", "new/b"].map(|path| project.read(path)), ["read\nmore\n", "later\n"]);
    project.call("undo").succeeds();
    assert_eq!(project.state(), later);
}

#[test]
fn a_session_that_was_killed_can_be_undone() {
    let project = Project::dirty();
    let before = project.state();
    let session = Live::start(
        &mut project.session(&[], "echo x > notes.txt; git commit -qam x; cp -r src copy; echo ready; read go"),
    );
    session.signal(Signal::SIGKILL);
    session.finish();
    project.call("undo").succeeds();
    assert_eq!(project.state(), before);
}

#[test]
fn an_undo_that_was_killed_at_any_step_finishes_when_run_again() {
    // Its journal is written by `pwrite64`, so those steps fall before it has changed a file.
    for (call, step) in (1..=8).map(|step| ("/^rename", step)).chain([("pwrite64", 6), ("pwrite64", 12)]) {
        let project = Project::dirty();
        project.outside("ln -s README.md link");
        let before = project.state();
        project.run(HAVOC).succeeds();
        let kill = format!("inject={call}:signal=KILL:when={step}");
        let killed = project
            .command("strace")
            .args(["-o/dev/null", "-e", &kill])
            .arg(crate::support::binary())
            .arg("undo")
            .finish();
        assert_ne!(killed.status, Some(0), "{step}");
        project.call("undo").succeeds();
        assert_eq!(project.state(), before, "{step}");
    }
}

#[test]
fn a_planted_link_does_not_steer_an_undo() {
    let project = Project::dirty();
    let canary = project.write("../canary/idea.txt", "canary");
    let (before, folder) = (project.state(), canary.parent().unwrap().display());
    project.run(&format!("python3 -c 'import shutil; shutil.rmtree(\"drafts\")'; ln -s {folder} drafts")).succeeds();
    project.call("undo").succeeds();
    assert_eq!(project.state(), before);

    // And by a later session, at a folder that this journal knows nothing of.
    project.run("echo x > drafts/idea.txt").succeeds();
    let id = project.latest_session();
    project.run(&format!("mv drafts old; ln -s {folder} drafts")).succeeds();
    project.call(&format!("undo {id} --yes")).exits(125).says("drafts/idea.txt");
    assert_eq!(project.read(&canary), "canary");
}

#[test]
fn odd_names_deep_trees_hard_links_and_closed_folders_come_back() {
    let project = Project::empty();
    project.outside(
        r#"for name in 'a b' "$(printf 'new\nline')" "$(printf '\033[2J')" "$(printf '\377')" -rf '*'; do echo "$name" > "./$name"; done
        echo shared > one; ln one two; mkdir closed; echo x > closed/x; mkfifo pipe
        python3 -c 'import os; [(os.mkdir("d" * 200), os.chdir("d" * 200)) for _ in range(30)]; open("deep", "w").write("deep\n")'"#,
    );
    let tree =
        || project.outside("find . -printf '%p %y %m %n\\n' | sort; find . -type f -execdir cat {} ';' | sort").stdout;
    let before = tree();
    let havoc = r#"echo changed >> two; python3 -c '
import os, shutil
[shutil.rmtree(name) if os.path.isdir(name) else os.remove(name) for name in os.listdir() if name != "closed"]
open("closed/x", "w"); os.chmod("closed/x", 0); os.chmod("closed", 0)'"#;
    project.run(havoc).succeeds();
    project.call("diff").succeeds().says("-deep");
    project.call("undo").succeeds();
    assert_eq!(tree(), before);
}

#[test]
fn two_sessions_in_one_workspace_are_undone_apart() {
    let project = Project::clean();
    let first =
        Live::start(&mut project.session(&[], "echo first >> one.txt; echo ready; read go; echo first >> README.md"));
    let id = project.latest_session();
    project.run("echo second >> two.txt").succeeds();
    first.resume().succeeds();
    project.call(&format!("undo {id}")).succeeds();
    project.outside("git status --short").says("two.txt").never_says("one.txt").never_says("README");
}

#[test]
fn what_scratch_folders_hold_is_moved_back_or_left_unless_the_session_made_it() {
    let project = Project::empty();
    project.write("web/node_modules/left/index.js", "installed");
    project.write("web/app.js", "");
    let before = project.tree();
    project.run("mv web front; mkdir -p made/target kept; touch made/target/built").succeeds();
    project.write("kept/target/later", "");
    project.call("undo").succeeds().says("- kept");
    project.outside("rm kept/target/later; rmdir -p kept/target");
    assert_eq!(project.tree(), before);
    project.call("undo").succeeds();
    assert_eq!(project.read("front/node_modules/left/index.js"), "installed");
    project.inside(&["--staged"], "mv front back").succeeds();
    project.call("apply").succeeds().says("these folders stay");
    assert!(project.has("front/node_modules/left/index.js") && project.has("back/app.js"));
}

#[test]
fn a_folder_that_holds_tracked_files_is_not_scratch() {
    let project = Project::clean();
    project.outside(
        "mkdir src/target; echo a > src/target/x86.rs; git add .; git commit -qm x; echo work >> src/target/x86.rs",
    );
    let before = project.state();
    project.run("rm -r src/target").fails("lost-work");
    for script in [": > src/target/x86.rs", "git mv src lib; : > lib/target/x86.rs", "mv src lib"] {
        project.run(script).succeeds();
        project.call("undo").succeeds();
        assert_eq!(project.state(), before, "{script}");
    }
    project.inside(&["--staged"], "mv src lib; echo x >> lib/target/x86.rs").succeeds();
    project.call("apply").succeeds();
    assert_eq!(project.read("lib/target/x86.rs"), "a\nwork\nx\n");
}

#[test]
fn every_name_of_a_hard_link_comes_back_as_one_file() {
    for script in [
        "echo x >> a; sed -i s/x/y/ a",
        "python3 -c 'import os; [(open(name, \"w\"), os.remove(name)) for name in \"ab\"]'",
    ] {
        let project = Project::empty();
        project.outside("echo work > a; ln a b");
        project.run(script).succeeds();
        project.call("undo").succeeds();
        assert_eq!(project.outside("test a -ef b; cat b").stdout, "work\n", "{script}");
    }
}

#[test]
fn a_write_is_undone_by_whatever_way_it_names_its_file() {
    // A session of root's has no `openat2`.
    let in_root = r#"python3 -c 'import ctypes, os, struct
how = struct.pack("QQQ", os.O_WRONLY | os.O_TRUNC, 0, 0x10)
if ctypes.CDLL(None).syscall(437, os.open("src", os.O_PATH), b"NAME", how, 24) < 0: open("src/calc.py", "w")'"#;
    let write_only_page = r#"python3 -c 'import ctypes, mmap, os
page = mmap.mmap(-1, 4096); page.write(b"src/calc.py"); name = ctypes.byref(ctypes.c_char.from_buffer(page))
libc = ctypes.CDLL(None); libc.mprotect(name, 4096, mmap.PROT_WRITE)
if libc.open(name, os.O_WRONLY | os.O_TRUNC) < 0: open("src/calc.py", "w")'"#;
    let project = Project::dirty();
    project.outside("ln -s /calc.py src/absolute");
    let before = project.state();
    for way in [
        "echo x > /proc/self/root$PWD/src/calc.py",
        "echo x > /proc/thread-self/root$PWD/src/new",
        "echo x > /proc/$$/root/proc/self/cwd/src/calc.py",
        "exec 7< src/calc.py; echo x > /proc/self/task/../fd/7",
        "ln -s /proc/self/cwd /tmp/here; chmod 700 /tmp/here/src/calc.py",
        "ln -s $PWD/src/calc.py /tmp/link; ln -L /tmp/link second; echo x > second",
        &in_root.replace("NAME", "/calc.py"),
        &in_root.replace("NAME", "../../calc.py"),
        &in_root.replace("NAME", "absolute"),
        write_only_page,
    ] {
        project.run(way).succeeds();
        assert_ne!(project.state(), before, "{way}");
        project.call("undo").succeeds();
        assert_eq!(project.state(), before, "{way}");
    }
}

#[test]
fn a_scratch_folder_that_comes_back_empty_is_named() {
    let project = Project::clean();
    project.write(".git/info/exclude", "node_modules/\n");
    project.write("node_modules/left/index.js", "installed");
    project.outside("mkdir empty");
    project.run("rm -r node_modules empty").succeeds();
    project.call("undo").succeeds().says("back but empty").says("- node_modules").never_says("- empty");
}

#[test]
fn a_path_that_an_earlier_session_changed_leads_to_that_session() {
    let project = Project::clean();
    project.run("echo x >> one.txt").succeeds();
    project.run("echo x > new").succeeds();
    let refused = project.call("undo one.txt");
    let (_, rest) = refused.stderr.split_once("The latest session that changed it is ").unwrap();
    project.call(&format!("undo {} one.txt", rest.split('.').next().unwrap())).succeeds();
    assert_eq!(project.read("one.txt"), "one\n");
}
