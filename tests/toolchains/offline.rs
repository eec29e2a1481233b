//! With the default profile, each tool builds a project that needs no network, and keeps its cache to itself.

use crate::python::write_wheel;
use crate::support::Machine;

/// `cache` is in the home. The host has one too, which must not change.
#[track_caller]
fn builds_twice(machine: &Machine, cache: &str, script: &str) {
    machine.write(format!("../{cache}/of-the-host"), "unchanged");
    let host_cache = || machine.outside(&format!("find ~/{cache} -printf '%p %s %T@\\n'")).stdout;
    let before = host_cache();
    machine.inside(&[], &format!("test ! -e ~/{cache}/of-the-host; {script}")).succeeds().says("hello");
    machine.inside(&[], &format!("ls -A ~/{cache} | grep -q .; {script}")).succeeds().says("hello");
    assert_eq!(host_cache(), before);
}

#[test]
fn cargo_builds_offline() {
    let machine = Machine::new();
    machine.write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'");
    machine.write("src/main.rs", "fn main() { println!(\"hello\") }");
    builds_twice(&machine, ".cargo", "cargo run --offline");
}

#[test]
fn npm_builds_offline() {
    let machine = Machine::new();
    machine.write("package/package.json", r#"{"name":"greet","version":"1.0.0"}"#);
    machine.write("package/index.js", "console.log('hello')");
    machine.write("package.json", r#"{"dependencies":{"greet":"file:greet.tgz"}}"#);
    machine.outside("tar czf greet.tgz package");
    builds_twice(&machine, ".npm", "rm -rf node_modules; npm install --offline; node -e 'require(\"greet\")'");
}

#[test]
fn uv_builds_offline() {
    let machine = Machine::new();
    let wheel = write_wheel(&machine, &machine.workspace, "greet");
    let script = format!("rm -rf .venv; uv venv; uv pip install --offline {wheel}; .venv/bin/python -Im greet");
    builds_twice(&machine, ".cache/uv", &script);
}

#[test]
fn go_builds_offline() {
    let machine = Machine::new();
    machine.write("go.mod", "module app\ngo 1.21\n");
    machine.write("main.go", "package main\nfunc main() { println(\"hello\") }");
    builds_twice(&machine, ".cache/go-build", "go run .");
}
