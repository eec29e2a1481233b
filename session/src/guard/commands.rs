//! Judges each `exec`, and looks first at one that could destroy something.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use broker::{Escalation, Placeholders, Request, ReviewRequest};
use ledger::Form;
use policy::terraform::Apply;
use policy::{Command, LocalCall, Verdict, WatchFinding};
use profiles::{CommandRule, CommandVerdict, Environment, ResourceKind, Verb};
use runtime::{CallingProcess, Exec, SyscallVerdict};
use workspace::{Fingerprint, Loss, LossKind, Preflight};

use super::applies::{self, JudgedApply};
use super::named_files::NamedFiles;
use super::wrappers::{Invocation, Program};
use super::{Branches, Guard, WaitingCall, lock, verdict};
use crate::backends::container::is_engine_socket;
use crate::output::{bulleted, command_line, counted, plain};

const MAX_LOSSES_TOLD: usize = 5;
const MAX_LOSSES_LISTED: usize = 2000;

const FOR_IGNORED_FILES: &str =
    "Safe instead: move them aside with `mv`. The user can name build products in `generated` under [files].";

const FOR_REPOSITORIES: &str = "Safe instead: move it aside with `mv`, or first `git bundle create FILE --all`.";

const WITH_THE_GATE: &str = "Safe instead: the user starts the session with `-p docker` in place of that socket. It then sees only its own volumes.";

/// These put the files somewhere safe, or make them anew, before they start `git reset` or `git clean`.
const CAREFUL_PARENTS: &[&str] = &["git stash", "git rebase", "git merge", "git pull", "git worktree"];

/// Of the rules that match, the strictest counts. One that allows takes the command's hazards away.
pub fn by_the_profile(command: &mut Command, rules: &[CommandRule]) -> LocalCall {
    let mut local = command.local();
    let matching = rules.iter().filter(|rule| {
        [&command.program, &command.real_program].iter().any(|name| rule.matcher.matches(name, &local.command[1..]))
    });
    let Some(CommandRule { verdict, why, matcher }) = matching.max_by_key(|rule| rule.verdict) else { return local };
    let why = why.as_ref().map(|why| format!(" It says: {why}")).unwrap_or_default();
    let remedy = format!("This is the profile's entry for `{matcher}` in `commands`.{why}");
    match verdict {
        CommandVerdict::Deny => local.found(WatchFinding::DeniedCommand, remedy),
        CommandVerdict::Review => {
            // Nobody knows that it can be undone, and the reviewer must not be told so.
            local.action.reversible = false;
            local.found(WatchFinding::ReviewedCommand, remedy)
        }
        CommandVerdict::Allow => {
            command.make_ordinary();
            command.local()
        }
    }
}

/// An interpreter's script, as if it ran by itself, if that is what counts: it is not allowed, and its verdict is at
/// least as strict as the interpreter's. With its call and its real path. `real_path` takes the name as typed.
pub fn overriding_script(
    (interpreter, local): (&Command, &LocalCall),
    rules: &[CommandRule],
    real_path: impl Fn(&Path) -> Option<PathBuf>,
    verdict_on: impl Fn(&LocalCall) -> Verdict,
) -> Option<(Command, LocalCall, PathBuf)> {
    let words = interpreter.script()?;
    let named = Path::new(words.first()?);
    let real = real_path(named)?;
    let mut script = Command { hazards: Vec::new(), ..Command::derive(named, &real, words) };
    let its_own = by_the_profile(&mut script, rules);
    let verdict = verdict_on(&its_own);
    (verdict != Verdict::Allow && verdict >= verdict_on(local)).then_some((script, its_own, real))
}

