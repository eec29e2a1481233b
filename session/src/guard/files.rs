//! Judges each change to a file, and saves the file first.

use std::io;
use std::path::Path;

use broker::{Escalation, Request};
use policy::{LocalCall, WatchFinding};
use profiles::{ResourceKind, Verb};
use runtime::{Change, ChangeKind, SyscallVerdict, Treatment, host_path, is_within};
use workspace::{Class, Journal};

use super::callers::Caller;
use super::{Branches, Guard, lock, verdict};
use crate::output::plain;

pub fn barred(path: &Path, class: Class) -> LocalCall {
    match class {
        Class::Sealed => writing(path, ResourceKind::Source).found(WatchFinding::SealedFile, "Ask the user to make this change outside the session."),
        Class::Secret => LocalCall {
            remedy: "Give the file another name, or put it in a new folder or $TMPDIR. If it holds no secret, the user can add \
                     \"!NAME\" to `secret` under [files]."
                .into(),
            ..writing(path, ResourceKind::Secret)
        },
    }
}

fn writing(path: &Path, kind: ResourceKind) -> LocalCall {
    LocalCall::new(Verb::Write, kind, path.to_string_lossy().into_owned(), 1)
}

impl Guard {
    pub fn changes(&self, change: &Change, caller: &impl Caller) -> SyscallVerdict {
        let moved = match &change.effect {
            ChangeKind::MoveFrom(source) | ChangeKind::SwapWith(source) => Some(source.as_path()),
            _ => None,
        };
        for path in [change.path.as_path()].into_iter().chain(moved).map(host_path) {
            let class = match self.cover(path) {
                Some(Treatment::Mask) => Class::Secret,
                Some(Treatment::Seal) => Class::Sealed,
                Some(Treatment::Copy(_) | Treatment::CopyOfFolder) => return SyscallVerdict::Allow,
                None => continue,
            };
            if self.holds_covers_alone {
                return self.authorize_change(barred(path, class));
            }
            self.authorizer.record_denial(&Request::Local(barred(path, class)));
            // The walls answer.
            return SyscallVerdict::Allow;
        }
        if let Some(refusal) = self.by_rules_about_files(change, moved) {
            return refusal;
        }
        let objection = self.shared_journal.announce(|journal| {
            // In audit mode it goes on, and so it must be saved.
            let objection = self.objection(change, moved, caller, journal).filter(|local| !self.passes_in_audit(local));
            objection.or_else(|| {
                let cause = self.save(change, caller, journal).err()?;
                Some(writing(&change.path, ResourceKind::Source).found(WatchFinding::NotSaved, on_failed_save(&cause)))
            })
        });
        objection.map_or(SyscallVerdict::Allow, |local| self.authorize_change(local))
    }

    /// Git cannot remove a masked or sealed file, and would stop with some files stashed and the others still in place.
    pub(super) fn check_stash_of_ignored_files(&self, local: LocalCall) -> LocalCall {
        let covers = lock(&self.covers).clone();
        let Some(cover) = covers.iter().find(|cover| self.classes.scope.is_untracked(host_path(&cover.at))) else {
            return local;
        };
        let is_masked = matches!(cover.treatment, Treatment::Mask | Treatment::Copy(_));
        let call = barred(host_path(&cover.at), if is_masked { Class::Secret } else { Class::Sealed });
        let remedy = format!(
            "With --all, git would move {} into the stash. Use `git stash -u`, or name the ignored files, as in \
             `git stash push --all -- build`.",
            plain(&host_path(&cover.at).to_string_lossy())
        );
        LocalCall { remedy, command: local.command, ..call }
    }

    /// If so, that is now on the record.
    fn passes_in_audit(&self, change: &LocalCall) -> bool {
        let is_audited =
            self.authorizer.rules().is_ok_and(|rules| rules.decide_local(change).verdict == policy::Verdict::Allow);
        is_audited && matches!(self.authorize_change(change.clone()), SyscallVerdict::Allow)
    }

    /// `None` if the change may go on.
    fn by_rules_about_files(&self, change: &Change, moved: Option<&Path>) -> Option<SyscallVerdict> {
        let own = (if change.effect == ChangeKind::Remove { Verb::Delete } else { Verb::Write }, change.path.as_path());
        [own].into_iter().chain(moved.map(|source| (Verb::Delete, source))).find_map(|(verb, path)| {
            let name = host_path(path).to_string_lossy();
            let local = self
                .authorizer
                .judges_change(verb, &name)
                .then(|| LocalCall::new(verb, ResourceKind::Source, name.into(), 1));
            let objected = local.map(|mut local| {
                local.action.branch = self.branches.current();
                local
            });
            let objected = objected.filter(|local| self.authorizer.verdict(local) != policy::Verdict::Allow)?;
            Some(self.authorize_change(objected)).filter(|verdict| !matches!(verdict, SyscallVerdict::Allow))
        })
    }

    /// Nobody is asked about a single write. An edit of guarded files is reviewed whole, at the end.
    fn authorize_change(&self, change: LocalCall) -> SyscallVerdict {
        verdict(self.authorizer.authorize(Request::Local(change), Escalation::Deny))
    }

    fn objection(
        &self,
        change: &Change,
        moved: Option<&Path>,
        caller: &impl Caller,
        journal: &Journal,
    ) -> Option<LocalCall> {
        let (path, scope) = (host_path(&change.path), &self.classes.scope);
        let is_by = |names: &[&str]| {
            caller.arguments().first().is_some_and(|own| names.iter().any(|name| Path::new(own).ends_with(name)))
        };
        let is_folder = change.effect == ChangeKind::MakeFolder || moved.is_some_and(Path::is_dir);
        let class = (change.effect != ChangeKind::Remove).then(|| {
            let is_new_seal =
                lock(&self.later_seals).iter().any(|seal| is_within(path, seal)) && !journal.was_there(path);
            is_new_seal
                .then_some(Class::Sealed)
                .or_else(|| self.classes.barring(path, is_folder, |path| journal.was_there(path)))
        });
        // A checkout or an archive must not stop half-way. The sweep deals with what it brings.
        let is_excused =
            |class: &Class| is_by(if *class == Class::Sealed { &["git", "tar", "unzip"] } else { &["git"] });
        if let Some(class) = class.flatten().filter(|class| !is_excused(class)) {
            return Some(barred(path, class));
        }
        if scope.is_gits(path) {
            self.branches.look_again();
            return None;
        }
        let (relative, branch) = (scope.relative(path).filter(|_| !self.is_staged)?, self.branches.current());
        let is_work = || !scope.is_scratch(path) && !self.generated.reaches(relative, is_folder) && !is_by(&["git"]);
        self.branches.refuses(branch.as_deref(), is_work).then(|| {
            let mut local = writing(path, ResourceKind::Source);
            local.action.branch = branch;
            Branches::objection(local)
        })
    }
}

fn on_failed_save(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::QuotaExceeded if cause.raw_os_error().is_none() => {
            "Saving it would take the journal past its cap. The user can raise `journal` under [limits], or add its folder \
             to `scratch` under [files]."
                .into()
        }
        _ => format!("It cannot be saved: {cause}. If Stockade's disk is full, the user can make room with `stockade prune`."),
    }
}
