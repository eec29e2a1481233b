//! `stockade apply` and `discard`: the two ends of a staged session.

use anyhow::Result;
use clap::Args;
use session::output::print;
use session::timeline::apply;
use session::timeline::selection::{ByDefault, Selection};

use super::ChangeChoice;
use super::confirm::confirms;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: ChangeChoice,
    /// Also if that destroys uncommitted work. It is saved first
    #[arg(long)]
    yes: bool,
    /// Also where the workspace has changed since the session began. That is saved first
    #[arg(long)]
    overwrite: bool,
}

#[derive(Args)]
#[command(mut_arg("words", |words| {
    words.value_name("SESSION").help("A session's id, or its start or end. By default, the latest with staged changes")
}))]
pub struct Discard {
    #[command(flatten)]
    choice: ChangeChoice,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

/// Exits with 1 if the user declines.
pub fn discard(Discard { choice, yes }: &Discard) -> Result<u8> {
    let selection = Selection::find(&choice.words, ByDefault::Staged)?;
    if !apply::discard(&selection, &|question| confirms(*yes, question))? {
        return Ok(1);
    }
    print(format!("Dropped the changes of {}.", selection.session.id))?;
    Ok(0)
}

/// Exits with 1 if it stops with nothing changed.
pub fn run(Arguments { choice, yes, overwrite }: &Arguments) -> Result<u8> {
    let selection = Selection::find(&choice.words, ByDefault::Staged)?;
    let Some(summary) = apply::apply(&selection, *overwrite, &|question| confirms(*yes, question))? else {
        return Ok(1);
    };
    print(format!("Applied the session {}: {summary}. `stockade undo` takes that back.", selection.session.id))?;
    Ok(0)
}
