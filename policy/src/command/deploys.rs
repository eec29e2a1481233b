//! The usual tools' ways to deploy or publish.

use std::ffi::OsString;

use profiles::Verb;

use super::Command;

/// The programs, then each way as words that must be among the arguments, in this order.
#[rustfmt::skip]
const DEPLOYS: &[(&str, &[&str])] = &[
    ("terraform tofu terragrunt", &["apply", "destroy", "state rm", "state push"]),
    ("kubectl oc", &[
        "apply", "create", "delete", "replace", "patch", "edit", "scale", "drain", "set image", "rollout restart", "rollout undo",
    ]),
    ("helm", &["install", "upgrade", "uninstall", "rollback", "delete"]),
    ("pulumi", &["up", "update", "destroy"]),
    ("serverless sls sam cdk cdktf fly flyctl netlify wrangler firebase kamal eb cap skaffold", &["deploy", "destroy"]),
    ("vercel", &["deploy", "--prod", "promote", "rollback"]),
    ("gcloud", &["deploy"]),
    ("az", &["deploy", "deployment create", "webapp up"]),
    ("aws", &[
        "cloudformation deploy", "cloudformation create-stack", "cloudformation update-stack", "cloudformation delete-stack",
        "lambda update-function-code", "ecs update-service", "deploy create-deployment",
    ]),
    ("ansible-playbook", &[""]),
    ("argocd", &["app sync"]),
    ("docker podman", &["push", "--push", "stack deploy"]),
    ("npm pnpm yarn cargo uv poetry", &["publish"]),
    ("twine", &["upload"]),
    ("gem", &["push"]),
    ("mvn", &["deploy"]),
    ("gh", &["release create", "workflow run"]),
];

/// With one of these, or at the start of a longer word, it only says or fetches something.
const HARMLESS: &[&str] =
    &["--dry-run", "--help", "-help", "--version", "--check", "--syntax-check", "--list-", "--preview-only"];

/// After one of these, a word like `publish` is the name of something else.
const OTHER_TASKS: &[&str] = &[
    "run",
    "run-script",
    "exec",
    "test",
    "add",
    "install",
    "get",
    "describe",
    "logs",
    "explain",
    "help",
    "plugin",
    "auth",
    "can-i",
    "config",
    "diff",
    "template",
    "search",
    "repo",
    "dependency",
    "show",
    "view",
];

/// The word after one of these is a name, whatever it looks like.
const NAMING: &[&str] = &[
    "-n",
    "--namespace",
    "--context",
    "--kube-context",
    "-p",
    "--package",
    "--bin",
    "-w",
    "--workspace",
    "--filter",
    "--profile",
];

pub(super) fn derive(name: &str, arguments: &[OsString]) -> Option<Command> {
    let (_, ways) = DEPLOYS.iter().find(|(programs, _)| programs.split(' ').any(|program| program == name))?;
    let words: Vec<_> = arguments.iter().take_while(|word| *word != "--").map(|word| word.to_string_lossy()).collect();
    let is_a_name = |at: usize| at > 0 && NAMING.contains(&words[at - 1].as_ref()) && !words[at].starts_with('-');
    let words: Vec<_> = words.iter().enumerate().filter(|(at, _)| !is_a_name(*at)).map(|(_, word)| word).collect();
    let is_harmless = |word: &str| {
        word == "-h"
            || (name == "gcloud" && ["list", "describe"].contains(&word))
            || (HARMLESS.iter().any(|flag| word.starts_with(flag))
                && !word.ends_with("=none")
                && !word.ends_with("=false"))
    };
    let is_taken = |way: &&&str| {
        let is_on_the_way =
            |word: &str| name == "gcloud" || !OTHER_TASKS.contains(&word) || way.split(' ').any(|own| own == word);
        let mut words = words.iter().take_while(|word| is_on_the_way(word));
        way.split_whitespace().all(|wanted| words.any(|word| **word == wanted))
    };
    let way =
        ways.iter().find(is_taken).filter(|_| !words.is_empty() && !words.iter().any(|word| is_harmless(word)))?;
    Some(Command { summary: format!("{name} {way}"), ..Command::plain(name, arguments, Verb::Deploy, 2) })
}