impl Guard {
    pub fn runs(self: &Arc<Self>, exec: Exec, caller: &CallingProcess) -> SyscallVerdict {
        self.branches.look_again();
        let mut command = Command::derive(&exec.program, &exec.real_program, &exec.arguments);
        if command.program == "git" {
            lock(&self.git_configs).catch_up();
        }
        // The gate judges each of its calls, and shows a reviewer more than its command line could.
        if command.changes_own_cluster() && has_own_kubeconfig(&caller.environment(&exec)) {
            command.make_ordinary();
        }
        let is_destructive = command.verb == Verb::Delete;
        let mut local = by_the_profile(&mut command, &self.rules);
        let mut program = (exec.real_program.clone(), None);
        let real_path = |named: &Path| caller.real_path(&exec.directory.join(named), true).ok();
        if let Some((script, its_own, real)) =
            overriding_script((&command, &local), &self.rules, real_path, |local| self.authorizer.verdict(local))
        {
            (command, local, program.1) = (script, its_own, Some(real));
        }
        if command.summary == "git worktree" && local.finding.is_none() {
            local = self.check_worktree(&command, local, &exec, caller);
        }
        if command.stashes_all_ignored_files() && self.is_in_own_repository(&command, &exec.directory) {
            local = self.check_stash_of_ignored_files(local);
        }
        if local.finding.is_none()
            && command.deletes_volumes()
            && lock(&self.writable).iter().any(|path| is_engine_socket(path))
        {
            (local.action.tier, local.action.reversible) = (3, false);
            local = local.found(WatchFinding::DeleteVolume, WITH_THE_GATE);
        }
        self.has_committed.fetch_or(command.summary == "git commit", Ordering::Relaxed);
        if command.summary == "git push" {
            let (program, arguments) = (exec.program.clone().into(), command.git_flags.clone());
            self.pushers.note(runtime::CommandSpec {
                program,
                arguments,
                environment: caller.environment(&exec),
                directory: exec.directory.clone(),
            });
            command.hazards.retain(|_| !self.gate_sees_pushes.load(Ordering::SeqCst));
        }
        let is_part_of_more =
            command.program == "git" && (command.commits || is_destructive) && has_careful_parent(caller);
        self.note_command(&exec, is_destructive && !is_part_of_more);
        if command.verb == Verb::Delete && (is_part_of_more || self.is_staged) {
            command.hazards.clear();
        }
        if command.commits
            && !is_part_of_more
            && !self.is_staged
            && self.is_in_own_repository(&command, &exec.directory)
        {
            local.action.branch = self.branches.current();
            if self.branches.refuses(local.action.branch.as_deref(), || true) {
                local = Branches::objection(local);
            }
        }
        if command.hazards.is_empty() && self.authorizer.is_routine(&local) {
            return verdict(self.authorizer.authorize(as_request(local, &command), Escalation::Deny));
        }
        let (guard, caller) = (Arc::clone(self), caller.clone());
        SyscallVerdict::Later(Box::new(move || guard.examine(&command, local, program, &exec, &caller)))
    }

