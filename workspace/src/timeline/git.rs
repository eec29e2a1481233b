//! Takes back a session's changes to git's values.
//!
//! Each is reversed only while the value is as that change left it. So whatever someone else has moved stays.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use super::{GitEvent, Timeline};
use crate::git::host::{HostGit, RefValues};
use crate::git::values::{GitChange, HEAD, IndexChange, RawId, RefTarget, ReflogEntry, StagedVersion, is_left_out};
use crate::git::{GitRepository, as_path, linked_entry};
use crate::journal::is_named;
use crate::journal::record::Record;
use crate::{Error, failed, nofollow};

/// A ref's name, and its value as the session found it.
type LeftRef = (Vec<u8>, Option<RefTarget>);

/// For one git folder.
pub(super) struct GitPlan {
    pub git: HostGit,
    /// Each from what is there now.
    pub changes: Vec<GitChange>,
    /// The refs that stay since someone else has moved them or uses them.
    pub left: Vec<LeftRef>,
    /// The files whose entry in the index stays, since someone else has staged them since.
    pub left_staged: Vec<PathBuf>,
}

/// Reverses `changes`, each an old and a new value, until it meets a value that someone else has set.
fn reverse<'v, T: PartialEq + Clone + 'v>(value: &mut T, changes: impl DoubleEndedIterator<Item = (&'v T, &'v T)>) {
    for (old, new) in changes.rev() {
        if value == new {
            value.clone_from(old);
        } else if value != old {
            break;
        }
    }
}

impl Timeline {
    pub(super) fn git_folders(&self) -> BTreeSet<&Path> {
        self.git.iter().map(|event| event.folder.as_path()).collect()
    }

    /// The git folder of each worktree that the session made outside the workspace and that is still there, with its place.
    pub(super) fn outside_worktrees(&self) -> BTreeMap<&Path, PathBuf> {
        let is_of_a_worktree = |own: &&PathBuf| {
            let list = own.parent().filter(|list| list.ends_with("worktrees") && self.scope.is_gits(list));
            self.has_made(own) && list.and_then(Path::parent).is_some_and(|common| !self.has_made(common))
        };
        let is_outside = |place: &&Path| self.scope.relative(place).is_none();
        let with_place = |own| Some((own, linked_entry(own)?.parent().filter(is_outside)?.to_owned()));
        self.files.keys().filter(is_of_a_worktree).map(PathBuf::as_path).filter_map(with_place).collect()
    }

    /// `None` if `paths` name nothing that the session changed there.
    pub(super) fn plan_git(&self, folder: &Path, paths: &[PathBuf]) -> Result<Option<GitPlan>, Error> {
        let repository = self.scope.repository_of(folder);
        let is_staging_named = |name: &[u8]| {
            is_named(paths, &repository.own.join("index"), None)
                || is_named(paths, &repository.work_tree.join(as_path(name)), None)
        };
        let is_wanted = |event: &&GitEvent| match &event.change {
            GitChange::Index(changes) => changes.iter().any(|change| is_staging_named(&change.name)),
            change => is_named(paths, &repository.path_of(change), None),
        };
        let all = || self.git.iter().filter(|event| event.folder == folder);
        let events = Vec::from_iter(all().filter(is_wanted));
        let plan = |first: &GitEvent| {
            let git = HostGit::of(repository.clone())?;
            let now = git.values()?;
            // What a ref will reach can be told only once its commits are back.
            let replaced = events.iter().filter_map(|event| match &event.change {
                GitChange::Ref { old, .. } => old.as_ref()?.object(),
                GitChange::Index(_) | GitChange::Stash { .. } => None,
            });
            if git.check_whole(replaced.chain(&first.head)).is_err() {
                self.unpack(&git).map_err(io::Error::other)?;
            }
            let in_use = self.branches_in_use(&git);
            let mut pinned = in_use.clone();
            let (mut wanted, left) = loop {
                let (wanted, left) = refs_without(&events, &now, &pinned);
                // Two work trees cannot share a branch.
                let takes_one =
                    matches!(wanted.refs.get(HEAD), Some(RefTarget::Symbolic(branch)) if in_use.contains(branch));
                if takes_one && pinned.insert(HEAD.to_vec()) {
                    continue;
                }
                match self.last_holder(&git, &now, &wanted)? {
                    Some(name) if pinned.insert(name.clone()) => {}
                    _ => break (wanted, left),
                }
            };
            wanted.stashes = stashes_without(&events, &now.stashes);
            let names = BTreeSet::from_iter(now.refs.keys().chain(wanted.refs.keys()));
            let change = |name: &Vec<u8>| {
                let [old, new] = [&now, &wanted].map(|values| values.refs.get(name).cloned());
                (old != new).then(|| GitChange::Ref { name: name.clone(), old, new })
            };
            let mut changes = Vec::from_iter(names.into_iter().filter_map(change));
            let heads = [first.head.clone(), wanted.head()];
            let (index, left_staged) = index_without(&git, &events, heads, is_staging_named)?;
            changes.extend((!index.is_empty()).then_some(GitChange::Index(index)));
            changes.extend(
                (now.stashes != wanted.stashes).then_some(GitChange::Stash { old: now.stashes, new: wanted.stashes }),
            );
            io::Result::Ok(GitPlan { git, changes, left, left_staged })
        };
        let advice = "Repair that repository, or name only the paths outside it.";
        all()
            .next()
            .filter(|_| !events.is_empty())
            .map(plan)
            .transpose()
            .map_err(|cause| failed("read git's state in", folder)(cause).advising(advice))
    }

