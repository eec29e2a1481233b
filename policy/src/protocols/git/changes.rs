//! The files that commits change. A merge changes only what none of its parents has.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gix_hash::ObjectId;
use gix_object::tree::EntryMode;
use gix_object::{Kind, TreeRefIter};

use super::objects::{Commit, ObjectFinder};

const MAX_FOLDER_DEPTH: usize = 128;
const MAX_ENTRIES: usize = 50_000_000;
const MAX_FOLDERS_AT_ONCE: usize = 100_000;
const COMMITS_AT_ONCE: usize = 128;
const MAX_SHOWN: usize = 256 << 10;

type TreeFile = Option<(ObjectId, EntryMode)>;

pub struct Changed {
    pub commit: ObjectId,
    pub path: String,
    pub is_added: bool,
    /// In the first parent, and then in the commit.
    versions: [TreeFile; 2],
}

pub enum Unseen {
    /// These commits, or trees of theirs, are not to be had.
    Missing(Vec<ObjectId>),
    TooLarge,
}

/// One folder, in a commit and then in each of its parents.
struct Folder {
    commit: ObjectId,
    path: String,
    trees: Vec<Option<ObjectId>>,
}

/// Level by level, so that the session is asked once for each level and not for each tree.
pub fn find(
    objects: &mut ObjectFinder<'_>,
    commits: &[(ObjectId, Commit)],
    mut visit: impl FnMut(Changed),
) -> Result<(), Unseen> {
    let mut entries_left = MAX_ENTRIES;
    for commits in commits.chunks(COMMITS_AT_ONCE) {
        let missing = |commit: &Commit| Unseen::Missing(commit.parents.clone());
        let mut level = Vec::new();
        for (id, commit) in commits {
            let parents = commit.parents.iter().map(|parent| objects.commit(*parent).map(|parent| Some(parent.tree)));
            let mut trees: Vec<_> = [Some(Some(commit.tree))]
                .into_iter()
                .chain(parents)
                .collect::<Option<_>>()
                .ok_or_else(|| missing(commit))?;
            trees.resize(trees.len().max(2), None);
            level.push(Folder { commit: *id, path: String::new(), trees });
        }
        for depth in 0.. {
            level.retain(|folder| !folder.trees[1..].contains(&folder.trees[0]));
            if level.is_empty() {
                break;
            }
            objects.load(level.iter().flat_map(|folder| folder.trees.iter().flatten().copied()));
            for folder in std::mem::take(&mut level) {
                let Some(count) = folder.compare(objects, &mut level, &mut visit) else {
                    let own: HashSet<_> = commits.iter().map(|(id, _)| id).collect();
                    let parents = commits.iter().flat_map(|(_, commit)| &commit.parents);
                    return Err(Unseen::Missing(parents.filter(|id| !own.contains(id)).copied().collect()));
                };
                let is_bounded = depth < MAX_FOLDER_DEPTH && level.len() <= MAX_FOLDERS_AT_ONCE;
                entries_left = entries_left.checked_sub(count).filter(|_| is_bounded).ok_or(Unseen::TooLarge)?;
            }
        }
    }
    Ok(())
}

impl Folder {
    /// Returns how many entries it looked at.
    fn compare(
        &self,
        objects: &ObjectFinder<'_>,
        deeper: &mut Vec<Self>,
        visit: &mut impl FnMut(Changed),
    ) -> Option<usize> {
        let read = |id: &Option<ObjectId>| {
            id.map_or(Some(None), |id| {
                objects.get(&id).filter(|tree| tree.kind == Kind::Tree).map(|tree| Some((id, tree)))
            })
        };
        let trees = self.trees.iter().map(read).collect::<Option<Vec<_>>>()?;
        let lists =
            trees.iter().map(|tree| tree.as_ref().map_or(Some(BTreeMap::new()), |(id, tree)| entries(&tree.data, id)));
        let lists = lists.collect::<Option<Vec<_>>>()?;
        let differs = |name: &&&[u8]| lists[1..].iter().all(|parent| parent.get(*name) != lists[0].get(*name));
        for name in lists[0].keys().chain(lists[1].keys()).filter(differs).collect::<BTreeSet<_>>() {
            let path = format!("{}{}", self.path, String::from_utf8_lossy(name));
            let of_kind = |is_tree| {
                lists.iter().map(move |list| list.get(name).copied().filter(|(_, mode)| mode.is_tree() == is_tree))
            };
            let files: Vec<TreeFile> = of_kind(false).collect();
            if !files[1..].contains(&files[0]) {
                let is_added = files[1..].iter().all(Option::is_none);
                visit(Changed { commit: self.commit, path: path.clone(), is_added, versions: [files[1], files[0]] });
            }
            let trees: Vec<_> = of_kind(true).map(|entry| Some(entry?.0)).collect();
            deeper.extend(trees.iter().any(Option::is_some).then(|| Self {
                commit: self.commit,
                path: path + "/",
                trees,
            }));
        }
        Some(lists.iter().map(BTreeMap::len).sum())
    }
}

/// `None` for a tree that git would not write, and that its readers may take in different ways.
fn entries<'t>(tree: &'t [u8], id: &ObjectId) -> Option<BTreeMap<&'t [u8], (ObjectId, EntryMode)>> {
    let mut entries = BTreeMap::new();
    for entry in TreeRefIter::from_bytes(tree, id.kind()) {
        let entry = entry.ok()?;
        let name: &[u8] = entry.filename;
        if matches!(name, b"" | b"." | b"..")
            || name.contains(&b'/')
            || entries.insert(name, (entry.oid.to_owned(), entry.mode)).is_some()
        {
            return None;
        }
    }
    Some(entries)
}

impl Changed {
    pub fn diff(&self, objects: &mut ObjectFinder<'_>) -> String {
        objects.load(self.versions.iter().flatten().map(|(id, _)| *id));
        let text = |version: &TreeFile| match version {
            None => Some(String::new()),
            Some((id, _)) => {
                String::from_utf8(objects.get(id).filter(|file| file.data.len() <= MAX_SHOWN)?.data.clone()).ok()
            }
        };
        let [old, new] = self
            .versions
            .each_ref()
            .map(|version| version.map_or("absent".into(), |(id, mode)| format!("{:.12} ({mode:o})", id.to_string())));
        let lines = text(&self.versions[0]).zip(text(&self.versions[1])).map_or_else(
            || "Its content is not shown: it is large, not text, or not available.\n".into(),
            |(old, new)| {
                let mut diff = similar::TextDiff::configure();
                diff.timeout(std::time::Duration::from_millis(200)).diff_lines(&old, &new).unified_diff().to_string()
            },
        );
        format!("{} in commit {:.12}: {old} to {new}\n{lines}", self.path, self.commit.to_string())
    }
}