    fn examine(
        &self,
        command: &Command,
        mut local: LocalCall,
        program: Program,
        exec: &Exec,
        caller: &CallingProcess,
    ) -> SyscallVerdict {
        if lock(&self.answers).was_just_refused(caller, &local.command) {
            return SyscallVerdict::Refuse(None);
        }
        let is_denied = matches!(local.finding, Some(WatchFinding::DeniedCommand | WatchFinding::ProtectedBranch));
        let doomed = RefCell::default();
        let losses = if is_denied { Vec::new() } else { self.look(command, exec, caller, &doomed) };
        // If this fails, each change that cannot be saved is refused, with the reason.
        let _ = (!self.is_staged).then(|| self.journal().save_ahead(&doomed.take()));
        if losses.is_empty() && self.authorizer.is_routine(&local) {
            return verdict(self.authorizer.authorize(as_request(local, command), Escalation::Deny));
        }
        let mut effect = format!("`{}` runs once, inside the walls", command.summary);
        if let Some(Loss { kind: finding, .. }) = losses.first() {
            let (rule, does, safe_way) = described(*finding, command);
            let safe_way =
                match losses.iter().find(|loss| loss.is_repository).or(losses.iter().find(|loss| loss.is_ignored)) {
                    Some(loss) if loss.is_repository => FOR_REPOSITORIES,
                    Some(_) => FOR_IGNORED_FILES,
                    None => safe_way,
                };
            effect = format!("it {does} the {} listed below", counted(losses.len(), "item"));
            (local.action.tier, local.action.reversible) = (command.tier, false);
            if *finding == LossKind::GuardedCommits {
                (local.action.kind, local.action.environment) = (ResourceKind::CiConfig, Environment::Unspecified);
            }
            local = local.found(rule, format!("It {does}:\n{}{safe_way}", listed(&losses, MAX_LOSSES_TOLD)));
        }
        let apply = Apply::of(command).filter(|_| !is_denied && command.verb == Verb::Deploy);
        // What it would destroy binds a command that is reviewed for that.
        let binds_files = losses.is_empty() && !is_denied;
        let named_files = || self.named_files(command, apply.as_ref(), exec, caller, binds_files);
        // Before the plan is read, so that a plan which changes after this fails the last check.
        let (files_digest, files) = named_files();
        let verdict_on = |local: &LocalCall| self.authorizer.verdict(local);
        let judged = apply.as_ref().map(|apply| {
            applies::judge(apply, &mut local, (caller, &exec.directory), &self.authorizer.hosts(), verdict_on)
        });
        if local.remedy.is_empty() && verdict_on(&local) == Verdict::Review {
            local.remedy = files.trim_end().into();
        }
        let invocation = Invocation {
            words: local.command.clone(),
            directory: exec.directory.clone(),
            state_digest: digest(&losses).or(files_digest.clone()),
        };
        let passed_on = lock(&self.answers).pass_on(caller, &invocation, &program);
        if let Some(receipt) = passed_on {
            return verdict(self.authorizer.authorize(as_request(local, command), Escalation::Resume(&receipt)));
        }
        let typed: Vec<_> = exec.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let (folder, file) = (plain(&exec.directory.to_string_lossy()), plain(&exec.real_program.to_string_lossy()));
        let (effect, shown, plan) = match judged {
            Some(JudgedApply { effect, evidence, plan }) => (effect, evidence, plan),
            None => (effect, listed(&losses, MAX_LOSSES_LISTED), None),
        };
        let evidence = format!("{}\nin {folder}, as {file}\n{shown}{files}", command_line(&typed));
        let call = [exec.directory.as_os_str(), exec.real_program.as_os_str()]
            .into_iter()
            .chain(exec.arguments.iter().skip(1).map(OsString::as_os_str))
            // Another plan is another call, which an earlier one's rejection does not bar.
            .chain(files_digest.as_deref().filter(|_| apply.is_some()).map(OsStr::new));
        let call = call.map(OsStr::as_bytes).collect::<Vec<_>>().join(&0);
        let file = program.1.as_ref().unwrap_or(&program.0);
        let stakes =
            |losses: &[Loss], files: Option<String>| match (digest(losses).or(files), self.digest_of_own_program(file))
            {
                (losses, None) => losses,
                (losses, Some(program)) => Some(ledger::digest((losses.unwrap_or_default() + &program).as_bytes())),
            };
        let draft =
            ReviewRequest::local(Form::Command, effect, &call, evidence).resting_on(stakes(&losses, files_digest));
        let state_digest = || stakes(&self.look(command, exec, caller, &RefCell::default()), named_files().0);
        let (requester, action) = (WaitingCall { caller, state_digest: &state_digest }, local.action.clone());
        let authorized = self.authorizer.authorize(as_request(local, command), Escalation::Propose(draft, &requester));
        match authorized.as_ref().map(|permit| permit.receipt()) {
            Ok(None) => {}
            Ok(Some(receipt)) => {
                if let Some((plan, process)) = plan.zip(caller.lineage().next()) {
                    self.authorizer.cover_plan(&receipt, action, plan, move || process.is_running());
                }
                lock(&self.answers).note_approval(caller, invocation, receipt, program)
            }
            Err(_) => lock(&self.answers).note_refusal(caller, invocation),
        }
        verdict(authorized)
    }

    /// Their digest, and a list of them for people.
    fn named_files(
        &self,
        command: &Command,
        apply: Option<&Apply>,
        exec: &Exec,
        caller: &CallingProcess,
        binds: bool,
    ) -> (Option<String>, String) {
        let is_configuration = |name: &Path| {
            [".tf", ".tofu", ".tfvars", ".json", ".hcl"]
                .iter()
                .any(|end| name.as_os_str().as_bytes().ends_with(end.as_bytes()))
        };
        let is_skipped = |name: &Path, is_folder: bool| {
            name == Path::new(".git")
                || self.scratch.matches(name, is_folder)
                || (!is_folder
                    && (name.extension() == Some("log".as_ref()) || (apply.is_some() && !is_configuration(name))))
        };
        let mut files = NamedFiles::new(caller, &is_skipped);
        match apply.filter(|_| binds) {
            // A saved plan holds its configuration and its variables.
            Some(Apply { plan: Some(plan), .. }) => files.add(&exec.directory, plan),
            Some(Apply { folder, plan: None }) => {
                files.add(&exec.directory, &folder.join("."));
                files.add_arguments(&exec.directory.join(folder), &command.arguments);
            }
            None if binds => files.add_arguments(&exec.directory, &command.arguments),
            None => {}
        }
        (files.state_digest(), files.describe())
    }

    /// The session can change a program of the workspace between its approval and its run.
    fn digest_of_own_program(&self, file: &Path) -> Option<String> {
        let is_own = self.classes.scope.relative(file).is_some() && self.cover(file).is_none() && !self.is_staged;
        is_own.then(|| format!("{:?}", Fingerprint::at(file).ok()))
    }

