//! `stockade prune`.

use anyhow::Result;
use clap::Args;
use profiles::Span;
use session::context::Context;
use session::output::print;
use session::timeline::prune::prune;

use super::confirm::confirms;

#[derive(Args)]
#[command(after_help = "Staged changes, logs and proposals stay.")]
pub struct Arguments {
    /// Only the journals that are older than this, such as 7d
    #[arg(long, value_name = "AGE")]
    older_than: Option<Span>,
    /// Those of every workspace
    #[arg(long)]
    all: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

/// Exits with 1 if the user declines.
pub fn run(Arguments { older_than, all, yes }: &Arguments) -> Result<u8> {
    let context = Context::current()?;
    let older_than = older_than.map(|age| age.0);
    let Some(amount) = prune(&context, *all, older_than, &|question| confirms(*yes, question))? else { return Ok(1) };
    Ok(print(format!("Removed {amount}.")).map(|()| 0)?)
}
