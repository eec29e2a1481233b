//! Works out all that an undo will do, and then does it. Nothing is changed until all of it is known to be there.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::Timeline;
use super::differences::ValueDifference;
use super::git::GitPlan;
use super::take_back::TakenBack;
use crate::git::values::GitChange;
use crate::journal::content::Content;
use crate::journal::{FileStamp, is_named, kind, work_in_the_way};
use crate::{Author, Error, FileKind, Journal, SnapshotEntry, State, failed, nofollow};

/// If one of these comes back as a file, git's values are read only after that.
const HOLDERS_OF_VALUES: &[&str] = &["HEAD", "index", "objects", "packed-refs", "refs", "reftable"];

#[derive(Default)]
pub struct UndoPlan {
    /// Sorted, with each folder before what it holds.
    pub files: Vec<(PathBuf, SnapshotEntry)>,
    /// How each of those is now.
    pub found: Vec<State>,
    /// Those of them in which someone else's work stays.
    pub merged: BTreeSet<PathBuf>,
    /// Those that go back to a version of someone else's, which holds earlier lines of the session's too.
    pub partial: Vec<PathBuf>,
    /// Those that a process has open for writing. It will go on writing to the file that was replaced.
    pub still_open: Vec<PathBuf>,
    /// Where someone else's work would be overwritten.
    pub conflicts: Vec<PathBuf>,
    /// The guarded files that would get a version of the session's which nobody has reviewed. They are left out.
    pub unreviewed: Vec<PathBuf>,
    /// The worktrees that the session made outside the workspace. Their files are not journalled, so they stay whole.
    pub outside_worktrees: Vec<PathBuf>,
    /// Git's objects that the session removed.
    objects: Vec<(PathBuf, SnapshotEntry)>,
    git: Vec<GitPlan>,
    /// The git folders that are planned once their files are back.
    later: Vec<PathBuf>,
    paths: Vec<PathBuf>,
}

impl Timeline {
    /// With `paths`, only those and the folders that they need. Unless the session's end `has_judged` its guarded
    /// files, that is still to come, and any version may be restored.
    pub fn plan(&self, paths: &[PathBuf], has_judged: bool) -> Result<UndoPlan, Error> {
        let drafts = Content::temporary().map_err(failed("make a file in", &std::env::temp_dir()))?;
        let (mut plan, guarded) =
            (UndoPlan { paths: paths.to_vec(), ..UndoPlan::default() }, self.header.files().guarded);
        let outside = self.outside_worktrees();
        plan.outside_worktrees
            .extend(outside.iter().filter(|(own, _)| is_named(paths, own, None)).map(|(_, at)| at.clone()));
        let lists_one = |path: &Path| outside.keys().any(|own| path.starts_with(own) || own.parent() == Some(path));
        for (path, changes) in self
            .files
            .iter()
            .filter(|(path, changes)| is_named(paths, path, kind(&changes[0].before)) && !lists_one(path))
        {
            // Later commits may need any object, so none goes while its repository stays.
            if self
                .scope
                .objects_of(path)
                .is_some_and(|objects| !self.has_made(objects) && !self.files.contains_key(objects))
            {
                let lost =
                    changes.iter().find_map(|change| change.before.clone()).filter(|_| !nofollow::is_there(path));
                plan.objects.extend(lost.map(|saved| (path.clone(), Some(saved))));
                continue;
            }
            let now = State::at(path).map_err(failed("read", path))?;
            let taken =
                self.take_back(&Vec::from_iter(changes), path, &now, &drafts).map_err(failed("restore", path))?;
            let (TakenBack::Exact(entry)
            | TakenBack::Merged(entry)
            | TakenBack::Partly(entry)
            | TakenBack::Conflict(entry)) = &taken
            else {
                continue;
            };
            let is_guarded = self.scope.relative(path).is_some_and(|relative| guarded.reaches(relative, false));
            let is_partial = matches!(taken, TakenBack::Partly(_));
            let is_the_sessions = (is_partial || changes[0].author != Author::Earlier)
                && kind(entry).is_some_and(|kind| kind != FileKind::Folder);
            if has_judged && is_guarded && is_the_sessions && !self.scope.is_gits(path) {
                plan.unreviewed.push(path.clone());
                continue;
            }
            plan.merged.extend(matches!(taken, TakenBack::Merged(_)).then(|| path.clone()));
            plan.conflicts
                .extend(work_in_the_way(path, &now, entry, &self.scope, |inner| self.files.contains_key(inner))?);
            plan.conflicts.extend(matches!(taken, TakenBack::Conflict(_)).then(|| path.clone()));
            plan.partial.extend(is_partial.then(|| path.clone()));
            let is_open =
                || nofollow::open_plain(path).is_ok_and(|(file, _)| runtime::has_a_writer(file.as_fd()) == Some(true));
            plan.still_open.extend(is_open().then(|| path.clone()));
            plan.files.push((path.clone(), entry.clone()));
            plan.found.push(now);
        }
        for folder in self.git_folders().into_iter().filter(|folder| !lists_one(folder)) {
            let repository = self.scope.repository_of(folder);
            let holds_values = |path: &Path| {
                let mut names =
                    [&repository.own, &repository.common].into_iter().filter_map(|top| path.strip_prefix(top).ok());
                names.any(|name| HOLDERS_OF_VALUES.iter().any(|holder| name.starts_with(holder)))
            };
            let can_be_read = !plan.files.iter().any(|(path, _)| holds_values(path));
            match can_be_read.then(|| self.plan_git(folder, paths)) {
                Some(Ok(git)) => plan.git.extend(git),
                Some(Err(error)) if plan.objects.is_empty() => return Err(error),
                Some(Err(_)) | None => plan.later.push(folder.to_owned()),
            }
        }
        Ok(plan)
    }