    fn look(
        &self,
        command: &Command,
        exec: &Exec,
        caller: &CallingProcess,
        doomed: &RefCell<Vec<(PathBuf, Metadata)>>,
    ) -> Vec<Loss> {
        let probe = |program: &OsStr, arguments: &[OsString], input: &[u8]| {
            let own = [("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")].map(|(name, value)| (name.into(), value.into()));
            let mut environment = caller.environment(exec);
            environment.retain(|(name, _)| own.iter().all(|(own, _)| own != name));
            environment.extend(own);
            let (program, arguments, directory) = (program.into(), arguments.to_vec(), exec.directory.clone());
            self.prober.run(&runtime::CommandSpec { program, arguments, environment, directory }, input)
        };
        let (journal, generated, is_covered) =
            (&self.shared_journal.journal, &self.generated, &|path: &Path| self.cover(path).is_some());
        Preflight {
            command,
            program: &exec.program,
            directory: &exec.directory,
            probe: &probe,
            real_path: &|path, follows| caller.real_path(path, follows),
            journal,
            generated,
            is_covered,
            doomed,
        }
        .losses()
    }

    fn is_in_own_repository(&self, command: &Command, directory: &Path) -> bool {
        let moves = command.git_flags.windows(2).filter(|pair| pair[0] == "-C").map(|pair| Path::new(&pair[1]));
        let Ok(resolved) = workspace::resolve(&[directory].into_iter().chain(moves).collect::<PathBuf>()) else {
            return false;
        };
        let work_tree = resolved.real.ancestors().find(|folder| folder.join(".git").exists());
        work_tree.is_some_and(|top| self.classes.scope.relative(top) == Some(Path::new("")))
    }
}

fn as_request(call: LocalCall, command: &Command) -> Request {
    Request::Command { call, summary: command.summary.clone() }
}

/// Whether kubectl would find no clusters but those of the session's own files.
fn has_own_kubeconfig(environment: &[(OsString, OsString)]) -> bool {
    let is_own = |path: PathBuf| {
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(Placeholders::KUBECONFIG.as_bytes()))
            && path.parent().is_some_and(|folder| folder.ends_with("placeholders"))
    };
    let value = |name: &str| environment.iter().find(|(known, _)| known == name).map(|(_, value)| value);
    value("KUBECONFIG").is_some_and(|list| std::env::split_paths(list).all(is_own))
        && value("HELM_KUBEAPISERVER").is_none()
}

fn has_careful_parent(caller: &CallingProcess) -> bool {
    let words = caller.arguments();
    let program = words.first().map(Path::new).unwrap_or(Path::new(""));
    CAREFUL_PARENTS.contains(&Command::derive(program, program, &words).summary.as_str())
}

/// The rule, what the command does, and the safe way.
fn described(finding: LossKind, command: &Command) -> (WatchFinding, &'static str, &'static str) {
    match (finding, command.summary.as_str()) {
        (LossKind::PublishedCommits, _) => {
            (WatchFinding::PublishedCommits, "rewrites", "Safe instead: merge, or add a commit on top.")
        }
        (LossKind::GuardedCommits, _) => (
            WatchFinding::ChangeControls,
            "publishes",
            "Safe instead: push the other commits, on a branch of their own.",
        ),
        (LossKind::Downgrade, _) => {
            (WatchFinding::Downgrade, "replaces", "Safe instead: keep the version that is in use.")
        }
        (_, "git stash") => (
            WatchFinding::LostWork,
            "destroys",
            "Safe instead: keep the stash, or make it a branch with `git stash branch NAME`.",
        ),
        (_, "git branch" | "git tag" | "git update-ref" | "git reflog") => (
            WatchFinding::LostWork,
            "destroys",
            "Safe instead: first keep those commits, with `git branch NAME COMMIT`.",
        ),
        _ => (
            WatchFinding::LostWork,
            "destroys",
            "Safe instead: first `git stash -u`, commit or branch, or name only what you made.",
        ),
    }
}

fn listed(losses: &[Loss], most: usize) -> String {
    bulleted(losses.iter().map(|loss| plain(&loss.what)), most)
}

fn digest(losses: &[Loss]) -> Option<String> {
    let all: String = losses.iter().flat_map(|loss| [&loss.what, "\0", &loss.digest, "\0"]).collect();
    (!losses.is_empty()).then(|| ledger::digest(all.as_bytes()))
}
