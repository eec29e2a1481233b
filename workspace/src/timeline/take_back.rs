//! Takes a session's changes out of one file, and leaves everyone else's in it.
//!
//! Changes with nobody else's between them form a run. The runs are reversed from the last to the first. Where the file
//! is not as a run left it, the reversal is merged into what is there.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::merge::{Touching, merge};
use super::{FileChange, Timeline};
use crate::journal::content::Content;
use crate::journal::record::Record;
use crate::journal::{Time, kind};
use crate::{FileVersion, Role, SnapshotEntry, State};

pub(super) enum TakenBack {
    /// Nothing of the session's is in it.
    Nothing,
    Exact(SnapshotEntry),
    Merged(SnapshotEntry),
    /// The session has overwritten someone else's version, which rests on its own earlier changes. This is that version.
    Partly(SnapshotEntry),
    /// Someone else's work cannot be kept apart. This is the file before the first change.
    Conflict(SnapshotEntry),
}

/// Each from what it found to what it left. One that came to nothing is left out.
pub(super) fn runs<'c>(changes: &[&'c FileChange]) -> Vec<(&'c SnapshotEntry, &'c State)> {
    let runs = changes.chunk_by(|one, next| one.after.is_same_as(&next.before.clone().into()));
    let ends = runs.filter_map(|run| Some((&run.first()?.before, &run.last()?.after)));
    ends.filter(|(before, after)| !after.is_same_as(&(*before).clone().into())).collect()
}

impl Timeline {
    /// `place` is where the file is `now`. A merged version is kept in `drafts`.
    pub(super) fn take_back(
        &self,
        changes: &[&FileChange],
        place: &Path,
        now: &State,
        drafts: &Arc<Content>,
    ) -> io::Result<TakenBack> {
        let runs = runs(changes);
        let Some((first, _)) = runs.first() else { return Ok(TakenBack::Nothing) };
        // `None` for as long as it is as on the disk.
        let (mut wanted, mut has_merged) = (None::<SnapshotEntry>, false);
        for (before, after) in runs.iter().rev() {
            let current = wanted.clone().map_or_else(|| now.clone(), State::from);
            // A restore that was cut short may have cleared the way for another kind of thing.
            let is_cleared = current.is_absent() && after.kind().is_some() && after.kind() != kind(before);
            if current.is_same_as(after) || is_cleared {
                wanted = Some((*before).clone());
            } else if !current.is_same_as(&(*before).clone().into()) {
                let ours = match &wanted {
                    Some(entry) => entry.as_ref().map(|saved| saved.version()).transpose()?,
                    None => FileVersion::at(place)?,
                };
                // What was written after the end was written with the session's lines in view, and may rest on them.
                let is_later =
                    wanted.is_none() && now.stamp().zip(self.ended).is_some_and(|(stamp, ended)| stamp.time() >= ended);
                let merged = match (after, ours, before) {
                    (State::Saved(base), Some(ours), Some(theirs)) if !self.scope.is_gits(place) => merge(
                        &base.version()?,
                        &ours,
                        &theirs.version()?,
                        if is_later { Touching::Conflicts } else { Touching::Merges },
                    ),
                    _ => None,
                };
                let Some(merged) = merged else {
                    if let Some(anothers) = wanted.filter(|_| !changes.iter().any(|change| self.is_by_an_undo(change)))
                    {
                        return Ok(TakenBack::Partly(anothers));
                    }
                    let is_done = now.is_same_as(&(*first).clone().into());
                    return Ok(if is_done { TakenBack::Nothing } else { TakenBack::Conflict((*first).clone()) });
                };
                (wanted, has_merged) = (Some(Some(drafts.keep(&merged)?.owned_as(before))), true);
            }
        }
        Ok(match wanted.filter(|wanted| !now.is_same_as(&wanted.clone().into())) {
            None => TakenBack::Nothing,
            Some(wanted) if has_merged => TakenBack::Merged(wanted),
            Some(wanted) => TakenBack::Exact(wanted),
        })
    }

    fn is_by_an_undo(&self, change: &FileChange) -> bool {
        let place = self.checkpoints.binary_search_by_key(&change.checkpoint, |checkpoint| checkpoint.time);
        place.is_ok_and(|at| self.checkpoints[at].undo.is_some())
    }

    /// Whether the end of another session has put the file back as that one found it. What this session found there may
    /// have been that one's unreviewed work.
    fn was_put_back(&self, place: &Path, now: &State, since: Time) -> bool {
        self.journals.ids().iter().filter(|id| **id != self.id).any(|id| {
            let has_ended_before = |record: &Record| matches!(record, Record::End { time } if *time < since);
            let Ok((header, records)) = self.journals.read(id, None, has_ended_before) else { return false };
            let states = Vec::from_iter(records.into_iter().filter_map(|record| match record {
                Record::Before { path, entry, .. } if path == place => Some(entry.into()),
                Record::After { path, state } if path == place => Some(state),
                _ => None,
            }));
            header.role == Role::Run
                && [states.first(), states.last()].iter().all(|state| state.is_some_and(|state| state.is_same_as(now)))
        })
    }

    /// The file as it would be had the session never changed it. If it was `moved_to` another place, what others did to
    /// it there counts too.
    pub(crate) fn without_the_session(&self, path: &Path, moved_to: Option<&Path>) -> io::Result<Option<FileVersion>> {
        let changes_to = |path| Vec::from_iter(self.files.get(path).into_iter().flatten());
        let changes = changes_to(path);
        if let Some(target) = moved_to
            && let (Some((removal, earlier)), Some((arrival, later))) =
                (changes.split_last(), changes_to(target).split_first())
        {
            let across = FileChange { before: removal.before.clone(), after: arrival.after.clone(), ..**removal };
            return self.version_without(&[earlier, &[&across], later].concat(), target);
        }
        self.version_without(&changes, path)
    }

    fn version_without(&self, changes: &[&FileChange], place: &Path) -> io::Result<Option<FileVersion>> {
        let now = State::at(place)?;
        let entry = match (self.take_back(changes, place, &now, &Content::temporary()?)?, changes.first()) {
            (TakenBack::Exact(entry) | TakenBack::Merged(entry), _) => entry,
            (TakenBack::Partly(_) | TakenBack::Conflict(_), Some(first))
                if !self.was_put_back(place, &now, first.time) =>
            {
                first.before.clone()
            }
            _ => return FileVersion::at(place),
        };
        entry.map(|saved| saved.version()).transpose()
    }
}
