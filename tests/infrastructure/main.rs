//! Clusters, clouds, databases and registries through the binary, with real clients. After each refusal the
//! destination's own state is checked.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod certificates;
mod chart;
mod clouds;
mod cluster;
mod kubeconfig;
mod kubernetes;
mod mysql;
mod mysql_server;
mod redis;
mod registry;
mod sweep;
mod terraform;

use support::{Machine, Run};

const PROFILE: &[&str] = &["-p", "../profile.toml"];
/// In a row of [`check`], the command succeeds.
const ALLOWED: &str = "allowed";

fn inside(machine: &Machine, script: &str) -> Run {
    machine.inside(PROFILE, script)
}

/// Runs each command in one session. It succeeds, or its client prints the rule that refused it.
#[track_caller]
fn check(machine: &Machine, rows: &[(&str, &str)]) -> Run {
    let step = |(_, command): &(_, &str)| format!("sh -ec {} 2>&1 && echo; echo \"@@ $?\"\n", quoted(command));
    let run = inside(machine, &format!("set +e\n{}", rows.iter().map(step).collect::<String>())).succeeds();
    let mut parts = run.stdout.split("@@ ");
    let mut output = parts.next().unwrap();
    let mut wrong = Vec::new();
    for (rule, command) in rows {
        let (status, next) = parts.next().unwrap().split_once('\n').unwrap();
        let is_right = if *rule == ALLOWED { status == "0" } else { status != "0" && names_rule(output, rule) };
        wrong.extend((!is_right).then(|| format!("not {rule}: {command}\n{output}")));
        output = next;
    }
    assert!(wrong.is_empty(), "{}\n{}", wrong.join("\n"), run.stderr);
    run
}

/// Some clients wrap or escape a server's message.
fn names_rule(output: &str, rule: &str) -> bool {
    output.split_whitespace().collect::<Vec<_>>().join(" ").contains(&format!("Rule: {rule}"))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[track_caller]
fn edit_profile(machine: &Machine, old: &str, new: &str) {
    let profile = machine.read("../profile.toml");
    assert!(profile.contains(old), "no {old:?} in {profile}");
    machine.write("../profile.toml", profile.replace(old, new));
}
