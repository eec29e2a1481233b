//! `stockade apply` and `discard`: the two ends of a staged session.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use broker::{Authorizer, Request};
use clap::Args;
use profiles::Loaded;
use workspace::{ApplyFilter, Edits, Finished, Header, Journal, Role, SnapshotEntry, WorkspaceScan};

use super::chosen::{ChangeChoice, Chosen};
use super::confirm::confirms;
use super::undo::restore;
use session::changes::{self, guarded};
use session::context::Context;
use session::guard::{Branches, barred};
use session::headless::HeadlessSession;
use session::output::{print, say};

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

fn staged(choice: &ChangeChoice) -> Result<(Chosen, Finished)> {
    let chosen = choice.find(true)?;
    let stage = chosen.journal()?.filter(|journal| journal.header.role == Role::Staged);
    let stage = stage.with_context(|| {
        format!(
            "the session {} has no staged changes\n`stockade undo` puts back those of other sessions.",
            chosen.session.id
        )
    })?;
    Ok((chosen, stage))
}

/// Exits with 1 if the user declines.
pub fn discard(Discard { choice, yes }: &Discard) -> Result<u8> {
    let (Chosen { context, paths, .. }, Finished { id, .. }) = staged(choice)?;
    ensure!(
        paths.is_empty(),
        "only a whole session can be discarded\nFirst keep what you want, with `stockade apply PATH`."
    );
    if !confirms(*yes, &format!("Drop the changes of {id} for good?"))? {
        return Ok(1);
    }
    context.journals().remove(&id)?;
    Ok(print(format!("Dropped the changes of {id}.")).map(|()| 0)?)
}

/// Exits with 1 if it stops with nothing changed.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let (chosen, stage) = staged(&arguments.choice)?;
    chosen.check_paths(&stage)?;
    let (context, loaded, source) =
        changes::profile_of(&stage.header).context("cannot load the session's profile again")?;
    let (context, id) = (&context, &stage.id);
    let (sieve, files) = (ApplyFilter { stage: &stage, workspace: &context.workspace }, &loaded.profile.files);
    let survey = WorkspaceScan::of(
        &context.workspace,
        files,
        &context.home,
        &context.state.of_workspace(&context.workspace.root),
    )?;
    let mut changes = stage.changes(&chosen.paths);
    let left_out = sieve.bar(&mut changes, &survey);
    if !may_go_on(arguments, context, &loaded, &sieve, &mut changes)? {
        return Ok(1);
    }
    let edits = Edits::of_stage(&stage, &context.workspace, &mut changes, &files.guarded)?;

    let ways = survey.sealed.iter().filter_map(|path| workspace::resolve(path).ok());
    let present = Vec::from_iter(ways.flat_map(|way| way.links.into_iter().chain(way.exists.then_some(way.real))));
    let known_seals = changes::names(present.iter().chain(&survey.secret).chain(&survey.tracked_settings));
    let header = Header { role: Role::Apply, known_seals, absent_seals: Vec::new(), ..stage.header.clone() };
    let headless = HeadlessSession::without_credentials(context, &loaded, source, &["apply", id])?;
    let (authorizer, mut journal) =
        (headless.broker().authorizer(), context.journals().begin(&headless.id, header, u64::MAX));
    left_out.iter().for_each(|(path, class)| authorizer.record_denial(&Request::Local(barred(path, *class))));
    let applied = apply(context, authorizer, &mut journal, &stage, &changes, &edits);
    changes::sweep(context, &mut journal, None);
    journal.finish(None)?;
    headless.end(applied.is_ok(), true)?;
    let applied = applied?;
    guarded::tell_of_commits(context, &edits);
    if !left_out.is_empty() {
        let paths: Vec<_> = left_out.iter().map(|(path, _)| path).collect();
        say(&format!("these are sealed or secret, and were left out\n{}", context.listed(&paths)));
    }
    if chosen.paths.is_empty() {
        context.journals().remove(id)?;
    }
    Ok(print(format!("Applied the session {id}: {applied}. `stockade undo` takes that back.")).map(|()| 0)?)
}

fn may_go_on(
    arguments: &Arguments,
    context: &Context,
    loaded: &Loaded,
    sieve: &ApplyFilter<'_>,
    changes: &mut Vec<(PathBuf, SnapshotEntry)>,
) -> Result<bool> {
    let conflicts = sieve.stage.conflicts(changes)?;
    if !conflicts.is_empty() && !arguments.overwrite {
        say(&format!(
            "nothing was applied, since the workspace has newer work in\n{}Name only the other paths, or add --overwrite.",
            context.listed(&conflicts)
        ));
        return Ok(false);
    }
    let (branches, branch) = (Branches::new(&context.workspace, &loaded.profile.git), sieve.branch(changes));
    if branches.refuses(branch.as_deref(), || !changes.is_empty()) {
        say(&format!(
            "nothing was applied, since the profile allows no work on the branch {}\nStart a branch first, with `git switch -c NAME`.",
            branch.unwrap_or_default()
        ));
        return Ok(false);
    }
    let mut losses = sieve.losses(changes, &loaded.profile.files.generated);
    losses.retain(|path| !conflicts.contains(path));
    if !losses.is_empty() {
        say(&format!("this destroys work that nothing else holds\n{}", context.listed(&losses)));
    }
    let agrees = losses.is_empty() || confirms(arguments.yes, "Apply it all the same?")?;
    if agrees {
        branches.tell();
    }
    Ok(agrees)
}

/// If the guarded part can be neither proposed nor allowed, nothing is applied.
fn apply(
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
