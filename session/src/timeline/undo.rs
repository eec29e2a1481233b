//! Puts back what a session changed. That is a session of its own, with a journal, so it can be undone in turn.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ledger::LogState;
use profiles::Flags;
use workspace::{Finished, Journal, JournalHeader, Role, SnapshotEntry};

use super::Confirm;
use super::selection::{Selection, headless_task};
use crate::context::Context;
use crate::headless::HeadlessSession;
use crate::output::{counted, say};
use crate::review::origin::Source;

pub enum UndoOutcome {
    /// The session has no changes, which has been said.
    Nothing,
    AlreadyUndone {
        session: String,
    },
    Declined,
    /// `by` is the session that did it.
    Undone {
        session: String,
        by: String,
        summary: String,
    },
}

/// With `is_forced`, `confirm` will agree without asking.
pub fn undo(selection: Selection, is_forced: bool, confirm: Confirm<'_>) -> Result<UndoOutcome> {
    let selection = unless_cut_short(selection)?;
    let (context, Some(undone)) = (&selection.context, selection.journal()?) else { return Ok(UndoOutcome::Nothing) };
    let id = &undone.id;
    ensure!(
        undone.header.role != Role::Staged,
        "the changes of {id} are staged, and not in the workspace\nDrop them with `stockade discard`."
    );
    selection.check_paths(&undone)?;
    let mut changes = undone.changes(&selection.paths);
    let conflicts = undone.conflicts(&mut changes)?;
    if changes.is_empty() {
        return Ok(UndoOutcome::AlreadyUndone { session: id.clone() });
    }
    if !conflicts.is_empty() {
        let next = if is_forced {
            "It is saved, and comes back with the next undo."
        } else {
            "To leave it, name only the other paths."
        };
        say(&format!("there is work from after the session in\n{}{next}", context.listed(&conflicts)));
        if !confirm("Overwrite that work too?")? {
            return Ok(UndoOutcome::Declined);
        }
    }

    // A profile that has broken since must not stand in the way.
    let loaded = context.load_only(&[], &Flags::default())?;
    let source = Source::of(context, &[], &Flags::default(), &loaded);
    let paths = Vec::from_iter(selection.paths.iter().map(|path| path.to_string_lossy()));
    let words: Vec<_> = ["undo", id].into_iter().chain(paths.iter().map(AsRef::as_ref)).collect();
    let headless = HeadlessSession::without_credentials(context, &loaded, source, &words)?;
    let mut journal = context.journals().begin(
        &headless.id,
        JournalHeader { role: Role::Restore, ..undone.header.clone() },
        u64::MAX,
    );
    let restored = restore(context, &mut journal, &undone, &changes);
    journal.finish(None)?;
    headless.end(restored.is_ok(), false)?;
    Ok(UndoOutcome::Undone { session: id.clone(), by: journal.id.clone(), summary: restored? })
}

/// With no session named, an undo that did not finish is carried on, and not itself undone.
fn unless_cut_short(selection: Selection) -> Result<Selection> {
    let is_cut_short = matches!(selection.session.state()?, (LogState::Unfinished, _) | (_, Some(1..)));
    Ok(match headless_task(&selection.session).as_slice() {
        [task, id, paths @ ..] if task == "undo" && is_cut_short && !selection.is_named => {
            let paths =
                if selection.paths.is_empty() { paths.iter().map(Into::into).collect() } else { selection.paths };
            Selection { session: selection.context.state.ledger().session(id), paths, ..selection }
        }
        _ => selection,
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
