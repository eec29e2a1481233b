//! Sets git's values as a plan has them, by way of git's own commands and so under its own locks.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::Timeline;
use super::git::GitPlan;
use crate::git::GitRepository;
use crate::git::host::GitCall;
use crate::git::refs::TABLE_LIST;
use crate::git::values::{GitChange, HEAD, IndexChange, RawId, RefTarget, ReflogEntry, STASH, StagedVersion};
use crate::journal::set_owner;
use crate::nofollow::{self, EntryHandle};
use crate::{Error, Journal, failed};

const REASON: &[u8] = b"stockade undo";

impl Timeline {
    /// Fails if the plan could not be carried out whole. It may add objects, which changes no value.
    pub(super) fn prepare_git(&self, GitPlan { git, changes, left, .. }: &GitPlan) -> Result<(), Error> {
        let repository = &git.repository;
        let shared = [
            repository.common.join("packed-refs"),
            repository.common.join(TABLE_LIST),
            repository.own.join(TABLE_LIST),
        ];
        let files = changes
            .iter()
            .map(|change| repository.path_of(change))
            .chain(shared.into_iter().filter(|_| !changes.is_empty()));
        if let Some(lock) = files.map(|file| file.with_added_extension("lock")).find(|lock| nofollow::is_there(lock)) {
            let advice = "Nothing was changed. Try again when that git has ended. If none is running, remove the file.";
            return Err(failed("take the lock", &lock)(io::Error::other("another git holds it")).advising(advice));
        }
        if let Some(link) = (!changes.is_empty()).then(|| planted_link(repository)).flatten() {
            let advice = "Nothing was changed. A session may have made it, so remove it and run the undo again.";
            return Err(failed("let git write to", &link)(io::Error::other("it is a link")).advising(advice));
        }
        let needed = Vec::from_iter(changes.iter().flat_map(GitChange::new_objects));
        // The user may want these back by hand.
        let named = left.iter().filter_map(|(_, found)| found.as_ref()?.object());
        if git.check_whole(needed.iter().copied().chain(named)).is_ok() {
            return Ok(());
        }
        self.unpack(git)?;
        let advice = "Nothing was changed. Fetch the missing objects, or name only the paths outside git's folder.";
        git.check_whole(needed)
            .map_err(|cause| failed("restore git's state in", &repository.own)(cause).advising(advice))
    }
}

/// Git follows one when it adds to a reflog, and the walls cannot tell the hooks from the rest of its folder.
fn planted_link(GitRepository { own, common, .. }: &GitRepository) -> Option<PathBuf> {
    let mut found = None;
    for top in [own, common].into_iter().flat_map(|folder| ["logs", "refs", "reftable"].map(|name| folder.join(name))) {
        let walked = nofollow::walk(&top, |path, status| {
            let is_shared_log = top.ends_with("logs") && status.is_file() && status.nlink() > 1;
            found = found.take().or((status.is_symlink() || is_shared_log).then(|| path.to_owned()));
            Ok(found.is_none())
        });
        found = found.or(walked.err().map(|_| top));
    }
    found
}

impl GitPlan {
    /// It is in `journal` first, so that it can be taken back in turn.
    pub(super) fn carry_out(&self, journal: &mut Journal) -> Result<(), Error> {
        let folder = &self.git.repository.own;
        let mut carry_out = || {
            journal.record_git(folder, self.changes.clone()).and_then(|()| journal.sync())?;
            self.move_refs()?;
            self.changes.iter().try_for_each(|change| match change {
                GitChange::Ref { .. } => Ok(()),
                GitChange::Index(changes) => self.stage(changes),
                GitChange::Stash { old, new } => self.stash(old, new),
            })
        };
        let advice = "Run the same undo again, which carries on from here.";
        if self.changes.is_empty() {
            Ok(())
        } else {
            carry_out().map_err(|cause| failed("restore git's state in", folder)(cause).advising(advice))
        }
    }

    fn write(&self, words: &str, more: &[&[u8]], input: &[u8]) -> io::Result<()> {
        self.git.call(GitCall::writing(words, more), input).map(drop)
    }

