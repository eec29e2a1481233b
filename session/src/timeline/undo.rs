//! Puts back what a session changed. That is a session of its own, with a journal, so it can be undone in turn.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use ledger::LogState;
use profiles::Flags;
use workspace::{FileKind, JournalHeader, JournalScope, Role, SnapshotEntry, Timeline, UndoPlan};

use super::open::{Extent, OpenTimeline};
use super::selection::{Selection, headless_task};
use crate::changes;
use crate::context::Context;
use crate::headless::HeadlessSession;
use crate::output::{counted, say};
use crate::review::origin::Source;

const TO: &str = "--to";

/// An undo that is planned and checked. A session that is running stays paused for as long as this lives.
pub struct Undo {
    pub selection: Selection,
    pub plan: UndoPlan,
    /// The checkpoint that it goes back to, unless it takes back the whole session.
    pub to: Option<String>,
    open: OpenTimeline,
    _turn: Option<File>,
}

impl Undo {
    /// `None`, once it has said so, if the session has no changes.
    pub fn plan(selection: Selection, extent: Extent, is_dry_run: bool) -> Result<Option<Self>> {
        let (selection, extent) = unless_cut_short(selection, extent)?;
        let selection = selection.past_undos_of_other_paths()?;
        let (journals, id) = (selection.context.journals(), &selection.session.id);
        ensure!(
            !journals.is_staged(id),
            "the changes of {id} are staged, and not in the workspace\nDrop them with `stockade discard`."
        );
        let turn = File::open(&journals.0).ok().filter(|_| !is_dry_run);
        let busy = "another undo is running in this workspace\nTry again when it has ended.";
        turn.as_ref().map(File::try_lock).transpose().context(busy)?;
        let Some(open) = selection.timeline(&extent, !is_dry_run)? else { return Ok(None) };
        let plan = open.timeline.plan(&selection.paths, !is_origin_running(&selection.context, &open.timeline))?;
        let to =
            open.timeline.first_checkpoint().filter(|_| !matches!(extent, Extent::Whole)).map(|first| first.id.clone());
        Ok(Some(Self { selection, plan, to, open, _turn: turn }))
    }

    pub fn timeline(&self) -> &Timeline {
        &self.open.timeline
    }

    /// Returns the session that did it.
    pub fn carry_out(&mut self) -> Result<String> {
        let (Selection { context, paths, .. }, timeline) = (&self.selection, &self.open.timeline);
        timeline.check(&self.plan)?;
        let is_running = is_origin_running(context, timeline);
        let mut header =
            JournalHeader { role: Role::Restore, undoes: Some(timeline.id.clone()), ..timeline.header.clone() };
        // It may bring back what a session planted, and what that session's end has taken away.
        let restores_own_work = self.to.is_some() || timeline.header.undoes.is_some();
        let needs_a_sweep = !is_running && restores_own_work && may_be_obeyed(timeline, &self.plan.files);
        if needs_a_sweep {
            header.role = Role::Revive;
            header.known_seals.extend(changes::present_seals(&changes::scan(context, &header.files())?));
            header.absent_seals.retain(|absent| Path::new(absent).symlink_metadata().is_err());
        }

        // A profile that has broken since must not stand in the way.
        let loaded = context.load_only(&[], &Flags::default())?;
        let source = Source::of(context, &[], &Flags::default(), &loaded);
        let paths = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
        let to = self.to.iter().flat_map(|to| [TO, to]);
        let words = Vec::from_iter(["undo", &timeline.id].into_iter().chain(to).chain(paths.iter().map(AsRef::as_ref)));
        let headless = HeadlessSession::without_credentials(context, &loaded, source, &words)?;
        let mut journal = context.journals().begin(&headless.id, header, u64::MAX);
        journal.scope.admit(&context.workspace);
        journal.unjudged.extend(self.plan.files.iter().filter(|_| is_running).map(|(path, _)| path.clone()));
        let kept = timeline.carry_out(&mut self.plan, &mut journal);
        if needs_a_sweep {
            changes::sweep(context, &mut journal, None);
        }
        changes::finish(&mut journal, None)?;
        headless.end(kept.is_ok(), false)?;
        tell_of_kept_folders(context, &kept?);
        tell_of_empty_scratch(context, &journal.scope, &self.plan);
        Ok(journal.id)
    }

