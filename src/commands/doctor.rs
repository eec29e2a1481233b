//! `stockade doctor`.

use anyhow::Result;
use clap::Args;
use session::doctor::{Probe, examine};
use session::output::{plain_lines, print};

use super::ProfileChoice;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    profile: ProfileChoice,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// A layer cannot be taken down again, so each is tried in a process of its own.
    #[arg(long, hide = true)]
    probe: Option<Probe>,
}

/// Exits with 1 if any check fails.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let checks = arguments.probe.map_or_else(|| examine(arguments.profile.names()), |probe| Ok(probe.run()))?;
    for check in &checks {
        if arguments.json {
            print(serde_json::to_string(check)?)?;
        } else {
            let detail = plain_lines(&check.detail).replace('\n', &format!("\n{:18}", ""));
            print(format!("{:<6}{:<12}{detail}", if check.ok { "ok" } else { "FAIL" }, check.check))?;
        }
    }
    Ok(u8::from(checks.iter().any(|check| !check.ok)))
}
