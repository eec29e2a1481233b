//! `stockade review`: the inbox, and its subcommands for scripts.

mod carry_out;
mod decide;
mod inbox;
mod transfer;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use ledger::{Filter, Proposal, Proposals};

use crate::context::{Context, is_inside_a_session};
use crate::output::{print, print_json};
use crate::review::sheet::{Sheet, headline, summary};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    /// With none, a live inbox
    #[command(subcommand)]
    task: Option<Task>,
    /// In the inbox, decide as the holder of this SSH key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Task {
    /// List the proposals that have not ended, of every workspace
    List {
        /// Those that have ended too
        #[arg(long)]
        all: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show what one would do
    Show {
        id: String,
        /// Do not mask what looks like a secret
        #[arg(long)]
        reveal: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Let one run, once
    Approve(decide::Arguments),
    /// Refuse one. It will never run
    Reject(decide::Arguments),
    /// Carry out an approved one from its stored payload, and print the reply
    Execute { id: String },
    /// Settle an unknown outcome. With neither flag, by checking the destination
    Resolve(carry_out::Resolution),
    /// Print a pending one whole and unmasked, for a later CI job
    Export { id: String },
    /// Take one in that was approved at a forge's gate, and print its id for `execute`
    Import(transfer::Arguments),
}

pub fn run(Arguments { task, key }: Arguments) -> Result<u8> {
    ensure!(!is_inside_a_session(), "a session cannot review proposals\nAsk the user to run this outside it.");
    let context = Context::current()?;
    match task {
        None if io::stdin().is_terminal() && io::stdout().is_terminal() => inbox::run(&context, key.as_deref())?,
        None => list(&context, false, false)?,
        Some(Task::List { all, json }) => list(&context, all, json)?,
        Some(Task::Show { id, reveal, json }) => {
            let (mut store, proposal) = find(&context, &id)?;
            let sheet = Sheet::of(&mut store, proposal, reveal)?;
            if json { print_json(sheet.json())? } else { print(sheet.lines().join("\n"))? }
        }
        Some(Task::Approve(arguments)) => return decide::run(&context, arguments, true),
        Some(Task::Reject(arguments)) => return decide::run(&context, arguments, false),
        Some(Task::Execute { id }) => return carry_out::execute(&context, &id),
        Some(Task::Export { id }) => transfer::export(&context, &id)?,
        Some(Task::Import(arguments)) => transfer::import(&context, arguments)?,
        Some(Task::Resolve(resolution)) => return carry_out::resolve(&context, resolution),
    }
    Ok(0)
}

pub fn find(context: &Context, id: &str) -> Result<(Proposals, Proposal)> {
    let missing =
        || format!("there is no proposal {id:?}\nNo session has made one in {}.", context.state.root.display());
    let mut store = context.state.ledger().existing_proposals()?.with_context(missing)?;
    let proposal = store.find(id)?;
    Ok((store, proposal))
}

/// Oldest first. The store is free again before anything is printed.
fn proposals(context: &Context, all: bool) -> Result<Vec<Proposal>> {
    let mut found = Vec::new();
    if let Some(mut store) = context.state.ledger().existing_proposals()? {
        store.each(&Filter { workspace: None, only_open: !all }, |proposal| found.push(proposal))?;
    }
    Ok(found)
}

fn list(context: &Context, all: bool, json: bool) -> Result<()> {
    for mut proposal in proposals(context, all)? {
        proposal.steps.iter_mut().for_each(|step| *step = step.masked());
        if json { print_json(summary(&proposal))? } else { print(headline(&proposal))? }
    }
    Ok(())
}
