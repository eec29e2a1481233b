//! `stockade review`: the inbox, and its subcommands for scripts.

mod decide;
mod execute;
mod inbox;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use session::context::{Context, is_inside_a_session};
use session::output::{plain, print, print_json};
use session::proposals::{Stores, transfer};
use views::sheet::{Sheet, headline, summary};

use super::GrantChoice;

#[derive(Args)]
#[command(mut_arg("profiles", |flag| flag.global(true)), mut_arg("hosts", |flag| flag.global(true)))]
pub struct Arguments {
    /// With none, a live inbox
    #[command(subcommand)]
    task: Option<Task>,
    /// In the inbox, decide as the holder of this SSH key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    grants: GrantChoice,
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
        /// A proposal's id, or its start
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
    Execute {
        /// A proposal's id, or its start
        id: String,
    },
    /// Settle an unknown outcome. With neither flag, by checking the destination
    Resolve(execute::Resolution),
    /// Print a pending one whole and unmasked, for a later CI job
    Export {
        /// A proposal's id, or its start
        id: String,
        /// For an edit of guarded files: print it for `git apply`
        #[arg(long)]
        patch: bool,
    },
    /// Take one in that was approved at a forge's gate, and print its id for `execute`
    Import(Import),
}

#[derive(Args)]
struct Import {
    /// What `review export` printed
    file: PathBuf,
    /// The digest that the approvers were shown
    #[arg(long)]
    digest: String,
    /// The login of one who approved it at the forge's gate
    #[arg(long, value_name = "LOGIN", required = true)]
    approver: Vec<String>,
    /// No earlier run of this job can have carried it out. Without this, it needs a precondition at its destination
    #[arg(long)]
    first_attempt: bool,
}

pub fn run(Arguments { task, key, grants }: Arguments) -> Result<u8> {
    ensure!(!is_inside_a_session(), "a session cannot review proposals\nAsk the user to run this outside it.");
    ensure!(
        key.is_none() || task.is_none(),
        "--key before a subcommand would be ignored\nPut it after the proposal's id."
    );
    let stores = grants.stores(Context::current()?)?;
    match task {
        None if io::stdin().is_terminal() && io::stdout().is_terminal() => inbox::run(&stores, key.as_deref())?,
        None => list(&stores, false, false)?,
        Some(Task::List { all, json }) => list(&stores, all, json)?,
        Some(Task::Show { id, reveal, json }) => {
            let (mut store, proposal) = stores.find(&id)?;
            let sheet = Sheet::of(&mut store, proposal, reveal)?;
            if json { print_json(sheet.json())? } else { print(sheet.lines().join("\n"))? }
        }
        Some(Task::Approve(arguments)) => return decide::run(&stores, arguments, true),
        Some(Task::Reject(arguments)) => return decide::run(&stores, arguments, false),
        Some(Task::Execute { id }) => return execute::run(&stores, &id),
        Some(Task::Export { id, patch: true }) => {
            let patch = transfer::patch(&stores, &id)?;
            let patch = if io::stdout().is_terminal() { session::output::plain_lines(&patch) + "\n" } else { patch };
            io::Write::write_all(&mut io::stdout(), patch.as_bytes())?;
        }
        Some(Task::Export { id, patch: false }) => {
            print_json(serde_json::to_string(&transfer::export(&stores, &id)?)?)?
        }
        Some(Task::Import(Import { file, digest, approver, first_attempt })) => {
            print(plain(&transfer::import(&stores, &file, &digest, &approver, first_attempt)?))?;
        }
        Some(Task::Resolve(resolution)) => return execute::resolve(&stores, resolution),
    }
    Ok(0)
}

fn list(stores: &Stores, all: bool, json: bool) -> Result<()> {
    stores.each(all, |mut proposal| {
        proposal.steps.iter_mut().for_each(|step| *step = step.masked());
        Ok(if json { print_json(summary(&proposal)) } else { print(headline(&proposal)) }?)
    })
}