    /// Gives the repository the objects that were kept for it. That changes no value.
    pub(super) fn unpack(&self, git: &HostGit) -> Result<(), Error> {
        let repository = &git.repository;
        let own_pack = |record| match record {
            Record::Pack { folder, pack } if folder == repository.own => Some(pack),
            _ => None,
        };
        for pack in self.gather(own_pack)? {
            let unpack = || {
                let mut file = tempfile::tempfile()?;
                pack.write_out(&file).and_then(|()| file.rewind())?;
                git.unpack(file)
            };
            unpack().map_err(failed("restore the objects of", &repository.own))?;
        }
        Ok(())
    }

    /// Those that someone else has checked out in another work tree, or is rebasing in any.
    fn branches_in_use(&self, git: &HostGit) -> BTreeSet<Vec<u8>> {
        let GitRepository { own, common, .. } = &git.repository;
        let is_anothers = |file: &PathBuf| !self.files.contains_key(file);
        let outside = self.outside_worktrees();
        let checked_out = git.branches_elsewhere().into_iter().filter(|(folder, _)| {
            outside.contains_key(folder.as_path())
                || (is_anothers(&folder.join("HEAD")) && !self.git.iter().any(|event| event.folder == *folder))
        });
        let folders = nofollow::children(&common.join("worktrees"))
            .unwrap_or_default()
            .into_iter()
            .chain([own.clone(), common.clone()]);
        let notes = folders
            .flat_map(|folder| ["rebase-merge/head-name", "rebase-apply/head-name"].map(|name| folder.join(name)));
        let rebased = notes
            .filter(is_anothers)
            .filter_map(|note| Some(nofollow::read(&note, 4096).ok()?.trim_ascii_end().to_vec()));
        checked_out.map(|(_, branch)| branch).chain(rebased).collect()
    }

    /// A ref that has become the last to reach someone else's commit, and that would lose it. To take back an undo is to
    /// ask for what the session did, so that may.
    fn last_holder(&self, git: &HostGit, now: &RefValues, wanted: &RefValues) -> io::Result<Option<Vec<u8>>> {
        let is_remote = |name: &[u8]| name.starts_with(b"refs/remotes/");
        let moving = now.refs.iter().filter(|(name, value)| !is_remote(name) && wanted.refs.get(*name) != Some(value));
        let moving = Vec::from_iter(moving.filter_map(|(name, value)| Some((name, value.object()?))));
        let staying = wanted.refs.iter().chain(now.refs.iter().filter(|(name, _)| is_remote(name)));
        let staying: String = staying.filter_map(|(_, value)| Some(format!("^{}\n", value.object()?))).collect();
        let lost = |tips: &[(&Vec<u8>, &RawId)]| {
            let tips: String = tips.iter().map(|(_, tip)| format!("{tip}\n")).collect();
            let listed = git.read("rev-list --ignore-missing --stdin", (tips + &staying).as_bytes())?;
            io::Result::Ok(Vec::from_iter(String::from_utf8_lossy(&listed).lines().map(|id| git.repository.loose(id))))
        };
        let is_redo =
            self.header.undoes.is_some() || self.checkpoints.first().is_some_and(|first| first.undo.is_some());
        if moving.is_empty() || is_redo || lost(&moving)?.is_empty() {
            return Ok(None);
        }
        let made = |record| if let Record::Object(path) = record { Some(PathBuf::from(path)) } else { None };
        let own = BTreeSet::from_iter(self.gather(made).map_err(io::Error::other)?);
        for (name, tip) in moving {
            if lost(&[(name, tip)])?.iter().any(|commit| !own.contains(commit)) {
                return Ok(Some(name.clone()));
            }
        }
        Ok(None)
    }
}

