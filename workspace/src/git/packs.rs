//! Packs the objects that git's earlier values need, so that a later `git gc` cannot break an undo.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use gix_object::bstr::ByteSlice;

use super::host::{GitCall, HostGit, file_with};
use super::values::{GitChange, RawId, RefTarget};

/// Of those that a ref still reaches. Their owner may yet amend, rebase or drop them.
const RECENT_COMMITS: &str = "rev-list --stdin --boundary --min-parents=1 -n 20";
const MAX_RECENT: u64 = 64 << 20;

/// What changes have replaced.
#[derive(Default)]
pub struct Replaced {
    tips: BTreeSet<RawId>,
    blobs: BTreeSet<RawId>,
    /// The commits that were checked out meanwhile.
    heads: BTreeSet<RawId>,
    /// A change is announced before it is made, so these refs may still be as they were.
    refs: HashSet<(Vec<u8>, RawId)>,
}

impl Replaced {
    pub fn add(&mut self, change: &GitChange, head: Option<&RawId>) {
        self.heads.extend(head.cloned());
        match change {
            GitChange::Ref { name, old: Some(RefTarget::Object(old)), .. } => {
                self.tips.insert(old.clone());
                self.refs.insert((name.clone(), old.clone()));
            }
            GitChange::Ref { .. } => {}
            GitChange::Index(changes) => {
                self.blobs.extend(changes.iter().flat_map(|change| &change.old).filter_map(|old| old.blob()).cloned())
            }
            GitChange::Stash { old, new } => {
                self.tips.extend(old.iter().filter(|stash| !new.contains(stash)).map(|stash| stash.id.clone()))
            }
        }
    }

    pub fn commits(&self) -> impl Iterator<Item = &RawId> {
        self.tips.iter().chain(&self.heads)
    }
}

impl HostGit {
    /// All that only `replaced` reaches, and its latest commits that no remote has. `known` went into earlier packs.
    pub fn pack(&self, replaced: &Replaced, known: &HashSet<RawId>, limit: u64) -> io::Result<Vec<File>> {
        let listed = self.read("for-each-ref --format=%(refname)%20%(objectname)", b"")?;
        let refs = listed.lines().filter_map(|line| line.split_once_str(" "));
        let refs = Vec::from_iter(refs.filter_map(|(name, id)| Some((name.to_vec(), RawId::from_hex(id)?))));
        let present =
            self.present(replaced.commits().chain(&replaced.blobs).chain(known).chain(refs.iter().map(|(_, id)| id)))?;
        let lines = |ids: &mut dyn Iterator<Item = &RawId>, before: &str, after: &str| -> String {
            ids.filter(|id| present.contains(id)).map(|id| format!("{before}{id}{after}\n")).collect()
        };
        let mut packs = Vec::new();

        let stays = |entry: &&(Vec<u8>, RawId)| entry.0 != super::values::STASH && !replaced.refs.contains(entry);
        let staying = lines(&mut refs.iter().filter(stays).map(|(_, id)| id), "^", "");
        packs.extend(self.pack_of(lines(&mut replaced.tips.iter(), "", ""), &staying, limit)?);
        let committed = lines(&mut replaced.heads.iter(), "^", "^{tree}");
        packs.extend(self.pack_of(lines(&mut replaced.blobs.iter(), "", ""), &committed, limit)?);

        let new = lines(&mut replaced.commits().filter(|id| !known.contains(id)), "", "");
        let published = refs.iter().filter(|(name, _)| name.starts_with(b"refs/remotes/")).map(|(_, id)| id);
        // These are only a precaution, so they are left out if they are too large.
        let recent = || {
            let walk =
                self.read(RECENT_COMMITS, (new.clone() + &lines(&mut published.chain(known), "^", "")).as_bytes())?;
            let (boundary, commits): (Vec<_>, Vec<_>) =
                walk.to_str_lossy().lines().map(|line| format!("{line}\n")).partition(|line| line.starts_with('-'));
            self.pack_of(commits.concat(), &boundary.concat().replace('-', "^"), limit.min(MAX_RECENT))
        };
        packs.extend((!new.is_empty()).then(recent).and_then(|pack| pack.ok()?));
        Ok(packs)
    }

    /// `None` if it would be empty.
    fn pack_of(&self, wanted: String, unwanted: &str, max_output: u64) -> io::Result<Option<File>> {
        if wanted.is_empty() {
            return Ok(None);
        }
        let call = GitCall {
            max_output,
            ..GitCall::reading("pack-objects -q --revs --stdout --window=0 --delta-base-offset --missing=allow-any")
        };
        let (pack, mut count) = (self.run(call, file_with((wanted + unwanted).as_bytes())?)?, [0; 4]);
        pack.read_exact_at(&mut count, 8).map(|()| (count != [0; 4]).then_some(pack))
    }

    fn present<'i>(&self, ids: impl Iterator<Item = &'i RawId>) -> io::Result<HashSet<RawId>> {
        let asked: String = ids.map(|id| format!("{id}\n")).collect();
        Ok(self
            .read("cat-file --batch-check=%(objectname)", asked.as_bytes())?
            .lines()
            .filter_map(RawId::from_hex)
            .collect())
    }

    /// Fails unless these are there, with all that they reach.
    pub fn check_whole<'i>(&self, ids: impl IntoIterator<Item = &'i RawId>) -> io::Result<()> {
        let ids = BTreeSet::from_iter(ids);
        if ids.is_empty() {
            return Ok(());
        }
        let present = self.present(ids.iter().copied())?;
        if let Some(missing) = ids.iter().find(|id| !present.contains(id)) {
            return Err(io::Error::other(format!("the object {missing} is missing")));
        }
        let asked: String = ids.iter().map(|id| format!("{id}\n")).collect();
        self.read("rev-list --objects --quiet --missing=allow-promisor --stdin --not --all", asked.as_bytes()).map(drop)
    }

    pub fn unpack(&self, pack: File) -> io::Result<()> {
        self.run(GitCall { writes: &["objects"], ..GitCall::writing("unpack-objects -q", &[]) }, pack).map(drop)
    }
}
