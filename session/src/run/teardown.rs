//! What is put in order once the sandbox's last process has gone. [`finish`] lists the steps.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::Result;
use broker::{Notice, ShutdownReport};
use nix::sys::signal::Signal;
use profiles::Loaded;
use runtime::{ExitReason, Limit, RunOutcome, Screen, Treatment};
use tracing::debug;
use workspace::{Effect, Role, git_config, reflog};

use super::setup::Setup;
use super::start::LiveSession;
use super::syscall_handler::SyscallHandler;
use super::{Denials, FAILED, SessionReport, advice};
use crate::changes::{self, guarded};
use crate::context::Context;
use crate::lifecycle::{OUT_OF_TIME, not_started, report_open_proposals};
use crate::output::{bulleted, counted, say};
use crate::plan::{CopiedFile, Plan};
use crate::review::prompt;

const KILLED: u8 = 128 + 9;
const MAX_KEYS_NAMED: usize = 5;
const MAX_MOVES_NAMED: usize = 10;

/// A step that fails does not stop the later ones, so that credentials are always revoked and the log is always signed.
pub fn finish(
    mut setup: Setup<'_>,
    mut session: LiveSession,
    outcome: RunOutcome,
    stop_reason: Option<String>,
    handler: &SyscallHandler,
) -> Result<SessionReport> {
    let RunOutcome { exit_reason, reached, interrupted, ending_signal, changed_copies, read_copies, mut screen } =
        outcome;
    // Before the sweep, so that nothing writes after it.
    if let Some(engine) = session.engine.take() {
        engine.finish();
    }
    session.grants.finish(&mut session.plan);
    setup.loaded = session.grants.loaded();
    carry_back(&mut session, &setup, changed_copies);
    // If this fails the journal stays open, and the next start tries again.
    let journal_closed = close_journal(&setup, &session, screen.as_mut());
    session.guard.branches.tell();
    if setup.git.signing.signs_commits && !session.desk.signs() && session.guard.has_committed.load(Ordering::Relaxed) {
        let next = if setup.loaded.profile.git.sign {
            "A session in an image cannot have them signed."
        } else {
            "Run `stockade init`, or put sign = true under [git]."
        };
        say(&format!("note: you sign your commits, and this session's are not signed\n{next}"));
    }
    debug!("swept the workspace and closed the journal");

    let (ShutdownReport { mut notices, open_proposals, audited, .. }, log) = session.broker.stop();
    report_open_proposals(&open_proposals);
    if audited > 0 {
        let (calls, id) = (counted(audited as usize, "action"), &setup.actor.session);
        say(&format!(
            "audit mode let {calls} pass that the rules would have refused or asked about\n`stockade report {id}` lists them."
        ));
    }
    setup.context.state.ledger().tidy_proposals();
    debug!("stopped the broker");

    let status =
        exit_reason.as_ref().map_or(FAILED, |exit_reason| exit_status(*exit_reason, &session.plan, &setup.loaded));
    log.end(status, stop_reason.or_else(|| why_it_ended(exit_reason.as_ref().ok(), ending_signal)).as_deref())?;
    debug!("signed the log");
    journal_closed?;

    if matches!(exit_reason?, ExitReason::NotStarted { .. }) {
        notices.retain(|notice| matches!(notice, Notice::Failed(_)));
    }
    // Only a failure needs explaining.
    let denials = if status == 0 { Denials::default() } else { handler.denials(&setup.loaded, None, &read_copies) };
    let Setup { actor, context, loaded, .. } = setup;
    Ok(SessionReport { status, id: actor.session, context, loaded, notices, denials, reached, interrupted })
}

/// Sweeps the workspace, and proposes any edit of guarded files. With a `screen`, the user is asked about that at once.
fn close_journal(setup: &Setup<'_>, session: &LiveSession, screen: Option<&mut Screen>) -> Result<()> {
    let Setup { context, loaded, .. } = setup;
    let ask = |id: &str| {
        let Some(screen) = screen else { return };
        let since = Instant::now();
        let is_in_time = || since.elapsed() < session.review_wait;
        let store = &session.broker.proposals;
        if let Err(error) =
            prompt::ask(store, &context.user, id, is_in_time, |question, stands| screen.ask(question, stands))
        {
            say(&format!("{error:#}"));
        }
    };
    session.guard.shared_journal.keep_objects();
    let journal = &mut *session.guard.journal();
    journal.forget_caller();
    if journal.header.role == Role::Run {
        changes::sweep(context, journal, None);
        let edits = guarded::find(context, journal, None)?;
        guarded::settle(context, session.broker.authorizer(), &edits, journal, ask)?;
    }
    changes::finish(journal, None)?;
    tell_of_moves(context, &session.guard.moved_out());
    tell_of_worktrees(&session.guard.lost_worktrees(&context.workspace));
    if context.journals().has(&journal.id) {
        changes::trim(context, loaded.profile.limits.journal().0);
    }
    if context.journals().is_staged(&journal.id) {
        say(
            "the session's changes are staged. See them with `stockade diff`, then `stockade apply` or `stockade discard`",
        );
    }
    Ok(())
}

