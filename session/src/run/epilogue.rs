//! What is put in order once the last process has gone.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use broker::Door;
use nix::errno::Errno;
use profiles::Loaded;
use runtime::{Ending, Limit, Treatment};
use workspace::{Journal, KeptConfigs, Role, git_config, reflog};

use super::advice;
use crate::changes::{self, guarded};
use crate::context::Context;
use crate::output::say;
use crate::plan::{Original, Plan};

const OUT_OF_TIME: u8 = 124;
const REFUSED: u8 = 126;
const KILLED: u8 = 128 + 9;
const MAX_KEYS_NAMED: usize = 5;

/// `ask` puts a proposal to the user, if there is one to ask.
pub fn close_journal(
    context: &Context,
    loaded: &Loaded,
    door: &Door,
    journal: &mut Journal,
    ask: impl FnOnce(&str),
) -> Result<()> {
    if journal.header.role == Role::Run {
        changes::sweep(context, journal, None);
        guarded::settle(context, door, &guarded::find(context, journal, None)?, journal, ask)?;
    }
    journal.finish(None)?;
    if context.journals().has(&journal.id) {
        context.journals().trim(loaded.profile.limits.journal().0);
    }
    if context.journals().is_staged(&journal.id) {
        say(
            "the session's changes are staged. See them with `stockade diff`, then `stockade apply` or `stockade discard`",
        );
    }
    Ok(())
}

pub fn carry_back(
    plan: &Plan,
    kept_configs: Option<KeptConfigs>,
    journal: &mut Journal,
    changed: Vec<(PathBuf, io::Result<Vec<u8>>)>,
) {
    let copies = changed.into_iter().filter_map(|(path, last)| {
        match &plan.protection.covers.iter().find(|cover| cover.at == path)?.treatment {
            Treatment::Copy(first) => Some((path, first, last)),
            Treatment::Mask | Treatment::Seal => None,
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
    for (path, first, last) in all {
        let (name, is_staged) = (path.display(), plan.walls.stage.is_some());
        let original = plan.protection.copies.get(&path).copied().unwrap_or(Original::GitConfig);
        let saved = |journal: &mut Journal| last.and_then(|last| journal.save(&path, true).map(|()| last));
        let carried = match original {
            Original::Reflog if is_staged => continue,
            Original::GitConfig if is_staged => {
                say(&format!("the changes to {name} ended with the session, since it was staged"));
                continue;
            }
            Original::Settings => {
                say(&format!(
                    "the changes to {name} ended with the session, which had a copy without its secrets\nRepeat them outside if you want them."
                ));
                continue;
            }
            Original::Reflog => saved(journal).map(|last| reflog::carry_back(&path, first, &last).map(|()| Vec::new())),
            Original::GitConfig => saved(journal).map(|last| git_config::carry_back(&path, first, &last)),
        };
        match carried {
            Ok(Ok(dropped)) if dropped.is_empty() => {}
            Ok(Ok(dropped)) => say(&format!(
                "these changes to {name} ended with the session: {}{}\n\
                 Only upstream tracking of known remotes is kept. Repeat the rest outside if you want it.",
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

/// Says why, where the command itself could not.
pub fn exit_status(ending: Ending, plan: &Plan, loaded: &Loaded) -> u8 {
    let program = plan.command.program.display();
    match ending {
        Ending::Exited(code) => code as u8,
        Ending::Signalled(signal) => 128 + signal as u8,
        Ending::Exceeded(limit) => {
            say(&advice::on_limit(limit, &loaded.profile.limits));
            if limit == Limit::Time { OUT_OF_TIME } else { KILLED }
        }
        Ending::NotStarted { errno } if Errno::from_raw(errno) == Errno::ENOENT => {
            let next = if plan.command.program.to_string_lossy().contains([' ', '=']) {
                "No shell reads the command. For shell syntax, use `sh -c '...'`."
            } else {
                "Check that it is installed and on PATH. If it or its interpreter lies elsewhere, grant that folder \
                 with --read. If it is a script, check its #! line, and that its lines do not end in CRLF."
            };
            say(&format!("{program}: not found in the sandbox\n{next}"));
            127
        }
        // The watch has said why.
        Ending::NotStarted { errno } if Errno::from_raw(errno) == Errno::EPERM => REFUSED,
        Ending::NotStarted { errno } => {
            let cause = Errno::from_raw(errno).desc();
            say(&format!("{program}: cannot be run: {cause}\nCheck that it is an executable file."));
            REFUSED
        }
    }
}
