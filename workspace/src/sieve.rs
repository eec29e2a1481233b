//! The rules for a staged change as a whole. Nothing here rests on what the watch saw.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::history::History;
use crate::{Class, Classes, Entry, Finished, Kind, Saved, Version, Workspace, WorkspaceScan, place, resolve};

pub struct ApplyFilter<'a> {
    pub stage: &'a Finished,
    pub workspace: &'a Workspace,
}

impl ApplyFilter<'_> {
    /// Takes out of `changes` what no session may do. `survey` is of the workspace as it is now.
    pub fn bar(&self, changes: &mut Vec<(PathBuf, Entry)>, survey: &WorkspaceScan) -> Vec<(PathBuf, Class)> {
        let ways = survey
            .sealed
            .iter()
            .filter_map(|path| resolve(path).ok())
            .flat_map(|way| [way.links, vec![way.real]].concat());
        let sealed =
            ways.chain(self.stage.header.known_seals.iter().chain(&self.stage.header.absent_seals).map(Into::into));
        let kept: Vec<_> = sealed
            .map(|path| (path, Class::Sealed))
            .chain(survey.secret.iter().map(|path| (path.clone(), Class::Secret)))
            .collect();
        let (classes, mut barred) = (Classes::of(&self.stage.header, &self.stage.scope), Vec::new());
        changes.retain(|(path, entry)| {
            let is_folder = entry.as_ref().is_some_and(|saved| saved.mark.kind == Kind::Folder);
            let replaces =
                |kept: &Path| !is_folder && kept.starts_with(path) && (entry.is_some() || place::is_there(kept));
            let class = kept.iter().find(|(kept, _)| path.starts_with(kept) || replaces(kept)).map(|(_, class)| *class);
            let class =
                class.or_else(|| entry.as_ref().and_then(|_| classes.barring(path, is_folder, place::is_there)));
            barred.extend(class.map(|class| (path.clone(), class)));
            class.is_none()
        });
        barred
    }

    /// The branch that the workspace would be on.
    pub fn branch(&self, changes: &[(PathBuf, Entry)]) -> Option<String> {
        let head = self.workspace.repository.as_ref()?.own.join("HEAD");
        let Some((_, entry)) = changes.iter().find(|(path, _)| *path == head) else { return self.workspace.branch() };
        let bytes = self.stage.snapshot.version(entry.as_ref()?).ok()?.bytes?;
        Some(String::from_utf8_lossy(bytes.trim_ascii_end().strip_prefix(b"ref: refs/heads/")?).into())
    }

    /// The files whose uncommitted work would all go, and the refs and stashes whose commits would.
    pub fn losses(&self, changes: &[(PathBuf, Entry)], generated: &profiles::Patterns) -> Vec<PathBuf> {
        let (scope, snapshot, repository) =
            (&self.stage.scope, &self.stage.snapshot, self.workspace.repository.as_ref());
        let (history, staged) =
            (repository.and_then(History::now), repository.and_then(|found| History::staged(found, snapshot)));
        let (head, keepers) =
            (history.as_ref().and_then(History::head), Vec::from_iter(staged.iter().flat_map(History::keepers)));
        let (mut wanted, mut by_name) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
        for (path, saved) in changes.iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?))) {
            wanted.insert(&saved.mark);
            by_name.entry(path.file_name()).or_default().push(saved);
        }
        let is_lost = |path: &Path, entry: &Entry| {
            let now =
                Version::at(path).ok()?.filter(|now| now.mark.kind != Kind::Folder && !wanted.contains(&now.mark))?;
            let committed = history.as_ref().zip(head).and_then(|(history, head)| history.file_in(head, path)?.bytes);
            if committed.is_none() && generated.reaches(scope.relative(path)?, false) {
                return None;
            }
            let Some(now) = now.bytes else { return Some(entry.is_none()) };
            let (content, committed) =
                (|saved: &Saved| snapshot.version(saved).ok()?.bytes, committed.unwrap_or_default());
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
            Some(goes && !keepers.iter().any(keeps))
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
