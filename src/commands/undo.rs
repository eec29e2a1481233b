//! `stockade undo`.

use anyhow::Result;
use clap::Args;
use session::output::print;
use session::timeline::selection::Selection;
use session::timeline::undo::{UndoOutcome, undo};

use super::ChangeChoice;
use super::confirm::confirms;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: ChangeChoice,
    /// Also where there is later work. That is saved first
    #[arg(long)]
    yes: bool,
}

/// Exits with 1 if the user declines.
pub fn run(Arguments { choice, yes }: &Arguments) -> Result<u8> {
    match undo(Selection::find(&choice.words, false)?, *yes, &|question| confirms(*yes, question))? {
        UndoOutcome::Nothing => {}
        UndoOutcome::Declined => return Ok(1),
        UndoOutcome::AlreadyUndone { session } => print(format!("All is as it was before the session {session}."))?,
        UndoOutcome::Undone { session, by, summary } => {
            print(format!("Undid the session {session}: {summary}. `stockade undo {by}` brings that back."))?;
        }
    }
    Ok(0)
}
