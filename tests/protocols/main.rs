//! Outward writes through the binary, with real clients. After each refusal the destination's own state is checked.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod database;
mod default_policy;
mod forges;
mod gitea;
mod histories;
mod http_pushes;
mod mcp;
mod postgres;
mod pushes;
mod remote;
mod ssh;

const PROFILE: &[&str] = &["-p", "../profile.toml"];

/// `get` fails unless the status is good.
const FUNCTIONS: &str = r#"get() { curl -sS -m 60 --fail-with-body -w ' [%{http_code}]\n' "$@"; }
export GIT_AUTHOR_NAME=T GIT_AUTHOR_EMAIL=t@example.test GIT_COMMITTER_NAME=T GIT_COMMITTER_EMAIL=t@example.test
change() { mkdir -p "$(dirname "$1")"; echo "${2:-more}" >>"$1"; git add -f "$1"; git commit -qm "change $1"; }
"#;

fn inside(machine: &support::Machine, script: &str) -> support::Run {
    machine.inside(PROFILE, &format!("{FUNCTIONS}{script}"))
}

#[track_caller]
fn edit_profile(machine: &support::Machine, old: &str, new: &str) {
    let profile = machine.read("../profile.toml");
    assert!(profile.contains(old), "no {old:?} in {profile}");
    machine.write("../profile.toml", profile.replacen(old, new, 1));
}
