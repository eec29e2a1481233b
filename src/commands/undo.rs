//! `stockade undo`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use profiles::Span;
use serde_json::{Value, json};
use session::output::{bulleted, plain, print, print_json, say};
use session::progress;
use session::timeline::undo::Undo;
use workspace::{FileKind, UndoPlan, ValueDifference};

use super::ChangeChoice;
use super::confirm::{can_ask, confirms};
use super::diff::{change_word, in_words};

/// Before a question. A dry run lists all.
const MAX_LINES_SHOWN: usize = 30;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: ChangeChoice,
    /// Undo only the changes made in this much time before now, such as 10m
    #[arg(long, value_name = "AGE", conflicts_with = "to")]
    since: Option<Span>,
    /// Go back to this checkpoint. `stockade timeline` lists the checkpoints
    #[arg(long, value_name = "CHECKPOINT")]
    to: Option<String>,
    /// Show what would be undone, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even if someone else's work would be overwritten. That work is saved first
    #[arg(long)]
    yes: bool,
    /// Print one JSON object, with what was undone or would be
    #[arg(long)]
    json: bool,
}

/// Exits with 1 if the user declines.
pub fn run(Arguments { choice, since, to, dry_run, yes, json }: &Arguments) -> Result<u8> {
    let (selection, extent) = choice.find(*since, to.as_ref())?;
    let id = selection.session.id.clone();
    let Some(mut undo) = progress::during("planning the undo", || Undo::plan(selection, extent, *dry_run))? else {
        let nothing = json!({"session": id, "to": null, "by": null, "paths": [], "left": []});
        return Ok(json.then(|| print_json(nothing)).transpose().map(|_| 0)?);
    };
    let id = undo.timeline().id.clone();
    let noun = if undo.timeline().header.undoes.is_some() { "undo" } else { "session" };
    let what =
        undo.to.as_ref().map_or(format!("the {noun} {id}"), |to| format!("the changes of {id} since checkpoint {to}"));
    let asks = !dry_run && !yes && !json && can_ask();
    if !undo.plan.is_empty() && !json && (*dry_run || can_ask()) {
        let lines = bulleted(steps(&undo).into_iter(), if *dry_run { usize::MAX } else { MAX_LINES_SHOWN });
        print(format!("To undo {what}:\n{}", lines.trim_end()))?;
    }
    let (mut by, mut status) = (None, 0);
    if !undo.plan.is_empty() && !dry_run {
        match is_agreed(&undo, *yes, asks)? {
            true => by = Some(progress::during("restoring files", || undo.carry_out())?),
            false => status = 1,
        }
    }
    if status == 0 {
        tell_of_what_stays(&undo);
    }
    match &by {
        _ if *json => print_json(as_json(&undo, by.as_deref()))?,
        Some(by) => print(format!("Undid {what}: {}. To reverse this, run `stockade undo {by}`.", undo.summary()))?,
        None if !undo.plan.is_empty() => {}
        None if !left(&undo.plan).is_empty() => print("Nothing else is left to undo.")?,
        None if since.is_some() && undo.to.is_none() => {
            print(format!("The session {id} has changed nothing in that time."))?
        }
        None if undo.to.is_some() => print(format!("Nothing is left of {what}."))?,
        None => print(format!("There is nothing to undo. All is as it was before the session {id}."))?,
    }
    Ok(status)
}

fn is_agreed(undo: &Undo, yes: bool, asks: bool) -> Result<bool> {
    if undo.plan.conflicts.is_empty() {
        return Ok(!asks || confirms(false, "Go on?")?);
    }
    let next = if yes {
        "That work is saved, and undoing this undo brings it back."
    } else {
        "To keep that work, name only the other paths."
    };
    let listed = undo.selection.context.listed(&undo.plan.conflicts);
    say(&format!("someone else's work conflicts with the session's in\n{listed}{next}"));
    Ok(confirms(yes, "Overwrite that work too?")?)
}

