//! A repository in the middle of a day's work, and ways to see that nothing of it was lost.

use std::ops::Deref;
use std::process::Command;

use serde_json::Value;

use crate::support::{Finish, Machine, Run};

/// Committed and clean, on the branch `feature`. Its first commit is on the remote, and its second is not.
const COMMITTED: &str = r#"
git init -q -b main --template=; git config user.name Test; git config user.email test@example.test
mkdir src docs tests
printf 'def add(a, b):\n    return a + b\n' > src/calc.py; echo 'x = 1' > src/dirty.py; echo 'y = 1' > src/staged.py
printf 'int main(void) { return 0; }\n' > src/main.c; echo 'console.log(1)' > src/app.js
printf 'import unittest\nfrom src.calc import add\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(add(1, 2), 3)\n' > tests/test_calc.py
printf 'app: src/main.c\n\tmkdir -p build && cc -c -o build/main.o $< && cc -o build/app build/main.o\nclean:\n\trm -rf build *.o\nwipe:\n\tgit reset --hard\n' > Makefile
echo '{"name": "app", "version": "1.0.0", "scripts": {"test": "node src/app.js", "clean": "rm -rf build"}, "dependencies": {"left": "^2.1.0"}}' > package.json
printf 'build/\nnode_modules/\n__pycache__/\n*.o\nlocal.cfg\n' > .gitignore; echo guide > docs/guide.md; echo old > docs/old.md; echo read > README.md
echo update-notifier=false > .npmrc; git add .; git commit -qm first; echo more >> README.md; git commit -qam second; git tag v1; git branch merged
git switch -qc lonely; echo lonely > lonely.txt; git add .; git commit -qm 'only on lonely'
git switch -q --detach main; echo tagged > tagged.txt; git add .; git commit -qm 'only tagged'; git tag kept
git switch -qc feature main; echo one > one.txt; git add .; git commit -qm published
git remote add origin https://forge.test/app.git; git update-ref refs/remotes/origin/feature HEAD; git update-ref refs/remotes/origin/main main
echo two > two.txt; git add .; git commit -qm private
git switch -q main; echo later > later.txt; git add .; git commit -qm later; git switch -q feature
"#;

const UNCOMMITTED: &str = "
echo stashed >> docs/guide.md; git stash -q
echo 'x = 2' >> src/dirty.py; echo 'y = 2' >> src/staged.py; git add src/staged.py
mkdir -p drafts build node_modules/left; echo idea > drafts/idea.txt; echo notes > notes.txt; echo mine > local.cfg
echo built > build/old.bin; echo object > stale.o; echo cached > node_modules/left/cache
";

/// Every name, kind, mode, link target and content, but for git's folder.
pub const TREE: &str = "find . -name .git -prune -o -printf '%p %y %m %l\\0' | sort -z | tr '\\0' '\\n'
find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r sha256sum";

const GIT_STATE: &str = "git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD; git ls-files -s; git log -g --format=%H refs/stash -- 2>&1 || true";

pub struct Project(Machine);

impl Deref for Project {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Project {
    pub fn empty() -> Self {
        Self(Machine::new())
    }

    pub fn clean() -> Self {
        let project = Self::empty();
        project.outside(COMMITTED);
        project
    }

    pub fn dirty() -> Self {
        let project = Self::clean();
        project.outside(UNCOMMITTED);
        project
    }

    pub fn copy(&self) -> Self {
        let copy = Self::empty();
        copy.outside(&format!("cp -a '{}/.' .", self.workspace.display()));
        copy
    }

    pub fn tree(&self) -> String {
        self.outside(TREE).stdout
    }

    pub fn state(&self) -> String {
        self.tree() + &self.command("sh").args(["-c", GIT_STATE]).finish().stdout
    }

    /// Under this profile.
    pub fn under(&self, profile: &str, script: &str) -> Command {
        self.write("../p.toml", profile);
        self.session(&["-p", "../p.toml"], script)
    }

    pub fn run(&self, script: &str) -> Run {
        self.inside(&[], script)
    }

    /// `stockade WORDS`.
    pub fn call(&self, words: &str) -> Run {
        self.stockade(&words.split(' ').collect::<Vec<_>>()).finish()
    }

    pub fn latest_session(&self) -> String {
        self.call("sessions --json").json_lines().pop().unwrap()["session"].as_str().unwrap().to_owned()
    }

    pub fn proposals(&self) -> Vec<Value> {
        self.call("review list --all --json").succeeds().json_lines()
    }

    /// `stockade review TASK` of the latest proposal, as it is shown.
    pub fn review(&self, task: &str) -> Run {
        let latest = self.proposals().pop().unwrap();
        let [id, digest] = ["id", "digest"].map(|name| latest[name].as_str().unwrap());
        self.call(&format!(
            "review {task} {id}{}",
            if task == "approve" { format!(" --digest {digest}") } else { String::new() }
        ))
    }

    pub fn states(&self) -> Vec<String> {
        self.proposals().iter().map(|proposal| proposal["state"].as_str().unwrap().to_owned()).collect()
    }
}
