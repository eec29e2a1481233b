//! `stockade undo`. It is a session of its own, with a journal, so it can be undone in turn.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use ledger::LogState;
use profiles::Flags;
use workspace::{Finished, Header, Journal, Role, SnapshotEntry};

use super::chosen::{ChangeChoice, Chosen, headless};
use super::confirm::confirms;
use session::context::Context;
use session::headless::HeadlessSession;
use session::output::{counted, print, say};
use session::review::origin::Source;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: ChangeChoice,
    /// Also where there is later work. That is saved first
    #[arg(long)]
    yes: bool,
}

/// Exits with 1 if the user declines.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let chosen = unless_cut_short(arguments.choice.find(false)?)?;
    let (context, Some(undone)) = (&chosen.context, chosen.journal()?) else { return Ok(0) };
    let id = &undone.id;
    ensure!(
        undone.header.role != Role::Staged,
        "the changes of {id} are staged, and not in the workspace\nDrop them with `stockade discard`."
    );
    chosen.check_paths(&undone)?;
    let mut changes = undone.changes(&chosen.paths);
    let conflicts = undone.conflicts(&mut changes)?;
    if changes.is_empty() {
        return Ok(print(format!("All is as it was before the session {id}.")).map(|()| 0)?);
    }
    if !conflicts.is_empty() {
        let next = if arguments.yes {
            "It is saved, and comes back with the next undo."
        } else {
            "To leave it, name only the other paths."
        };
        say(&format!("there is work from after the session in\n{}{next}", context.listed(&conflicts)));
        if !confirms(arguments.yes, "Overwrite that work too?")? {
            return Ok(1);
        }
    }

    // A profile that has broken since must not stand in the way.
    let (loaded, paths) =
        (context.load_only(&[], &Flags::default())?, chosen.paths.iter().map(|path| path.to_string_lossy()));
    let (source, paths) = (Source::of(context, &[], &Flags::default(), &loaded), Vec::from_iter(paths));
    let words: Vec<_> = ["undo", id].into_iter().chain(paths.iter().map(AsRef::as_ref)).collect();
    let headless = HeadlessSession::without_credentials(context, &loaded, source, &words)?;
    let mut journal =
        context.journals().begin(&headless.id, Header { role: Role::Restore, ..undone.header.clone() }, u64::MAX);
    let restored = restore(context, &mut journal, &undone, &changes);
    journal.finish(None)?;
    headless.end(restored.is_ok(), false)?;
    print(format!("Undid the session {id}: {}. `stockade undo {}` brings that back.", restored?, journal.id))?;
    Ok(0)
}

/// With no session named, an undo that did not finish is carried on, and not itself undone.
fn unless_cut_short(chosen: Chosen) -> Result<Chosen> {
    let is_cut_short = matches!(chosen.session.state()?, (LogState::Unfinished, _) | (_, Some(1..)));
    Ok(match headless(&chosen.session).as_slice() {
        [task, id, paths @ ..] if task == "undo" && is_cut_short && !chosen.is_named => {
            let paths = if chosen.paths.is_empty() { paths.iter().map(Into::into).collect() } else { chosen.paths };
            Chosen { session: chosen.context.state.ledger().session(id), paths, ..chosen }
        }
        _ => chosen,
    })
}

/// Returns how much it did, in words.
pub fn restore(
    context: &Context,
    journal: &mut Journal,
    source: &Finished,
    changes: &[(PathBuf, SnapshotEntry)],
) -> Result<String> {
    let kept = journal.take_from(source, changes)?;
    if !kept.is_empty() {
        say(&format!("these folders stay, since they hold other work\n{}", context.listed(&kept)));
    }
    let own = changes.iter().filter(|(path, _)| !source.scope.is_gits(path)).count();
    Ok(counted(own, "path") + if own < changes.len() { ", and git's state" } else { "" })
}
