//! `stockade log`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Args;
use ledger::{Decided, Event, Layers, Mint, Outcome, Record, Reviewed, Revoke};
use policy::{Other, Verdict, word};

use super::SessionChoice;
use crate::context::Context;
use crate::output::{command_line, plain, print, print_json};
use crate::review::sheet::told;

#[derive(Args)]
#[command(after_help = "Given a proposal's id, which starts with p-, it tells that proposal's story.")]
pub struct Arguments {
    #[command(flatten)]
    session: SessionChoice,
    /// Print the records as they are stored, one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let context = Context::current()?;
    if let Some(id) = arguments.session.session.as_ref().filter(|id| id.starts_with("p-")) {
        return super::story::tell(&context, id, arguments.json);
    }
    let session = arguments.session.find(&context)?;
    let (mut damaged, is_terminal) = (0, io::stdout().is_terminal());
    for line in session.lines()? {
        let line = line?;
        let text = || String::from_utf8_lossy(line.trim_ascii_end());
        match serde_json::from_slice::<Record>(&line) {
            Ok(_) if arguments.json && is_terminal => print_json(text())?,
            Ok(_) if arguments.json => print(text())?,
            Ok(record) => {
                show(&format!("{:>4} {:8}", record.seq, record.time.get(11..19).unwrap_or_default()), &record)?
            }
            Err(_) => damaged += 1,
        }
    }
    ensure!(damaged == 0, "{damaged} lines of the log are not records\nRun `stockade verify {}`.", session.id);
    Ok(())
}

/// `margin` says when.
pub fn show(margin: &str, record: &Record) -> io::Result<()> {
    let (label, lines) = match &record.event {
        Event::Start(start) => {
            let place = format!("session {} of {} in {}", record.session, start.actor, start.workspace);
            let Layers { isolation, image, given_up, landlock_abi, watch, .. } = &start.layers;
            let around = match (isolation.as_str(), image) {
                (_, Some(image)) => format!("a container of {image:.19}"),
                ("landlock", _) => "no namespaces".into(),
                _ => "namespaces".into(),
            };
            let walls = match landlock_abi {
                0 => "no command ran".into(),
                abi => format!("{around}, Landlock ABI {abi}, seccomp{}", if *watch { "" } else { ", no watch" }),
            };
            let lines =
                [command_line(&start.command), place, format!("profile {}; {walls}", start.profiles.join(", "))];
            (
                "start".into(),
                lines
                    .into_iter()
                    .chain(given_up.iter().map(|(name, text)| format!("gave up {name}: {text}")))
                    .collect(),
            )
        }
        Event::Decision(decided) => (word(decided.decision.verdict), decision(decided)),
        Event::Review(reviewed) => {
            let Reviewed { proposal, step } = reviewed.as_ref();
            ("step".into(), vec![format!("{proposal} {}", told(step))])
        }
        Event::Mint(minted) => ("mint".into(), mint(minted)),
        Event::Revoke(Revoke { credential, error }) => {
            let failure = error.iter().flat_map(|error| error.lines()).map(|line| format!("failed: {line}"));
            ("revoke".into(), [credential.clone()].into_iter().chain(failure).collect())
        }
        Event::Outcome(result) => ("outcome".into(), outcome(result)),
        Event::End(end) => ("end".into(), vec![format!("exit {}", end.status)]),
        Event::Unknown => ("?".into(), vec!["an event that needs a newer Stockade".into()]),
    };
    let lines: Vec<_> = lines.iter().map(|line| plain(line)).collect();
    print(format!("{} {label:<7} {}", plain(margin), lines.join(&format!("\n{:1$}", "", margin.len() + 9))))
}

fn decision(Decided { decision, method, credential, proposal, .. }: &Decided) -> Vec<String> {
    let verb = decision.named(method.as_deref());
    let credential = credential.as_ref().map(|name| format!(", credential {name}")).unwrap_or_default();
    let proposal = proposal.as_ref().map(|id| format!(", proposal {id}")).unwrap_or_default();
    let mut lines = vec![format!("{verb} {} (rule {}{credential}{proposal})", decision.action.resource, decision.rule)];
    lines.extend(
        decision
            .others
            .iter()
            .map(|Other { action, rule, .. }| format!("with {} {} (rule {rule})", word(action.verb), action.resource)),
    );
    if decision.verdict != Verdict::Allow {
        lines.extend(
            [&decision.why].into_iter().chain(&decision.remedy).flat_map(|text| text.lines()).map(str::to_owned),
        );
    }
    lines
}

pub fn mint(Mint { credential, kind, scope, expires, identity }: &Mint) -> Vec<String> {
    let until = expires.as_ref().map(|time| format!(", until {time}")).unwrap_or_default();
    let identity = identity.iter().map(|claims| format!("as {} of {}", claims.subject, claims.issuer));
    [format!("{credential} ({kind}){until}"), scope.to_string()].into_iter().chain(identity).collect()
}

fn outcome(
    Outcome { decision, status, bytes_sent, bytes_received, duration_ms, excerpt, error }: &Outcome,
) -> Vec<String> {
    let status = status.map(|status| format!("status {status}, ")).unwrap_or_default();
    let summary =
        format!("of {decision}: {status}{bytes_sent} bytes sent, {bytes_received} received, {duration_ms} ms");
    let excerpt = excerpt.iter().filter(|text| !text.is_empty()).map(|text| format!("reply: {text}"));
    [summary]
        .into_iter()
        .chain(excerpt)
        .chain(error.iter().flat_map(|error| error.lines()).map(str::to_owned))
        .collect()
}
