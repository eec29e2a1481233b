//! `stockade log`.

use anyhow::{Result, ensure};
use clap::Args;
use ledger::{Decided, Event, Mint, Outcome, Record, Revoke};
use policy::{Verdict, word};

use super::SessionChoice;
use crate::context::Context;
use crate::output::{command_line, plain, print};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    session: SessionChoice,
    /// Print the records as they are stored, one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let session = arguments.session.find(&Context::current()?)?;
    let mut damaged = 0;
    for line in session.lines()? {
        let line = line?;
        match serde_json::from_slice::<Record>(&line) {
            Ok(_) if arguments.json => print(String::from_utf8_lossy(&line).trim_end())?,
            Ok(record) => show(&record)?,
            Err(_) => damaged += 1,
        }
    }
    ensure!(damaged == 0, "{damaged} lines of the log are not records\nRun `stockade verify {}`.", session.id);
    Ok(())
}

fn show(record: &Record) -> std::io::Result<()> {
    let (label, lines) = match &record.event {
        Event::Start(start) => {
            let place = format!("session {} of {} in {}", record.session, start.actor, start.workspace);
            let layers = format!(
                "profile {}; namespaces, Landlock ABI {}, seccomp",
                start.profiles.join(", "),
                start.layers.landlock_abi
            );
            ("start".into(), vec![command_line(&start.command), place, layers])
        }
        Event::Decision(decided) => (word(decided.decision.verdict), decision(decided)),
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
    let clock = plain(record.time.get(11..19).unwrap_or_default());
    print(format!("{:>4} {clock:8} {label:<7} {}", record.seq, lines.join(&format!("\n{:22}", ""))))
}

fn decision(Decided { decision, method, credential }: &Decided) -> Vec<String> {
    let verb = method.clone().unwrap_or_else(|| word(decision.action.verb));
    let credential = credential.as_ref().map(|name| format!(", credential {name}")).unwrap_or_default();
    let mut lines = vec![format!("{verb} {} (rule {}{credential})", decision.action.resource, decision.rule)];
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

fn outcome(Outcome { decision, status, bytes_sent, bytes_received, duration_ms, error }: &Outcome) -> Vec<String> {
    let status = status.map(|status| format!("status {status}, ")).unwrap_or_default();
    let summary =
        format!("of {decision}: {status}{bytes_sent} bytes sent, {bytes_received} received, {duration_ms} ms");
    [summary].into_iter().chain(error.iter().flat_map(|error| error.lines()).map(str::to_owned)).collect()
}