fn tell_of_moves(context: &Context, moves: &[(PathBuf, PathBuf)]) {
    let line =
        |(source, target): &(PathBuf, PathBuf)| format!("{}, to {}", context.shown(source), context.shown(target));
    if !moves.is_empty() {
        say(&format!(
            "the session moved these out of the workspace\n{}The session's /tmp is deleted, and its home folder is a private one. `stockade undo PATH` brings one back.",
            bulleted(moves.iter().map(line), MAX_MOVES_NAMED)
        ));
    }
}

fn tell_of_worktrees(lost: &[PathBuf]) {
    if !lost.is_empty() {
        say(&format!(
            "these worktrees were in a temporary folder, which is deleted with the session\n{}What was committed to a branch \
             there is kept, and anything else is lost. `git worktree prune` makes git forget them.",
            bulleted(lost.iter().map(|path| path.display().to_string()), MAX_MOVES_NAMED)
        ));
    }
}

/// Brings back to the real files those changes to their copies that are safe.
fn carry_back(session: &mut LiveSession, setup: &Setup<'_>, changed: Vec<(PathBuf, io::Result<Vec<u8>>)>) {
    let kept_configs = session.kept_configs.take();
    let plan = &session.plan;
    let copies = changed.into_iter().filter_map(|(path, last)| {
        match &plan.protection.overmounts.iter().find(|overmount| overmount.at == path)?.treatment {
            Treatment::Copy(first) => Some((path, first, last)),
            _ => None,
        }
    });
    let mut all: Vec<_> = copies.collect();
    for kept in kept_configs.iter().flat_map(|kept| &kept.all) {
        match kept.put_back() {
            Ok(last) => all.extend(last.map(|last| (kept.path().to_owned(), &kept.content, Ok(last)))),
            Err(cause) => say(&format!(
                "cannot put {} back as it was: {cause}\nRead it before you next run git there.",
                kept.path().display()
            )),
        }
    }
    let is_staged = plan.walls.stage.is_some();
    for (path, first, last) in all {
        let name = path.display();
        let original = plan.protection.copies.get(&path).copied().unwrap_or(CopiedFile::GitConfig);
        let save = || session.guard.journal().save(&path, Effect::Replace);
        let baseline = net::lock(&session.guard.git_configs).baseline(&path);
        let first = baseline.as_ref().unwrap_or(first);
        let carried = match original {
            CopiedFile::Reflog if is_staged => continue,
            CopiedFile::GitConfig if is_staged => {
                say(&format!("the changes to {name} ended with the session, since it was staged"));
                continue;
            }
            CopiedFile::Settings => {
                say(&format!(
                    "the changes to {name} ended with the session, which had a copy without its secrets\nRepeat them outside if you want them."
                ));
                continue;
            }
            CopiedFile::AgentSettings => {
                last.and_then(|last| setup.agents.keep_local_settings(&last)).map(|()| Ok(Vec::new()))
            }
            CopiedFile::Reflog => last.map(|last| reflog::carry_back(&path, first, &last).map(|()| Vec::new())),
            CopiedFile::GitConfig => {
                last.map(|last| git_config::carry_back(&path, &setup.context.workspace.root, (first, &last), save))
            }
        };
        match carried {
            Ok(Ok(dropped)) if dropped.is_empty() => {}
            Ok(Ok(dropped)) => say(&format!(
                "these changes to {name} ended with the session: {}{}\n\
                 Only settings that are known to be harmless are kept. Repeat the rest outside if you want it.",
                dropped[..dropped.len().min(MAX_KEYS_NAMED)].join(", "),
                if dropped.len() > MAX_KEYS_NAMED { ", and more" } else { "" }
            )),
            Ok(Err(error)) => say(&error.to_string()),
            Err(cause) => {
                say(&format!("cannot read the session's copy of {name}: {cause}\nThe real one is as it was."))
            }
        }
    }
}

/// For the log. `None` if the command simply exited.
fn why_it_ended(exit_reason: Option<&ExitReason>, ending_signal: Option<i32>) -> Option<String> {
    let name =
        |number: i32| Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string());
    match (exit_reason, ending_signal) {
        (None, _) => Some("Stockade failed".into()),
        (Some(ExitReason::Exceeded(Limit::Time)), _) => Some("stopped at its limit of time".into()),
        (Some(ExitReason::Exceeded(Limit::Memory)), _) => Some("stopped at its limit of memory".into()),
        (_, Some(signal)) => Some(format!("stopped by {}", name(signal))),
        (Some(ExitReason::Exceeded(_)), _) => Some("stopped at a limit".into()),
        (Some(ExitReason::Signalled(signal)), _) => Some(format!("its command was ended by {}", name(*signal))),
        (Some(ExitReason::NotStarted { .. }), _) => Some("its command could not be started".into()),
        (Some(ExitReason::Exited(_)), _) => None,
    }
}

/// Says why, where the command itself could not.
fn exit_status(exit_reason: ExitReason, plan: &Plan, loaded: &Loaded) -> u8 {
    match exit_reason {
        ExitReason::Exited(code) => code as u8,
        ExitReason::Signalled(signal) => 128 + signal as u8,
        ExitReason::Exceeded(limit) => {
            say(&advice::on_limit(limit, &loaded.profile.limits));
            if limit == Limit::Time { OUT_OF_TIME } else { KILLED }
        }
        ExitReason::NotStarted { errno } => {
            let (status, why) = not_started(&plan.command.program, errno);
            why.inspect(|why| say(why));
            status
        }
    }
}