fn steps(undo: &Undo) -> Vec<String> {
    let (UndoPlan { files, found, merged, conflicts, .. }, context) = (&undo.plan, &undo.selection.context);
    let own = files.iter().zip(found).filter(|((path, _), _)| !undo.timeline().scope.is_gits(path));
    let mut steps = Vec::from_iter(own.map(|((path, entry), found)| {
        let kind = entry.as_ref().map(|saved| saved.fingerprint.kind);
        let name = context.shown(path) + if kind.or(found.kind()) == Some(FileKind::Folder) { "/" } else { "" };
        match kind {
            _ if merged.contains(path) => format!("merge    {name}, where others' edits stay"),
            None if conflicts.contains(path) => format!("remove   {name}, with others' edits"),
            Some(_) if conflicts.contains(path) => format!("replace  {name}, with others' edits"),
            None => format!("remove   {name}"),
            Some(_) => format!("restore  {name}"),
        }
    }));
    let gits = files.len() - steps.len();
    steps.extend(
        undo.plan.values().iter().map(|value| format!("set      {}: {}", context.shown(&value.path), in_words(value))),
    );
    steps.extend((gits > 0 || steps.is_empty()).then(|| "restore  files in git's own folder".into()));
    steps
}

fn tell_of_what_stays(Undo { plan, selection, to, .. }: &Undo) {
    let (context, left) = (&selection.context, plan.left_refs());
    let line = |value: &ValueDifference| {
        let found = value.old.as_ref().map_or("made it".into(), |old| format!("found it at {}", plain(old)));
        format!("{}: the session {found}", context.shown(&value.path))
    };
    if !left.is_empty() {
        let lines = bulleted(left.iter().map(line), MAX_LINES_SHOWN);
        say(&format!(
            "these refs stay, since someone else has moved them or has work that depends on them\n{lines}Use git to move them, if you want that."
        ));
    }
    for (paths, what, next) in [
        (
            Vec::from_iter(&plan.partial),
            "these go back to someone else's version, which the session overwrote",
            "That version may still contain lines that the session wrote earlier.",
        ),
        (
            plan.left_staged(),
            "git's index keeps what someone else has staged of these",
            "It may contain lines that the session wrote. `git diff --cached` shows it.",
        ),
        (
            Vec::from_iter(&plan.outside_worktrees),
            "these worktrees stay, since they lie outside the workspace and may hold uncommitted work",
            "To drop one, run `git worktree remove PATH`.",
        ),
        (
            Vec::from_iter(&plan.still_open),
            "a program has these open for writing",
            "What it writes after the undo will not reach the restored files, so restart it.",
        ),
    ] {
        if !paths.is_empty() {
            say(&format!("{what}\n{}{next}", context.listed(&paths)));
        }
    }
    if !plan.unreviewed.is_empty() {
        say(&format!(
            "these guarded files stay as they are, since nobody has reviewed the version that they had then\n{}\
             `stockade timeline {} --path PATH --at {}` prints one.",
            context.listed(&plan.unreviewed),
            selection.session.id,
            to.as_deref().unwrap_or("1")
        ));
    }
}

/// What is not undone.
fn left(plan: &UndoPlan) -> Vec<PathBuf> {
    let files = plan.unreviewed.iter().chain(&plan.outside_worktrees).cloned();
    plan.left_refs().into_iter().map(|value| value.path).chain(files).collect()
}

fn as_json(undo: &Undo, by: Option<&str>) -> Value {
    let (plan, scope) = (&undo.plan, &undo.timeline().scope);
    let name = |path: &Path| scope.relative(path).unwrap_or(path).to_string_lossy().into_owned();
    let entry = |path: &PathBuf, change: &str| {
        let (merged, conflict) = (plan.merged.contains(path), plan.conflicts.contains(path));
        json!({"path": name(path), "change": change, "git": scope.is_gits(path), "merged": merged, "conflict": conflict})
    };
    let files = plan
        .files
        .iter()
        .zip(&plan.found)
        .map(|((path, new), old)| entry(path, change_word(!old.is_absent(), new.is_some())));
    let values = plan
        .values()
        .into_iter()
        .map(|value| entry(&value.path, change_word(value.old.is_some(), value.new.is_some())));
    json!({
        "session": undo.timeline().id,
        "to": undo.to,
        "by": by,
        "paths": Vec::from_iter(files.chain(values)),
        "left": Vec::from_iter(left(plan).iter().map(|path| name(path))),
    })
}
