"""Runs check-modules and check-errors on sample crates that must fail, and on controls that must pass."""

import subprocess
import tempfile
import unittest
from pathlib import Path


def check(script, root, **modules):
    """What the script prints for a crate, or None if it passes. `a__b` names the file `a/b.rs`."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"lib": root, **modules}.items():
            file = Path(folder, "sample/src", name.replace("__", "/") + ".rs")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        command = [Path(__file__).parents[1] / script, Path(folder, "sample")]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "Traceback" in result.stderr:
        raise RuntimeError(result.stderr)
    return result.stdout if result.returncode else None


class Modules(unittest.TestCase):
    def nested(self, code):
        parent = "mod a; mod b; pub use self::a::{A as Renamed, make}; pub struct Shared;"
        first = "use super::b::B; pub struct A; pub fn make() {}"
        return check("check-modules", "mod top;", top=parent, top__a=first, top__b=f"pub struct B; {code}")

    def test_a_cycle_is_found_however_it_is_spelled(self):
        for code in [
            "use super::a::A;",
            "use crate::top::{Shared, a::{self}};",
            "use super::Renamed;",
            "use super::*; fn f() { make() }",
            "fn f() { self::super::make() }",
            "use crate::top; fn f(_: top::Renamed) {}",
            "mod inner { use super::super::a::*; }",
        ]:
            with self.subTest(code):
                self.assertIn("sample::top: a -> b -> a", self.nested(code) or "")

    def test_parents_tests_comments_and_strings_make_no_cycle(self):
        for code in [
            "use super::Shared;",
            "use super::*; fn f(a: Shared) { a.make() }",
            "#[cfg(test)] mod tests { use crate::top::a::A; }",
            'const TEXT: &str = "super::a::A"; // super::a::A',
        ]:
            with self.subTest(code):
                self.assertIsNone(self.nested(code))

    def test_every_cycle_is_printed(self):
        uses = {"a": "b", "b": "c", "c": "a", "d": "e", "e": "d"}
        root = "".join(f"mod {name} {{ use crate::{used}; }}" for name, used in uses.items())
        printed = check("check-modules", root)
        self.assertIn("a -> b -> c -> a", printed)
        self.assertIn("d -> e -> d", printed)


class Errors(unittest.TestCase):
    def test_a_string_error_is_found_however_it_is_spelled(self):
        for code in [
            "fn f() -> Result<(), String> {}",
            "fn f() -> Result<\n    Vec<(u8, fn() -> u8)>,\n    &'static str,\n> {}",
            "fn f() -> Result<[u8; 2], Cow<'static, str>> {}",
            "impl FromStr for A { type Err = String; }",
            "impl TryFrom<u8> for A { type Error = std::string::String; }",
            "type Checked<T> = Result<T, String>;",
            "type Checked<T, E = String> = Result<T, E>;",
            "mod a { pub type Why = String; } use a::Why as Reason; fn f() -> Result<(), Reason> {}",
            "fn f() { Ok::<_, String>(()) }",
        ]:
            with self.subTest(code):
                self.assertIn("a string is used as an error type", check("check-errors", code) or "")

    def test_strings_as_values_and_in_tests_pass(self):
        for code in [
            "fn f() -> Result<String, Error> {}",
            "fn f() -> io::Result<BTreeMap<String, String>> {}",
            "impl Iterator for A { type Item = String; }",
            "#[cfg(test)] mod tests { fn f() -> Result<(), String> {} }",
            "// Result<(), String>",
        ]:
            with self.subTest(code):
                self.assertIsNone(check("check-errors", code))


if __name__ == "__main__":
    unittest.main()
