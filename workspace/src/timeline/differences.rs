//! What a timeline's changes come to, from its first checkpoint to its end.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git::GitPlan;
use super::take_back::{TakenBack, runs};
use super::{GitEvent, Timeline};
use crate::git::GitRepository;
use crate::git::values::{GitChange, IndexChange, ReflogEntry};
use crate::journal::content::Content;
use crate::journal::{is_named, kind};
use crate::{Error, SnapshotEntry, State, failed};

pub struct FileDifference {
    pub path: PathBuf,
    /// Where others' work can be told apart, this has it too, so that only the session's shows.
    pub old: SnapshotEntry,
    /// As the session left it.
    pub left: State,
    pub has_changed_since: bool,
}

/// Of a ref, the stash or the index, in words.
pub struct ValueDifference {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
    /// For the index, which has no words for its whole value: the files whose entries differ.
    pub entries: usize,
}

impl ValueDifference {
    pub(super) fn of(repository: &GitRepository, change: &GitChange) -> Self {
        let listed = |stashes: &[ReflogEntry]| {
            stashes.last().map(|top| format!("{:.12} ({} in all)", top.id.to_string(), stashes.len()))
        };
        let ([old, new], entries) = match change {
            GitChange::Ref { old, new, .. } => ([old, new].map(|value| value.as_ref().map(ToString::to_string)), 0),
            GitChange::Stash { old, new } => ([listed(old), listed(new)], 0),
            GitChange::Index(changes) => ([Some(String::new()), Some(String::new())], changes.len()),
        };
        Self { path: repository.path_of(change), old, new, entries }
    }
}

impl Timeline {
    /// Sorted. With `paths`, only those and the folders that they need.
    pub fn file_differences(&self, paths: &[PathBuf]) -> Result<Vec<FileDifference>, Error> {
        let drafts = Content::temporary().map_err(failed("make a file in", &std::env::temp_dir()))?;
        let mut differences = Vec::new();
        for (path, changes) in self.files.iter().filter(|(path, _)| self.scope.objects_of(path).is_none()) {
            let changes = Vec::from_iter(changes);
            let runs = runs(&changes);
            let Some(((first, _), (_, left))) =
                runs.first().zip(runs.last()).filter(|((first, _), _)| is_named(paths, path, kind(first)))
            else {
                continue;
            };
            let now = State::at(path).map_err(failed("read", path))?;
            let old = match self.take_back(&changes, path, &now, &drafts).map_err(failed("read", path))? {
                TakenBack::Exact(old) | TakenBack::Merged(old) | TakenBack::Partly(old) => old,
                TakenBack::Nothing | TakenBack::Conflict(_) => (*first).clone(),
            };
            differences.push(FileDifference {
                path: path.clone(),
                old,
                left: (*left).clone(),
                has_changed_since: !now.is_same_as(left),
            });
        }
        Ok(differences)
    }

    pub fn value_differences(&self, paths: &[PathBuf]) -> Vec<ValueDifference> {
        let mut all = self.net_values(self.git.iter());
        all.retain(|difference| is_named(paths, &difference.path, None));
        all
    }

    /// The values that are still as the session left them.
    pub fn values_as_left(&self) -> Vec<PathBuf> {
        let plans = self.git_folders().into_iter().filter_map(|folder| self.plan_git(folder, &[]).ok()?);
        let of_folder = |plan: GitPlan| {
            let is_whole = |change: &&GitChange| !matches!(change, GitChange::Ref { name, .. } if plan.left.iter().any(|(left, _)| left == name));
            Vec::from_iter(plan.changes.iter().filter(is_whole).map(|change| plan.git.repository.path_of(change)))
        };
        plans.flat_map(of_folder).collect()
    }

    /// Whether any change was at or beneath `named`.
    pub fn has_changed(&self, named: &Path) -> bool {
        let mut files = self.files.range(named.to_owned()..).take_while(|(path, _)| path.starts_with(named));
        files.next().is_some() || !self.value_differences(&[named.to_owned()]).is_empty()
    }

    /// Each value from its first old one to its last new one, unless those are the same.
    pub(super) fn net_values<'e>(&self, events: impl Iterator<Item = &'e GitEvent>) -> Vec<ValueDifference> {
        let (mut net, mut entries) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, IndexChange>>::new());
        let repositories = BTreeMap::from_iter(
            self.git_folders().into_iter().map(|folder| (folder, self.scope.repository_of(folder))),
        );
        for (repository, change) in
            events.filter_map(|event| Some((repositories.get(event.folder.as_path())?, &event.change)))
        {
            let later = ValueDifference::of(repository, change);
            if let GitChange::Index(changes) = change {
                let known = entries.entry(later.path.clone()).or_default();
                changes.iter().for_each(|later| {
                    known.entry(&later.name).or_insert_with(|| later.clone()).new.clone_from(&later.new)
                });
            }
            let new = later.new.clone();
            net.entry(later.path.clone()).or_insert(later).new = new;
        }
        for (difference, changes) in net
            .values_mut()
            .filter_map(|difference| entries.remove(&difference.path).map(|changes| (difference, changes)))
        {
            difference.entries = changes.values().filter(|change| change.old != change.new).count();
        }
        net.into_values().filter(|difference| difference.old != difference.new || difference.entries > 0).collect()
    }
}
