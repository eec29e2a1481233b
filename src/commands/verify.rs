//! `stockade verify`.

use anyhow::Result;
use clap::Args;
use ledger::{Event, StoreError, Verification};
use serde_json::json;

use super::SessionChoice;
use session::context::Context;
use session::output::{plain, print};

#[derive(Args)]
#[command(after_help = "Given a proposal's id, it checks that proposal against its digest and its sessions' logs.")]
pub struct Arguments {
    #[command(flatten)]
    session: SessionChoice,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// Exits with 1 if the log cannot be vouched for.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let context = Context::current()?;
    if let Some(id) = arguments.session.session.as_ref().filter(|id| id.starts_with("p-")) {
        return proposal(context, id, arguments.json);
    }
    let session = arguments.session.find(&context)?;
    let verification = context.state.ledger().verify(&session)?;
    let (status, summary) = match &verification {
        Verification::Intact { records } => (0, format!("intact: {records} records, chained and signed")),
        Verification::Running { records } => (0, format!("still running: {records} records so far, chained")),
        Verification::Unfinished { records } => (
            1,
            format!(
                "unfinished: {records} records are chained, and none is missing. Stockade was killed before it could sign them"
            ),
        ),
        Verification::Broken { line, problem } => (1, format!("broken at line {line}: {problem}")),
    };
    if arguments.json {
        let mut result = serde_json::to_value(&verification)?;
        result["session"] = session.id.into();
        print(result)?;
    } else {
        print(format!("{}: {summary}", plain(&session.id)))?;
    }
    Ok(status)
}

fn proposal(context: Context, id: &str, json: bool) -> Result<u8> {
    let ledger = context.state.ledger();
    let (mut store, proposal) = super::review::Stores::new(context, &Default::default())?.find(id)?;
    let mut problem = match store.payload(&proposal) {
        Err(altered @ StoreError::Altered) => Some(altered.to_string()),
        payload => payload.map(|_| None)?,
    };
    let mut logged = 0;
    // A team's proposal may name sessions of other machines.
    let is_here = |id: &&String| {
        proposal.team.is_none() || (profiles::ServerSettings::is_name(id) && ledger.session(id).path.exists())
    };
    for session in proposal.sessions().into_iter().filter(is_here).map(|id| ledger.session(id)) {
        if matches!(ledger.verify(&session)?, Verification::Broken { .. }) {
            problem.get_or_insert(format!("the log of {} is broken", session.id));
        }
        let steps = session.records()?.filter_map(|record| match record.event {
            Event::Review(reviewed) if reviewed.proposal == proposal.id => Some(reviewed.step),
            _ => None,
        });
        for (index, step) in steps.enumerate() {
            logged = logged.max(index + 1);
            if json!(proposal.steps.get(index).map(ledger::Step::masked)) != json!(step) {
                problem.get_or_insert(format!("its step {} is not the one in the log of {}", index + 1, session.id));
            }
        }
    }
    let (id, steps, result) = (&proposal.id, proposal.steps.len(), if problem.is_some() { "broken" } else { "intact" });
    let summary = problem.clone().unwrap_or(format!("{logged} of its {steps} steps are in a log, and agree with it"));
    match json {
        true => print(json!({"proposal": id, "result": result, "problem": problem, "steps": steps, "logged": logged}))?,
        false => print(plain(&format!("{id}: {result}: {summary}")))?,
    }
    Ok(problem.is_some().into())
}