    /// Git moves each only if it is still as it was read.
    fn move_refs(&self) -> io::Result<()> {
        let [mut head, mut removals, mut updates] = [const { Vec::new() }; 3];
        let mut symbolic = Vec::new();
        for change in &self.changes {
            let GitChange::Ref { name, old, new } = change else { continue };
            let expected = old.as_ref().map(|old| old.object().map(RawId::to_string).unwrap_or_default());
            match new {
                None => removals.extend(
                    [b"delete ", &name[..], format!("\0{}\0", expected.unwrap_or_default()).as_bytes()].concat(),
                ),
                Some(RefTarget::Object(id)) => {
                    let expected = expected.unwrap_or_else(|| id.null().to_string());
                    if name == HEAD { &mut head } else { &mut updates }
                        .extend([b"update ", &name[..], format!("\0{id}\0{expected}\0").as_bytes()].concat());
                }
                Some(RefTarget::Symbolic(target)) => symbolic.push([REASON, b"--", name, target]),
            }
        }
        symbolic.iter().try_for_each(|words| self.write("symbolic-ref -m", words, b""))?;
        // Apart, since git moves no branch along with the HEAD that names it, and `a` may have to go before `a/b` comes.
        let mut batches = [head, removals, updates].into_iter().filter(|batch| !batch.is_empty());
        batches.try_for_each(|batch| self.write("update-ref --no-deref -z --stdin -m", &[REASON], &batch))
    }

    fn stage(&self, changes: &[IndexChange]) -> io::Result<()> {
        let (mut lines, mut skipped) = (Vec::new(), Vec::new());
        let mut add = |head: String, name: &[u8]| lines.extend([head.as_bytes(), b"\t", name, b"\0"].concat());
        changes
            .iter()
            .filter_map(|change| Some((change.old.first()?, &change.name)))
            .for_each(|(old, name)| add(format!("0 {}", old.id.null()), name));
        for IndexChange { name, new, .. } in changes {
            for StagedVersion { stage, mode, id, skips_work_tree, .. } in new {
                add(format!("{mode:o} {id} {stage}"), name);
                skipped.extend(skips_work_tree.then(|| [name, &b"\0"[..]].concat()).unwrap_or_default());
            }
        }
        self.write("update-index -z --index-info", &[], &lines)?;
        if skipped.is_empty() { Ok(()) } else { self.write("update-index --skip-worktree -z --stdin", &[], &skipped) }
    }

    /// Git can only add at the top. So what must lie above a restored stash is added again, before its older entry goes.
    fn stash(&self, now: &[ReflogEntry], wanted: &[ReflogEntry]) -> io::Result<()> {
        if let Some(top) = now.last().filter(|_| wanted.is_empty()) {
            return self.write("update-ref -d", &[STASH, top.id.to_string().as_bytes()], b"");
        }
        let mut rest = wanted.iter().peekable();
        let unwanted = Vec::from_iter(
            now.iter().enumerate().filter(|(_, stash)| rest.next_if(|next| next.id == stash.id).is_none()),
        );
        let mut count = now.len();
        for ReflogEntry { id, message } in rest {
            self.make_log_folder()?;
            let words = [if message.is_empty() { REASON } else { message }, STASH, &id.to_string().into_bytes()];
            // The session chose the message. Not even a link planted just now may lead it into a hook or a config.
            self.git.call(
                GitCall {
                    writes: &["logs", "refs", "reftable"],
                    ..GitCall::writing("update-ref --create-reflog -m", &words)
                },
                b"",
            )?;
            count += 1;
        }
        unwanted.into_iter().try_for_each(|(at, stash)| {
            let name = format!("refs/stash@{{{}}}", count - 1 - at);
            match RawId::from_hex(self.git.read(&format!("rev-parse {name}"), b"")?.trim_ascii_end()) {
                Some(id) if id == stash.id => {
                    self.write("reflog delete --updateref --rewrite", &[name.as_bytes()], b"")
                }
                _ => Err(io::Error::other("someone has changed the stash just now")),
            }
        })
    }

    fn make_log_folder(&self) -> io::Result<()> {
        let common = &self.git.repository.common;
        if nofollow::is_there(&common.join("logs")) || common.join(TABLE_LIST).exists() {
            return Ok(());
        }
        EntryHandle::at(&common.join("logs"), |logs| {
            fs::create_dir(logs.path()).and_then(|()| set_owner(&logs.path(), None, logs))
        })
    }
}