fn refs_without(events: &[&GitEvent], now: &RefValues, pinned: &BTreeSet<Vec<u8>>) -> (RefValues, Vec<LeftRef>) {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        if let GitChange::Ref { name, old, new } = &event.change {
            by_name.entry(name).or_default().push((old, new));
        }
    }
    let (mut wanted, mut left) = (now.clone(), BTreeMap::new());
    let mut set = |name: &[u8], value: Option<RefTarget>| match value {
        Some(value) => drop(wanted.refs.insert(name.to_vec(), value)),
        None => drop(wanted.refs.remove(name)),
    };
    // HEAD comes first among the names, and must be decided last.
    for (name, changes) in by_name.iter().rev() {
        let (current, first) = (now.refs.get(*name).cloned(), changes[0].0);
        let mut value = current.clone();
        let is_in_use =
            matches!(&current, Some(RefTarget::Symbolic(branch)) if *name == HEAD && left.contains_key(branch));
        if !is_in_use && !pinned.contains(*name) {
            reverse(&mut value, changes.iter().copied());
        }
        left.extend((value != *first).then(|| (name.to_vec(), first.clone())));
        set(name, value.or(current.filter(|_| *name == HEAD)));
    }
    // Git would take the branch that is checked out for one with no commit yet.
    if let Some(RefTarget::Symbolic(branch)) = wanted.refs.get(HEAD).cloned()
        && events.first().is_some_and(|first| first.head.is_some())
        && let Some(value) = now.refs.get(&branch).filter(|_| !wanted.refs.contains_key(&branch))
    {
        wanted.refs.insert(branch.clone(), value.clone());
        left.insert(branch, None);
    }
    (wanted, left.into_iter().collect())
}

fn stashes_without(events: &[&GitEvent], now: &[ReflogEntry]) -> Vec<ReflogEntry> {
    let place = |list: &[ReflogEntry], stash: &ReflogEntry| list.iter().position(|other| other.id == stash.id);
    let mut wanted = now.to_vec();
    for event in events.iter().rev() {
        let GitChange::Stash { old, new } = &event.change else { continue };
        wanted.retain(|stash| place(old, stash).is_some() || place(new, stash).is_none());
        for (at, stash) in old.iter().enumerate().filter(|(_, stash)| place(new, stash).is_none()) {
            if place(&wanted, stash).is_none() {
                let after = old[..at].iter().rev().find_map(|earlier| place(&wanted, earlier));
                wanted.insert(after.map_or(0, |after| after + 1), stash.clone());
            }
        }
    }
    wanted
}

/// `heads` are the commit that the session found checked out, and the one that will be.
fn index_without(
    git: &HostGit,
    events: &[&GitEvent],
    heads: [Option<RawId>; 2],
    is_named: impl Fn(&[u8]) -> bool,
) -> io::Result<(Vec<IndexChange>, Vec<PathBuf>)> {
    let mut by_name = BTreeMap::<&Vec<u8>, Vec<_>>::new();
    for event in events {
        if let GitChange::Index(changes) = &event.change {
            changes.iter().for_each(|change| by_name.entry(&change.name).or_default().push((&change.old, &change.new)));
        }
    }
    by_name.retain(|name, _| is_named(name));
    if by_name.is_empty() {
        return Ok(Default::default());
    }
    let files_of = |head: &Option<RawId>| {
        head.as_ref().filter(|_| heads[0] != heads[1]).map(|head| git.files(Some(head))).transpose()
    };
    // The first may have been dropped by its owner since.
    let (then, committed) =
        (files_of(&heads[0]).unwrap_or_default().unwrap_or_default(), files_of(&heads[1])?.unwrap_or_default());
    let mut now = git.files(None)?;
    let (mut taken_back, mut left) = (Vec::new(), Vec::new());
    for (name, changes) in by_name {
        let old = now.remove(name);
        // Someone else has committed just this. Their next commit would otherwise take it out again.
        if committed.get(name) == old.as_ref() && then.get(name) != old.as_ref() {
            continue;
        }
        let old = old.unwrap_or_default();
        let mut new = old.clone();
        reverse(&mut new, changes.iter().copied());
        left.extend((new != *changes[0].0).then(|| git.repository.work_tree.join(as_path(name))));
        new.retain(|version: &StagedVersion| !version.is_intended);
        let is_sessions_choice = changes.last().is_some_and(|(_, last)| is_left_out(last) == is_left_out(&old));
        let skips = is_left_out(if is_sessions_choice { changes[0].0 } else { &old });
        new.iter_mut().for_each(|version| version.skips_work_tree = skips && version.stage == 0);
        if new != old || is_left_out(&new) != is_left_out(&old) {
            taken_back.push(IndexChange { name: name.clone(), old, new });
        }
    }
    Ok((taken_back, left))
}
