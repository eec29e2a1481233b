//! `stockade report`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use ledger::{Filter, Ledger, ProposalReader, SessionLog};
use session::context::Context;
use session::output::{plain, print, print_json};
use views::report::{Report, ReportBuilder, html, text};

use super::SessionChoice;

#[derive(Args)]
pub struct Arguments {
    /// Each a session's id, or its start or end. By default, every session of this workspace
    sessions: Vec<String>,
    /// Every session of every workspace
    #[arg(long, conflicts_with = "sessions")]
    all: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write one self-contained page with a timeline, to FILE or to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    html: Option<PathBuf>,
}

pub fn run(Arguments { sessions: named, all, json, html }: Arguments) -> Result<()> {
    let context = Context::current()?;
    let (ledger, here) = (context.state.ledger(), context.workspace.root.to_string_lossy());
    let mut sessions = named
        .iter()
        .map(|id| SessionChoice { session: Some(id.clone()) }.find(&context))
        .collect::<Result<Vec<_>>>()?;
    sessions.sort_by(|one, other| one.id.cmp(&other.id));
    sessions.dedup_by(|one, other| one.id == other.id);
    if named.is_empty() {
        sessions = ledger.sessions()?;
        sessions.retain(|session| all || session.start().is_some_and(|(_, start)| start.workspace == here));
        ensure!(!sessions.is_empty(), "no session has run in {here}\nFor those of every workspace, add --all.");
    }
    let report = report_of(&ledger, &sessions)?;
    match html {
        Some(path) if path.as_os_str() == "-" => print(html::page(&report))?,
        Some(path) => {
            // A session could have left a link there.
            ledger::replace_private(&std::path::absolute(&path)?, html::page(&report).as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
            print(plain(&format!("Wrote {}", path.display())))?;
        }
        None if json => print_json(serde_json::to_string(&report)?)?,
        None => print(text::lines(&report).join("\n"))?,
    }
    Ok(())
}

/// Reads each log once, and keeps a bounded part of it.
fn report_of(ledger: &Ledger, sessions: &[SessionLog]) -> Result<Report> {
    let mut builder = ReportBuilder::default();
    for session in sessions {
        for line in session.lines()? {
            builder.add(&line?);
        }
    }
    let mut report = builder.into_report(sessions.len());
    if let Some(mut store) = ledger.existing_proposals()? {
        store.each(&Filter::default(), &mut |proposal| {
            if sessions.binary_search_by(|session| session.id.cmp(&proposal.metadata.session)).is_ok() {
                report.add_proposal(&proposal);
            }
        })?;
    }
    Ok(report.finish())
}
