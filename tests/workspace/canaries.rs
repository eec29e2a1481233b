//! Host code follows nothing that a sandbox wrote. Each test aims something at another repository, which is not
//! granted, and then traces every file that Stockade opens.

use std::process::Command;

use crate::project::Project;
use crate::support::{Finish, Run, binary};

const CANARY: &str = "canary-content";
const EDIT: &str = "echo edited >> prod.tfvars";

/// The other repository has a loose and a packed commit, both with a `prod.tfvars` of their own.
const OTHER: &str = "git init -q -b main ../other; cd ../other; git config user.name canary-content
    git config user.email t@t.test; git remote add origin https://canary-content.test/r
    commit() { echo canary-content $1 > prod.tfvars; git add .; git commit -qm $1; }
    commit packed; git gc -q; git tag packed; commit loose
    echo registry=https://canary-content.test/ > .npmrc; echo '{\"dependencies\": {\"left\": \"9.0.0\"}}' > package.json";

struct Scene {
    project: Project,
    other: String,
}

impl Scene {
    fn around(project: Project) -> Self {
        project.outside(OTHER);
        let other = project.home.join("other").display().to_string();
        Self { project, other }
    }

    fn new() -> Self {
        let project = Project::clean();
        project.outside("echo own > prod.tfvars; git add .; git commit -qm own");
        Self::around(project)
    }

    /// With the files of the other repository that were opened.
    fn traced(&self, arguments: &[&str], prepare: impl FnOnce(&mut Command)) -> (Run, Vec<String>) {
        let mut strace = self.project.command("strace");
        strace.args(["-fy", "--seccomp-bpf", "-o", "../trace", "--trace=open,openat,openat2"]).arg(binary());
        prepare(strace.args(arguments));
        let (run, trace) = (strace.finish(), self.project.read("../trace"));
        let opened = trace.lines().filter(|line| !line.contains("O_PATH")).filter_map(|line| line.rsplit_once(" = "));
        let opened = opened.filter_map(|(_, result)| result.split_once(&format!("<{}", self.other)));
        (run, opened.map(|(_, rest)| rest.trim_end_matches('>').to_owned()).collect())
    }

    /// Runs `script`, and then all that reads what a session left. Returns the files that were opened.
    fn opened_after(&self, flags: &[&str], script: &str) -> Vec<String> {
        let fingerprint = || self.project.outside("cd ../other; find . -type f -exec sha256sum {} + | sort").stdout;
        let ids = self.project.outside("git -C ../other rev-parse main packed").stdout.replace('\n', " ");
        let script = format!("other={}; set -- {ids}; loose=$1 packed=$2; {script}", self.other);
        let (before, mut opened) = (fingerprint(), Vec::new());
        let is_staged = flags.contains(&"--staged");
        for arguments in [
            &[&["run"], flags, &["--", "sh", "-ec", &script]].concat()[..],
            &["diff"],
            if is_staged { &["apply", "--yes"] } else { &["diff", "--json"] },
            &["run", "--", "sh", "-ec", "cat /etc/gitconfig $STOCKADE_README; echo again >> prod.tfvars"],
            &["explain", "--write", "prod.tfvars"],
            &["undo", "--yes"],
        ] {
            let (run, more) = self.traced(arguments, |_| {});
            if arguments[0] == "run" {
                run.never_says(CANARY).succeeds();
            }
            println!("{arguments:?} opened {more:?}");
            opened.extend(more);
        }
        assert_eq!(fingerprint(), before, "{script}");
        self.project.outside(&format!("! grep -rs {CANARY} . '{}'", self.project.state.display()));
        opened
    }

    #[track_caller]
    fn opens_nothing_after(&self, flags: &[&str], script: &str) {
        assert_eq!(self.opened_after(flags, script), [""; 0], "{script}");
    }
}

#[test]
fn git_s_pointers_lead_to_no_other_repository() {
    let alternates = "echo $other/.git/objects > .git/objects/info/alternates";
    for plant in [
        &format!("{alternates}; echo ref: $other/.git/refs/heads/main > .git/HEAD"),
        &format!("{alternates}; echo ref: refs/../../../other/.git/refs/heads/main > .git/HEAD"),
        &format!("{alternates}; echo $packed > .git/HEAD"),
        "mv .git/objects .git/own; ln -s $other/.git/objects .git/objects; echo $loose > .git/HEAD",
        "rm -rf .git/objects/pack; ln -s $other/.git/objects/pack .git/objects/pack; echo $packed > .git/HEAD",
        "for part in refs packed-refs index logs; do mv .git/$part .git/own-$part || :; ln -s $other/.git/$part .git; done",
    ] {
        Scene::new().opens_nothing_after(&[], &format!("{EDIT}; {}", plant.replace("rm -rf", "mv -t /tmp")));
    }
    Scene::new().opens_nothing_after(&["--staged"], &format!("{EDIT}; {alternates}; echo $loose > .git/HEAD"));
}

#[test]
fn a_link_to_one_pack_leads_nowhere_either() {
    let scene = Scene::new();
    let packs = scene.project.outside("ls ../other/.git/objects/pack").stdout.replace('\n', " ");
    let link = format!("for file in {packs}; do ln -s $other/.git/objects/pack/$file .git/objects/pack; done");
    scene.opens_nothing_after(&[], &format!("{EDIT}; {link}; echo $packed > .git/HEAD"));
}

