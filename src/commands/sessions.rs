//! `stockade sessions`.

use anyhow::Result;
use clap::Args;
use policy::word;
use serde_json::json;
use session::context::Context;
use session::output::{command_line, plain, print, print_json};

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    for session in Context::current()?.state.ledger().sessions()? {
        let (state, status) = session.state()?;
        let (started, start) = session.start().unzip();
        if arguments.json {
            let start = start.as_ref();
            print_json(json!({
                "session": session.id,
                "started": started,
                "state": state,
                "status": status,
                "workspace": start.map(|start| &start.workspace),
                "profiles": start.map(|start| &start.profiles),
                "command": start.map(|start| ledger::mask_words(&start.command)),
                "log": session.path.to_string_lossy(),
            }))?;
        } else {
            let state = status.map_or_else(|| word(state), |status| format!("exit {status}"));
            let what = start.map(|start| {
                format!("{}  {}", plain(&start.workspace), command_line(&ledger::mask_words(&start.command)))
            });
            print(format!(
                "{}  {state:<10}  {}",
                plain(&session.id),
                what.as_deref().unwrap_or("(its log is damaged)")
            ))?;
        }
    }
    Ok(())
}
