//! Which commits a command would leave with no ref, and which published ones it would rewrite.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::files::Unsaved;
use super::git::{CommitChanges, GitProbe, words};
use super::{Loss, LossKind, lost};

/// A list of this many makes the point.
const MAX_COMMITS: &str = "rev-list -n 1000";

impl GitProbe<'_> {
    pub fn dropped_refs(
        &self,
        names: &[OsString],
        kept: Option<&OsStr>,
        overwrites_files: bool,
    ) -> io::Result<Vec<Loss>> {
        let tips: Vec<_> = names.iter().filter_map(|name| self.resolve(name)).collect();
        let kept = kept.map(|name| self.resolve(name));
        // Then git fails by itself, or nothing moves.
        if tips.is_empty() || kept.as_ref().is_some_and(|kept| kept.is_none() || tips == Vec::from_iter(kept.clone())) {
            return Ok(Vec::new());
        }
        let moving =
            self.try_run("rev-parse --symbolic-full-name", &[names, &words("HEAD")].concat(), b"")?.unwrap_or_default();
        let moving: Vec<_> = String::from_utf8_lossy(&moving).lines().map(str::to_owned).collect();
        let (head, moving) = moving.split_last().map_or((None, &moving[..]), |(head, rest)| (Some(head), rest));
        let mut others: Vec<OsString> = moving.iter().map(|name| format!("--exclude={name}").into()).collect();
        others.push("--glob=refs/*".into());
        others.extend(
            head.filter(|head| !moving.contains(head)).map(|_| "HEAD".into()).into_iter().chain(kept.flatten()),
        );
        self.dropped(&tips, &others, overwrites_files)
    }

    pub fn dropped_stashes(&self, which: Option<&OsStr>) -> io::Result<Vec<Loss>> {
        let all = self.try_run("rev-list -g refs/stash", &[], b"")?.unwrap_or_default();
        let all: Vec<OsString> = String::from_utf8_lossy(&all).lines().map(Into::into).collect();
        let named = which.map(|name| {
            self.resolve(
                &name
                    .to_str()
                    .and_then(|number| number.parse::<u32>().ok())
                    .map_or(name.into(), |n| OsString::from(format!("stash@{{{n}}}"))),
            )
        });
        let (tips, kept): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|stash| named.as_ref().is_none_or(|named| named.as_ref() == Some(stash)));
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        self.dropped(&tips, &[words("--exclude=refs/stash --all"), kept].concat(), false)
    }

    /// What only `tips` reach, and no commit of `others` or file in the work tree repeats.
    pub fn dropped(&self, tips: &[OsString], others: &[OsString], overwrites_files: bool) -> io::Result<Vec<Loss>> {
        let commits = self.commits(&self.lines(MAX_COMMITS, &[tips, &words("--not"), others].concat())?)?;
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        let recent = self.recent(others)?;
        let is_in_file = |path: &Path, blob: &String| {
            self.blob_at(path).map_or_else(|| blob.bytes().all(|digit| digit == b'0'), |now| now == *blob)
        };
        let mut losses = Vec::new();
        let mut held = Vec::new();
        let mut doomed = HashSet::new();
        for commit in &commits {
            let is_gone = |(path, _, blob): &&(PathBuf, String, String)| {
                !recent.contains(&(path.clone(), blob.clone())) && (overwrites_files || !is_in_file(path, blob))
            };
            let gone: Vec<_> = commit.changes.iter().filter(is_gone).collect();
            // A stash has a commit for the index, even if nothing was staged.
            let is_empty = commit.changes.is_empty()
                && !["index on ", "WIP on ", "On ", "untracked files on "]
                    .iter()
                    .any(|start| commit.subject.starts_with(start));
            if self.is_own(&commit.id) {
                // The session's own commit may hold what the user had not committed.
                doomed.extend(gone.iter().map(|(.., blob)| blob.clone()));
                held.extend(gone.iter().map(|(path, ..)| (path.clone(), Unsaved::OnlyInDroppedCommit)));
            } else if is_empty || !gone.is_empty() {
                losses.push(lost(named(commit), commit.id.clone()));
            }
        }
        Ok(losses.into_iter().chain(self.unrestorable(held, &doomed, others)?).collect())
    }

    pub fn published(
        &self,
        upstream: Option<&OsStr>,
        branch: Option<&OsStr>,
        is_forced: bool,
    ) -> io::Result<Vec<Loss>> {
        let upstream = upstream.map(|name| self.resolve(if name == "-" { "@{-1}".as_ref() } else { name }));
        let (Some(tip), None | Some(Some(_))) = (self.resolve(branch.unwrap_or("HEAD".as_ref())), &upstream) else {
            return Ok(Vec::new());
        };
        let base = Vec::from_iter(upstream.flatten());
        if !is_forced
            && self
                .try_run("merge-base --is-ancestor", &[&base[..], std::slice::from_ref(&tip)].concat(), b"")?
                .is_some()
        {
            return Ok(Vec::new());
        }
        let range = [vec![tip, "--not".into()], base].concat();
        let private = self.lines("rev-list", &[range.clone(), words("--remotes")].concat())?;
        let published: Vec<_> =
            self.lines(MAX_COMMITS, &range)?.into_iter().filter(|id| !private.contains(id)).collect();
        let loss = |commit: &CommitChanges| Loss::new(LossKind::PublishedCommits, named(commit), commit.id.clone());
        Ok(self.commits(&published)?.iter().map(loss).collect())
    }

    pub fn guarded_commits(&self, sources: &[OsString], takes_all: bool) -> io::Result<Vec<Loss>> {
        let tips = sources
            .iter()
            .filter_map(|name| self.resolve(name))
            .chain(words("--branches --tags").into_iter().filter(|_| takes_all));
        let commits =
            self.commits(&self.lines(MAX_COMMITS, &[tips.collect(), words("--no-merges --not --remotes")].concat())?)?;
        let guarded = self.preflight.journal().header.files().guarded;
        let changes = commits.iter().flat_map(|commit| commit.changes.iter().map(move |(path, ..)| (commit, path)));
        let is_guarded = |path: &Path| {
            path.strip_prefix(&self.repository.work_tree).is_ok_and(|relative| guarded.reaches(relative, false))
        };
        let loss = |(commit, path): (&CommitChanges, &PathBuf)| {
            Loss::new(
                LossKind::GuardedCommits,
                format!("{}, in {}", self.preflight.shown(path), named(commit)),
                commit.id.clone(),
            )
        };
        Ok(changes.filter(|(_, path)| is_guarded(path)).map(loss).collect())
    }
}

fn named(CommitChanges { id, subject, .. }: &CommitChanges) -> String {
    format!("commit {id:.10}: {subject:.80}")
}