    pub fn summary(&self) -> String {
        summary(&self.open.timeline.scope, &self.plan.files, self.plan.changes_git())
    }
}

/// Whether the session whose work this is has yet to end, and so to judge the guarded and sealed files.
fn is_origin_running(context: &Context, timeline: &Timeline) -> bool {
    let journals = context.journals();
    let earlier = std::iter::successors(timeline.header.undoes.clone(), |id| journals.header(id).ok()?.undoes);
    timeline.ended.is_none()
        || earlier.take(1000).last().is_some_and(|origin| context.state.ledger().is_running(&origin))
}

/// A sweep searches the whole workspace, so it is made only if one of these could matter to it.
fn may_be_obeyed(Timeline { header, scope, .. }: &Timeline, files: &[(PathBuf, SnapshotEntry)]) -> bool {
    let sealed = header.files().sealed;
    files.iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?.fingerprint.kind))).any(|(path, kind)| {
        kind == FileKind::Link
            || scope.is_gits(path)
            || ["HEAD", "config"].iter().any(|name| path.ends_with(name))
            || path.parent().is_some_and(|folder| folder.ends_with("hooks"))
            || header.absent_seals.iter().any(|absent| path.starts_with(absent))
            || scope.relative(path).is_some_and(|relative| sealed.reaches(relative, kind == FileKind::Folder))
    })
}

/// With no session named, an undo that did not finish is carried on, and not itself undone.
fn unless_cut_short(selection: Selection, extent: Extent) -> Result<(Selection, Extent)> {
    let is_cut_short = matches!(selection.session.state()?, (LogState::Unfinished, _) | (_, Some(1..)));
    Ok(match headless_task(&selection.session).as_slice() {
        [task, id, rest @ ..] if task == "undo" && is_cut_short && !selection.is_named => {
            let (extent, paths) = match rest {
                [flag, to, paths @ ..] if flag == TO => (Extent::From(to.clone()), paths),
                paths => (extent, paths),
            };
            let paths =
                if selection.paths.is_empty() { paths.iter().map(Into::into).collect() } else { selection.paths };
            (Selection { session: selection.context.state.ledger().session(id), paths, ..selection }, extent)
        }
        _ => (selection, extent),
    })
}

pub(super) fn tell_of_kept_folders(context: &Context, kept: &[PathBuf]) {
    if !kept.is_empty() {
        say(&format!("these folders stay, since they hold other work\n{}", context.listed(kept)));
    }
}

fn tell_of_empty_scratch(context: &Context, scope: &JournalScope, plan: &UndoPlan) {
    let is_empty = |path: &&PathBuf| path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let is_folder =
        |entry: &SnapshotEntry| entry.as_ref().is_some_and(|saved| saved.fingerprint.kind == FileKind::Folder);
    let folders = plan.files.iter().filter(|(_, entry)| is_folder(entry)).map(|(path, _)| path);
    let empty = Vec::from_iter(folders.filter(is_empty).filter(|path| scope.is_scratch(path)));
    if !empty.is_empty() {
        say(&format!(
            "these are back but empty, since Stockade does not save what scratch folders hold\n{}Install or build their contents again.",
            context.listed(&empty)
        ));
    }
}

/// How much these come to, in words.
pub(super) fn summary(scope: &JournalScope, files: &[(PathBuf, SnapshotEntry)], changes_git: bool) -> String {
    let own = files.iter().filter(|(path, _)| !scope.is_gits(path)).count();
    counted(own, "path") + if changes_git || own < files.len() { ", and git's state" } else { "" }
}