/// The control: the trace does show such reads, and a shared clone's history still counts.
#[test]
fn alternates_that_are_granted_are_read() {
    let scene = Scene::around(Project::empty());
    scene.project.outside("git clone -q --shared ../other .");
    let switch = ["run", "--read", "../other/.git/objects", "--", "git", "switch", "-q", "--detach", "packed"];
    let (run, opened) = scene.traced(&switch, |_| {});
    run.succeeds().never_says("set aside");
    assert!(opened.iter().any(|file| file.ends_with(".idx")), "{opened:?}");
    assert_eq!(scene.project.read("prod.tfvars"), "canary-content packed\n");
}

/// Its config is read, to see whether it names this workspace in turn, and which of its hooks to seal.
#[test]
fn a_forged_git_entry_shows_nothing_of_the_repository_that_it_names() {
    for plant in ["echo gitdir: $other/.git > .git", "ln -s $other/.git .git"] {
        let scene = Scene::around(Project::empty());
        scene.project.write("prod.tfvars", "own");
        // The sweep would take it away, so it is planted as if the session had been killed.
        scene.project.outside(&format!("other={}; {plant}", scene.other));
        let mut opened = scene.opened_after(&[], EDIT);
        opened.retain(|file| !["/.git/config", "/.git/hooks"].contains(&file.as_str()));
        assert_eq!(opened, [""; 0], "{plant}");
    }
}

#[test]
fn the_sweep_renames_nothing_that_a_planted_config_names() {
    let scene = Scene::new();
    scene.project.outside("git -C ../other config core.editor ed; touch ../other/.git/hooks/pre-commit");
    let plant = "git init -q n; git -C n config include.path ../../../other/.git/config
        git -C n config core.hooksPath ../../other/.git/hooks";
    scene.opened_after(&[], plant);
    assert!(!scene.project.read("n/.git/config").contains("other"));
}

#[test]
fn a_program_that_answers_as_git_has_no_other_file_read() {
    let scene = Scene::new();
    let fake = r#"mkdir /tmp/bin; cat > /tmp/bin/git <<END; chmod +x /tmp/bin/git
#!/bin/sh
case "\$*" in
*show-toplevel*) echo TOP ;;
*status*) printf '1 .M N... 100644 100644 100644 0 0 %s\\0' NAME ;;
esac
END
/tmp/bin/git reset --hard"#;
    for (top, name) in
        [("$PWD", "$other/prod.tfvars"), ("$PWD", "../other/prod.tfvars"), ("$PWD/../other", "prod.tfvars")]
    {
        scene.opens_nothing_after(&[], &fake.replace("TOP", top).replace("NAME", name));
    }
    scene.project.run(&fake.replace("TOP", "$PWD").replace("NAME", "README.md")).fails("README.md: uncommitted");
}

#[test]
fn a_link_in_place_of_a_tool_s_file_is_not_read() {
    let plant = "ln -s $other/.npmrc .npmrc.new; mv .npmrc.new docs/.npmrc; ln -sf $other/package.json package.json
        mkdir /tmp/bin; ln -s /bin/true /tmp/bin/npm; /tmp/bin/npm install left@1.0.0
        ln -s $other ~/.cache; ln -s $other/prod.tfvars main.tf";
    Scene::new().opens_nothing_after(&[], plant);
}

#[test]
fn a_forged_index_has_no_masked_file_searched() {
    let project = Project::clean();
    project.write(".env", "KEY=guess.tf\n");
    project.outside("echo guess.tf > docs/plan.md; git add docs; git commit -qm plan");
    project
        .run("git update-index --add --cacheinfo 100644,$(git hash-object README.md),.env; touch guess.tf")
        .succeeds();
    project.review("show").says("- docs/plan.md").never_says("- .env");
}

#[test]
fn dotfiles_in_a_workspace_bring_in_no_other_config() {
    let scene = Scene::new();
    scene.project.write("../.gitconfig.local", "[user]\nemail = local@example.test\n");
    scene.project.write("gitconfig", "[include]\npath = ~/.gitconfig.local\n");
    scene.project.outside("ln -s project/gitconfig ../.gitconfig");
    scene.opens_nothing_after(&[], "echo path = $other/.git/config >> gitconfig");
    scene.project.run("cat /etc/gitconfig").succeeds().says("local@example.test");
    scene.opens_nothing_after(&[], "ln -sf $other/.git/config gitconfig");
}

#[test]
fn a_link_that_one_workspace_s_session_made_grants_nothing_to_another_s() {
    let scene = Scene::new();
    let (project, read) = (&scene.project, format!("cat {}/prod.tfvars", scene.other));
    project
        .run(&format!("mkdir tools; ln -s {0} tools/bin; ln -s {0} dist; ln -s docs manual", scene.other))
        .succeeds();
    let second = |flags: &[&str], script: &str| {
        let mut session = project.session(flags, script);
        let path = format!("/usr/bin:/bin:{}/tools/bin", project.workspace.display());
        session.current_dir(project.folder("../second")).env("PATH", path).finish()
    };
    second(&[], &read).fails("No such file").never_says(CANARY);
    second(&["--read", "../project/dist"], &read).exits(125).says("a link that a session could have made");
    second(&["--read", "../project/manual"], "cat ../project/manual/guide.md").succeeds();
    second(&["--read", "../other"], &read).succeeds().says(CANARY);
}
