//! `stockade verify`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use ledger::{SessionLog, Verification};
use serde_json::json;
use session::context::Context;
use session::output::{plain, print, say};
use session::progress;
use session::proposals::audit::{Audit, audit};

use super::{GrantChoice, SessionChoice};

#[derive(Args)]
#[command(
    after_help = "Give a proposal's id in place of a session to check that proposal against its digest and the logs.\n\
    Give a file, such as a CI job's artifact, to check the log in it. Add --key if another machine wrote it.\n\
    Exits with 1 if the log is broken or was never signed."
)]
pub struct Arguments {
    #[command(flatten)]
    session: SessionChoice,
    /// The public key of the machine that wrote the log file. Get it there with --print-key
    #[arg(long, value_name = "HEX", requires = "session")]
    key: Option<String>,
    /// Print this machine's public key, and check nothing
    #[arg(long, conflicts_with_all = ["session", "key", "json"])]
    print_key: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// Exits with 1 if the log cannot be vouched for.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let context = Context::current()?;
    let own_key = || match context.state.ledger().public_key() {
        Err(_) if context.state.ledger().sessions().is_ok_and(|all| all.is_empty()) => bail!(
            "this machine has no signing key yet, because no session has run here\n\
             For another machine's log, add --key KEY. Get KEY there with `stockade verify --print-key`."
        ),
        key => Ok(key?),
    };
    let (id, verification) = match arguments.session.session.as_deref() {
        _ if arguments.print_key => return Ok(print(own_key()?).map(|()| 0)?),
        Some(path) if arguments.key.is_some() || arguments.session.file().is_some() => {
            let key = arguments.key.as_ref().map_or_else(own_key, |typed| Ok(typed.trim().to_owned()))?;
            ensure!(
                key.len() == 64 && key.bytes().all(|digit| digit.is_ascii_hexdigit()),
                "the key is not 64 hexadecimal digits\nRun `stockade verify --print-key` where the log was written."
            );
            let checked = progress::during("checking the log", || SessionLog::verify_copy(path.as_ref(), &key))?;
            if arguments.key.is_none() && matches!(checked.1, Verification::Broken { .. }) {
                say("note: this check used this machine's key. If another machine wrote the log, add --key KEY");
            }
            checked
        }
        Some(id) if id.starts_with("p-") => return proposal(context, id, arguments.json),
        _ => {
            let session = arguments.session.find(&context)?;
            let verification = progress::during("checking the log", || context.state.ledger().verify(&session))?;
            (session.id, verification)
        }
    };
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
        result["session"] = id.into();
        print(result)?;
    } else {
        print(format!(
            "{}: {summary}",
            plain(Some(&id).filter(|id| !id.is_empty()).or(arguments.session.session.as_ref()).unwrap_or(&id))
        ))?;
    }
    Ok(status)
}

fn proposal(context: Context, id: &str, json: bool) -> Result<u8> {
    let ledger = context.state.ledger();
    let (mut store, proposal) = GrantChoice::default().stores(context)?.find(id)?;
    let Audit { logged, problem } =
        progress::during("checking the proposal", || audit(&ledger, &mut store, &proposal))?;
    let (id, steps, result) = (&proposal.id, proposal.steps.len(), if problem.is_some() { "broken" } else { "intact" });
    let summary = problem.clone().unwrap_or(format!("{logged} of its {steps} steps are in a log, and agree with it"));
    match json {
        true => print(json!({"proposal": id, "result": result, "problem": problem, "steps": steps, "logged": logged}))?,
        false => print(plain(&format!("{id}: {result}: {summary}")))?,
    }
    Ok(problem.is_some().into())
}