    pub(super) fn has_made(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|changes| changes[0].before.is_none())
    }

    /// Fails if any of it is missing, damaged or in use, or has changed since the plan was made.
    pub fn check(&self, plan: &UndoPlan) -> Result<(), Error> {
        Journal::check_restorable(&plan.objects).and_then(|()| Journal::check_restorable(&plan.files))?;
        for ((path, _), found) in
            plan.files.iter().zip(&plan.found).filter(|(_, found)| found.kind() != Some(FileKind::Folder))
        {
            let stamp = nofollow::status(path).map_err(failed("read", path))?.map(|status| FileStamp::of(&status));
            if stamp != found.stamp() && !State::at(path).is_ok_and(|now| now.is_same_as(found)) {
                return Err(changed_just_now(path));
            }
        }
        for GitPlan { git, changes, .. } in &plan.git {
            if self.plan_git(&git.repository.own, &plan.paths)?.is_none_or(|again| again.changes != *changes) {
                return Err(changed_just_now(&git.repository.own));
            }
        }
        // Objects that are about to come back may be among those needed.
        plan.git.iter().filter(|_| plan.objects.is_empty()).try_for_each(|git| self.prepare_git(git))
    }

    /// Returns the folders that should have gone, and that stay since they hold other work.
    pub fn carry_out(&self, plan: &mut UndoPlan, journal: &mut Journal) -> Result<Vec<PathBuf>, Error> {
        journal.follow(self.last_time());
        if !plan.objects.is_empty() {
            journal.restore(&plan.objects, None)?;
            plan.git.iter().try_for_each(|git| self.prepare_git(git))?;
        }
        let kept = journal.restore(&plan.files, Some(self.ended.unwrap_or(i64::MAX)))?;
        for folder in std::mem::take(&mut plan.later) {
            let git = self.plan_git(&folder, &plan.paths)?;
            git.iter().try_for_each(|git| self.prepare_git(git))?;
            plan.git.extend(git);
        }
        plan.git.iter().try_for_each(|git| git.carry_out(journal)).map(|()| kept)
    }
}

fn changed_just_now(path: &Path) -> Error {
    failed("restore", path)(io::Error::other("it has changed just now"))
        .advising("Nothing was changed. Run the undo again.")
}

impl UndoPlan {
    /// The files whose entry in git's index stays, since someone else has staged them since.
    pub fn left_staged(&self) -> Vec<&PathBuf> {
        self.git.iter().flat_map(|git| &git.left_staged).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.changes_git()
    }

    /// Beyond the files of git's that are among `files`.
    pub fn changes_git(&self) -> bool {
        !self.objects.is_empty() || !self.later.is_empty() || self.git.iter().any(|git| !git.changes.is_empty())
    }

    pub fn values(&self) -> Vec<ValueDifference> {
        self.git
            .iter()
            .flat_map(|git| git.changes.iter().map(|change| ValueDifference::of(&git.git.repository, change)))
            .collect()
    }

    /// The refs that stay as they are. Each one's `old` is what the session found.
    pub fn left_refs(&self) -> Vec<ValueDifference> {
        let of_folder = |plan: &GitPlan| {
            let as_change = |(name, found): &(Vec<u8>, _)| GitChange::Ref {
                name: name.clone(),
                old: Option::clone(found),
                new: None,
            };
            Vec::from_iter(plan.left.iter().map(|left| ValueDifference::of(&plan.git.repository, &as_change(left))))
        };
        self.git.iter().flat_map(of_folder).collect()
    }
}
