//! The two ends of a staged session: its changes are brought into the workspace, or dropped.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use broker::{Authorizer, Request};
use profiles::Loaded;
use workspace::{ApplyFilter, Edits, Finished, Journal, JournalHeader, Role, SnapshotEntry, WorkspaceScan};

use super::Confirm;
use super::selection::Selection;
use super::undo::restore;
use crate::changes::{self, guarded};
use crate::context::Context;
use crate::guard::{Branches, barred};
use crate::headless::HeadlessSession;
use crate::output::say;

fn stage_of(selection: &Selection) -> Result<Finished> {
    let stage = selection.journal()?.filter(|journal| journal.header.role == Role::Staged);
    stage.with_context(|| {
        format!(
            "the session {} has no staged changes\n`stockade undo` puts back those of other sessions.",
            selection.session.id
        )
    })
}

/// Returns whether it did.
pub fn discard(selection: &Selection, confirm: Confirm<'_>) -> Result<bool> {
    let Finished { id, .. } = stage_of(selection)?;
    ensure!(
        selection.paths.is_empty(),
        "only a whole session can be discarded\nFirst keep what you want, with `stockade apply PATH`."
    );
    if !confirm(&format!("Drop the changes of {id} for good?"))? {
        return Ok(false);
    }
    selection.context.journals().remove(&id)?;
    Ok(true)
}

/// Returns how much it did, in words, or `None` if it stopped with nothing changed.
pub fn apply(selection: &Selection, overwrites: bool, confirm: Confirm<'_>) -> Result<Option<String>> {
    let stage = stage_of(selection)?;
    selection.check_paths(&stage)?;
    let (context, loaded, source) =
        changes::profile_of(&stage.header).context("cannot load the session's profile again")?;
    let context = &context;
    let id = &stage.id;
    let filter = ApplyFilter { stage: &stage, workspace: &context.workspace };
    let files = &loaded.profile.files;
    let scan = WorkspaceScan::of(
        &context.workspace,
        files,
        &context.home,
        &context.state.of_workspace(&context.workspace.root),
    )?;
    let mut changes = stage.changes(&selection.paths);
    let left_out = filter.bar(&mut changes, &scan);
    if !may_go_on(context, &loaded, &filter, &mut changes, overwrites, confirm)? {
        return Ok(None);
    }
    let edits = Edits::of_stage(&stage, &context.workspace, &mut changes, &files.guarded)?;

    let ways = scan.sealed.iter().filter_map(|path| workspace::resolve(path).ok());
    let present = Vec::from_iter(ways.flat_map(|way| way.links.into_iter().chain(way.exists.then_some(way.real))));
    let known_seals = changes::names(present.iter().chain(&scan.secret).chain(&scan.tracked_settings));
    let header = JournalHeader { role: Role::Apply, known_seals, absent_seals: Vec::new(), ..stage.header.clone() };
    let headless = HeadlessSession::without_credentials(context, &loaded, source, &["apply", id])?;
    let authorizer = headless.broker().authorizer();
    let mut journal = context.journals().begin(&headless.id, header, u64::MAX);
    left_out.iter().for_each(|(path, class)| authorizer.record_denial(&Request::Local(barred(path, *class))));
    let applied = write_changes(context, authorizer, &mut journal, &stage, &changes, &edits);
    changes::sweep(context, &mut journal, None);
    journal.finish(None)?;
    headless.end(applied.is_ok(), true)?;
    let applied = applied?;
    guarded::tell_of_commits(context, &edits);
    if !left_out.is_empty() {
        let paths: Vec<_> = left_out.iter().map(|(path, _)| path).collect();
        say(&format!("these are sealed or secret, and were left out\n{}", context.listed(&paths)));
    }
    if selection.paths.is_empty() {
        context.journals().remove(id)?;
    }
    Ok(Some(applied))
}

fn may_go_on(
    context: &Context,
    loaded: &Loaded,
    filter: &ApplyFilter<'_>,
    changes: &mut Vec<(PathBuf, SnapshotEntry)>,
    overwrites: bool,
    confirm: Confirm<'_>,
) -> Result<bool> {
    let conflicts = filter.stage.conflicts(changes)?;
    if !conflicts.is_empty() && !overwrites {
        say(&format!(
            "nothing was applied, since the workspace has newer work in\n{}Name only the other paths, or add --overwrite.",
            context.listed(&conflicts)
        ));
        return Ok(false);
    }
    let branches = Branches::new(&context.workspace, &loaded.profile.git);
    let branch = filter.branch(changes);
    if branches.refuses(branch.as_deref(), || !changes.is_empty()) {
        say(&format!(
            "nothing was applied, since the profile allows no work on the branch {}\nStart a branch first, with `git switch -c NAME`.",
            branch.unwrap_or_default()
        ));
        return Ok(false);
    }
    let mut losses = filter.losses(changes, &loaded.profile.files.generated);
    losses.retain(|path| !conflicts.contains(path));
    if !losses.is_empty() {
        say(&format!("this destroys work that nothing else holds\n{}", context.listed(&losses)));
    }
    let agrees = losses.is_empty() || confirm("Apply it all the same?")?;
    if agrees {
        branches.tell();
    }
    Ok(agrees)
}

/// If the guarded part can be neither proposed nor allowed, nothing is applied.
fn write_changes(
    context: &Context,
    authorizer: &Authorizer,
    journal: &mut Journal,
    stage: &Finished,
    changes: &[(PathBuf, SnapshotEntry)],
    edits: &Edits,
) -> Result<String> {
    let proposal = guarded::propose(context, authorizer, edits)
        .map_err(|refusal| anyhow::anyhow!("{refusal}\nOr name only the other paths."))?;
    let applied = restore(context, journal, stage, changes)?;
    match proposal {
        Some(id) => drop(guarded::apply_if_approved(context, authorizer, &id, journal)?),
        None => edits.put(|edit| &edit.new, journal)?,
    }
    Ok(applied)
}
