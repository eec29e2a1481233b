//! `stockade verify`.

use anyhow::Result;
use clap::Args;
use ledger::Verification;

use super::SessionChoice;
use crate::context::Context;
use crate::output::{plain, print};

#[derive(Args)]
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
