//! Checks a staged session's changes before `stockade apply` makes them: which are forbidden, and which would lose
//! work. It goes by the changes alone, and not by what the watch saw.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::git::branch_named_by;
use crate::history::History;
use crate::journal::kind;
use crate::{
    Class, Classes, FileKind, FileVersion, Finished, Saved, SnapshotEntry, Workspace, WorkspaceScan, nofollow, resolve,
};

pub struct ApplyFilter<'a> {
    pub stage: &'a Finished,
    pub workspace: &'a Workspace,
}

impl ApplyFilter<'_> {
    /// Takes out of `changes` what no session may do. `scan` is of the workspace as it is now.
    pub fn bar(&self, changes: &mut Vec<(PathBuf, SnapshotEntry)>, scan: &WorkspaceScan) -> Vec<(PathBuf, Class)> {
        let ways = scan
            .sealed
            .iter()
            .filter_map(|path| resolve(path).ok())
            .flat_map(|way| [way.links, vec![way.real]].concat());
        let sealed =
            ways.chain(self.stage.header.known_seals.iter().chain(&self.stage.header.absent_seals).map(Into::into));
        let kept: Vec<_> = sealed
            .map(|path| (path, Class::Sealed))
            .chain(scan.secret.iter().map(|path| (path.clone(), Class::Secret)))
            .collect();
        let classes = Classes::of(&self.stage.header, &self.stage.scope);
        let mut barred = Vec::new();
        changes.retain(|(path, entry)| {
            let is_folder = kind(entry) == Some(FileKind::Folder);
            let replaces =
                |kept: &Path| !is_folder && kept.starts_with(path) && (entry.is_some() || nofollow::is_there(kept));
            let class = kept.iter().find(|(kept, _)| path.starts_with(kept) || replaces(kept)).map(|(_, class)| *class);
            let class =
                class.or_else(|| entry.as_ref().and_then(|_| classes.barring(path, is_folder, nofollow::is_there)));
            barred.extend(class.map(|class| (path.clone(), class)));
            class.is_none()
        });
        barred
    }

    /// The branch that the workspace would be on.
    pub fn branch(&self, changes: &[(PathBuf, SnapshotEntry)]) -> Option<String> {
        let head = self.workspace.repository.as_ref()?.own.join("HEAD");
        let Some((_, entry)) = changes.iter().find(|(path, _)| *path == head) else { return self.workspace.branch() };
        branch_named_by(&entry.as_ref()?.version().ok()?.bytes?)
    }

    /// The files whose uncommitted work would all go, and the refs and stashes whose commits would.
    pub fn losses(&self, changes: &[(PathBuf, SnapshotEntry)], generated: &profiles::Patterns) -> Vec<PathBuf> {
        let scope = &self.stage.scope;
        let repository = self.workspace.repository.as_ref();
        let history = repository.and_then(History::now);
        let staged = repository.and_then(|found| History::staged(found, &self.stage.wanted));
        let head = history.as_ref().and_then(History::head);
        let head_and_stashes = Vec::from_iter(staged.iter().flat_map(History::head_and_stashes));
        let (mut wanted, mut by_name) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
        for (path, saved) in changes.iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?))) {
            wanted.insert(&saved.fingerprint);
            by_name.entry(path.file_name()).or_default().push(saved);
        }
        let is_lost = |path: &Path, entry: &SnapshotEntry| {
            let now = FileVersion::at(path)
                .ok()?
                .filter(|now| now.fingerprint.kind != FileKind::Folder && !wanted.contains(&now.fingerprint))?;
            let committed = history.as_ref().zip(head).and_then(|(history, head)| history.file_in(head, path)?.bytes);
            if committed.is_none() && generated.reaches(scope.relative(path)?, false) {
                return None;
            }
            let Some(now) = now.bytes else { return Some(entry.is_none()) };
            let content = |saved: &Saved| saved.version().ok()?.bytes;
            let committed = committed.unwrap_or_default();
            let own: HashSet<_> = lines(&now).difference(&lines(&committed)).copied().collect();
            let goes = match entry {
                _ if now == committed => false,
                Some(saved) if own.is_empty() => content(saved)? == committed,
                Some(saved) => own.is_disjoint(&lines(&content(saved)?)),
                // It may have been moved, and then edited.
                None => !by_name
                    .get(&path.file_name())
                    .into_iter()
                    .flatten()
                    .filter_map(|saved| content(saved))
                    .any(|new| own.is_subset(&lines(&new))),
            };
            let keeps = |commit: &_| {
                staged.as_ref().and_then(|staged| staged.file_in(*commit, path)?.bytes).as_ref() == Some(&now)
            };
            Some(goes && !head_and_stashes.iter().any(keeps))
        };
        let files = changes.iter().filter(|(path, entry)| !scope.is_gits(path) && is_lost(path, entry) == Some(true));
        let moves_refs = changes.iter().any(|(path, _)| scope.is_gits(path));
        let refs =
            history.iter().zip(&staged).filter(|_| moves_refs).flat_map(|(now, staged)| dropped_refs(now, staged));
        let mut losses: Vec<_> = files.map(|(path, _)| path.clone()).chain(refs).collect();
        // What could not be read may be lost.
        let has_failed = history.iter().chain(&staged).any(History::has_failed);
        losses.extend(repository.filter(|_| has_failed).map(|repository| repository.common.clone()));
        losses
    }
}

fn dropped_refs(now: &History<'_>, staged: &History<'_>) -> Vec<PathBuf> {
    let (kept, mut tips): (HashSet<_>, _) = (staged.tips().into_values().collect(), now.tips());
    tips.retain(|name, tip| {
        !kept.contains(tip) && !name.starts_with("refs/remotes") && !name.starts_with("refs/stash")
    });
    // Most tips have only moved on, and the walk ends once it has met them all.
    let mut unmet: HashSet<_> = tips.values().copied().collect();
    staged.walk(|commit| {
        unmet.remove(&commit);
        !unmet.is_empty()
    });
    tips.into_iter().filter(|(_, tip)| unmet.contains(tip)).map(|(name, _)| name).collect()
}

fn lines(text: &[u8]) -> HashSet<&[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).collect()
}
