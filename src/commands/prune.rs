//! `stockade prune`.

use std::fs;

use anyhow::Result;
use clap::Args;
use profiles::Span;
use workspace::Journals;

use super::confirm::confirms;
use session::context::Context;
use session::output::{counted, print};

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
    let every = || fs::read_dir(context.state.root.join("workspaces")).into_iter().flatten().flatten();
    let stores = if *all {
        every().map(|entry| Journals(entry.path().join("journals"))).collect()
    } else {
        vec![context.journals()]
    };
    let is_old =
        |store: &Journals, id: &str| older_than.is_none_or(|least| store.age(id).is_some_and(|age| age > least.0));
    let doomed: Vec<_> = stores.iter().flat_map(|store| store.ids().into_iter().map(move |id| (store, id))).collect();
    let doomed: Vec<_> = doomed.into_iter().filter(|(store, id)| is_old(store, id) && !store.is_staged(id)).collect();
    let bytes: u64 = doomed.iter().map(|(store, id)| store.size(id)).sum();
    let amount = format!("{}, {:.1} MiB", counted(doomed.len(), "journal"), bytes as f64 / f64::from(1 << 20));
    if !doomed.is_empty() && !confirms(*yes, &format!("Remove {amount}, so that those sessions cannot be undone?"))? {
        return Ok(1);
    }
    doomed.iter().try_for_each(|(store, id)| store.remove(id))?;
    Ok(print(format!("Removed {amount}.")).map(|()| 0)?)
}
