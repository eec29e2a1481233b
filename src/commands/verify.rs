//! `stockade verify`.

use anyhow::Result;
use clap::Args;
use ledger::Verification;
use serde_json::json;
use session::context::Context;
use session::output::{plain, print};
use session::proposals::audit::{Audit, audit};

use super::{GrantChoice, SessionChoice};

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
    let (mut store, proposal) = GrantChoice::default().stores(context)?.find(id)?;
    let Audit { logged, problem } = audit(&ledger, &mut store, &proposal)?;
    let (id, steps, result) = (&proposal.id, proposal.steps.len(), if problem.is_some() { "broken" } else { "intact" });
    let summary = problem.clone().unwrap_or(format!("{logged} of its {steps} steps are in a log, and agree with it"));
    match json {
        true => print(json!({"proposal": id, "result": result, "problem": problem, "steps": steps, "logged": logged}))?,
        false => print(plain(&format!("{id}: {result}: {summary}")))?,
    }
    Ok(problem.is_some().into())
}
