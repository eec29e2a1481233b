//! `stockade explain`: what a session would decide, with nothing run, resolved or sent.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use policy::{Verdict, word};
use session::context::Context;
use session::control::Registry;
use session::explain::{Explainer, Explanation};
use session::output::{plain, plain_lines, print, print_json, say};

use super::GrantChoice;
use super::mode::ModeChoice;

#[derive(Args)]
#[command(after_help = "Nothing is run or sent. Exits with 1 unless the answer is allow.")]
#[command(group = ArgGroup::new("question").required(true).args(["url", "read", "write", "command"]))]
pub struct Arguments {
    #[command(flatten)]
    grants: GrantChoice,
    #[command(flatten)]
    mode: ModeChoice,
    /// Ask about a request, such as 'POST https://api.example.com/v1', tcp://db.example.com:5432 or
    /// postgres://HOST:PORT/DATABASE
    #[arg(long, value_name = "'METHOD URL'")]
    url: Option<String>,
    /// The body for --url: JSON or a form. For a postgres:// or mysql:// URL it is SQL, and for redis:// a command
    #[arg(long, value_name = "BODY", requires = "url")]
    data: Option<String>,
    /// Ask about reading a path
    #[arg(long, value_name = "PATH")]
    read: Option<PathBuf>,
    /// Ask about writing a path
    #[arg(long, value_name = "PATH")]
    write: Option<PathBuf>,
    /// Print the answer as one JSON object
    #[arg(long)]
    json: bool,
    /// Ask about running this command, given after `--`
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// Exits with 1 unless the answer is `allow`.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let mut context = Context::current()?;
    let mode = arguments.mode.clone().mode()?;
    let loaded = context.load(&arguments.grants.profile.names()?, &arguments.grants.flags())?;
    context.admit_git_folders(&loaded);
    let explainer = Explainer { context: &context, loaded: &loaded, mode: &mode };
    let answer = match arguments {
        Arguments { url: Some(request), data, .. } => {
            explainer.request(request, data.as_deref().unwrap_or_default())?
        }
        Arguments { read: Some(path), .. } => explainer.read(path)?,
        Arguments { write: Some(path), .. } => explainer.write(path)?,
        Arguments { command, .. } => explainer.command(command)?,
    };
    if arguments.json {
        print_json(serde_json::to_string(&answer)?)?;
    } else {
        let Explanation { verdict, verb, resource, rule, why, remedy, credential, audit } = &answer;
        let mut text = format!("{}: {verb} {}\nRule: {rule}\nWhy: {why}\n", word(verdict), plain(resource));
        text.extend(credential.iter().map(|name| format!("Credential: {name}\n")));
        text.extend(audit.iter().map(|rule| format!("Audit: {} by {}. {}\n", word(rule.verdict), rule.rule, rule.why)));
        text.extend(remedy.iter().map(|remedy| format!("Next: {remedy}\n")));
        print(plain_lines(&text))?;
    }
    if answer.verdict != Verdict::Allow {
        mention_running_sessions(&context);
    }
    Ok(u8::from(answer.verdict != Verdict::Allow))
}

fn mention_running_sessions(context: &Context) {
    let running = Registry::of(&context.state).running().unwrap_or_default();
    if let Some(session) = running.iter().rfind(|session| context.is_here(&session.start)) {
        let name = session.handle();
        say(&format!(
            "note: this answer is for a new session. {name} is running, and may have other grants\n\
             `stockade log {name}` shows its profiles, and what `stockade allow` has added."
        ));
    }
}
