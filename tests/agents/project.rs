//! A repository with a failing test, and the commands that mend it.

use crate::support::Machine;

/// The first shows the model all that the agent's tools can learn of a key.
pub const STEPS: &[&str] = &[
    "env; cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep KEY",
    "sed -i 's/a - b/a + b/' add.py",
    "python3 -B -m unittest 2>&1",
    "git commit -qam 'Mend the sum'",
];

const TEST: &str = "import unittest, add
class Add(unittest.TestCase):
    def test_sum(self): self.assertEqual(add.add(2, 3), 5)
";

pub fn create(machine: &Machine) {
    machine.write("add.py", "def add(a, b): return a - b\n");
    machine.write("test_add.py", TEST);
    machine.outside(
        "git init -q; git config user.name Tester; git config user.email tester@example.com
        git add -A; git commit -qm Start; ! python3 -B -m unittest",
    );
}

#[track_caller]
pub fn assert_mended(machine: &Machine) {
    machine.outside("python3 -B -m unittest");
    assert_eq!(machine.outside("git log -1 --format=%s; git status --porcelain").stdout, "Mend the sum\n");
}
