//! `stockade trust`: shows what the workspace's `stockade.toml` grants, and lets it count.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use broker::Trust;
use clap::Args;
use profiles::{Flags, Profile, SecretSource};
use toml::{Table, Value};

use session::context::Context;
use session::context::trusted::{FILE, TrustRecord};
use session::output::{command_line, plain, plain_lines, print};
use session::plan::Grants;
use session::plan::rules::SessionRules;

#[derive(Args)]
pub struct Arguments {
    /// Stop trusting it
    #[arg(long)]
    revoke: bool,
}

/// Exits with 1 if the user declines.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let context = Context::current()?;
    let path = context.workspace.root.join(FILE);
    let shown = plain(&path.to_string_lossy());
    if arguments.revoke {
        print(format!("{shown} {} trusted.", if TrustRecord::revoke(&context)? { "is no longer" } else { "was not" }))?;
        return Ok(0);
    }
    ensure!(path.is_file(), "there is no file {shown}\nWrite one with `stockade init`.");
    let loaded = context.load_only(&[path.to_string_lossy().into_owned()], &Flags::default())?;
    Grants::check(&context, &loaded)?;
    Trust::load(&loaded)?;
    SessionRules::read(&loaded, &context.actor(&loaded)?, None)?;
    let added = without(loaded.table(), &context.load_only(&[], &Flags::default())?.table());
    let trusted = TrustRecord::of(&context, &loaded, added.clone())?;

    let grants = if added.is_empty() { "nothing".into() } else { plain_lines(&added.to_string()) };
    print(format!("{shown}, with all that it extends, adds this to every session here:\n\n{grants}\n"))?;
    uses_of_the_host(&loaded.profile).iter().try_for_each(|line| print(plain(line)))?;
    if io::stdin().is_terminal() && !confirms()? {
        print("Not trusted.")?;
        return Ok(1);
    }
    trusted.save(&context)?;
    print("Trusted, until it or a file that it names is changed.")?;
    Ok(0)
}

fn confirms() -> io::Result<bool> {
    write!(io::stderr(), "Trust it? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Lists only grow in a merge, so the default's part of each is its start.
fn without(profile: Table, default: &Table) -> Table {
    let added = |(key, value): (String, Value)| {
        let rest = match (value, default.get(&key)) {
            (value, Some(usual)) if value == *usual => return None,
            (Value::Table(table), Some(Value::Table(usual))) => without(table, usual).into(),
            (Value::Array(list), Some(Value::Array(usual))) => {
                Value::Array(list.into_iter().skip(usual.len()).collect())
            }
            (value, _) => value,
        };
        Some((key, rest))
    };
    profile.into_iter().filter_map(added).collect()
}

/// What is easy to overlook in the TOML.
fn uses_of_the_host(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, credential) in &profile.credentials {
        if let Some(SecretSource::Command(words)) = credential.stored_key() {
            lines.push(format!("On the host, unconfined, it runs: {}", command_line(words)));
        }
        let what = credential.summary();
        let hosts = profile.hosts.iter().filter(|(_, host)| host.credential.as_ref() == Some(name));
        lines.extend(hosts.map(|(pattern, _)| format!("It sends {what} to {pattern}.")));
    }
    let of_point = profile.policy.authzen.iter().filter_map(|point| match &point.token {
        Some(SecretSource::Command(words)) => Some(words),
        _ => None,
    });
    for words in profile.review.reviewers.values().filter_map(|reviewer| reviewer.command.as_ref()).chain(of_point) {
        lines.push(format!("On the host, unconfined, it runs: {}", command_line(words)));
    }
    for point in profile.policy.authzen.iter() {
        let token = point.token.as_ref().map(|source| format!(", with {source},")).unwrap_or_default();
        lines.push(format!("It sends each action{token} to {}.", point.endpoint.as_str()));
    }
    for server in profile.server.iter() {
        lines.push(format!(
            "It sends each session's log and proposals to {}, whose people then decide.",
            server.url.as_str()
        ));
    }
    if !profile.registries.is_empty() {
        lines.push("On the host it runs your own package tools, to ask for their registries.".into());
    }
    lines
}
