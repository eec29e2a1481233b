//! Which session's changes the user means, and which paths.

use std::ffi::OsString;
use std::path::{Component, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use ledger::{LogState, SessionLog};
use workspace::Finished;

use crate::changes::recover;
use crate::context::{Context, is_inside_a_session};
use crate::output::say;

/// A shorter word is taken for a path.
const SHORTEST_ID: usize = 6;

pub struct Selection {
    pub context: Context,
    pub session: SessionLog,
    pub is_named: bool,
    /// Absolute.
    pub paths: Vec<PathBuf>,
}

impl Selection {
    /// `words` are an optional session and then paths. With `wants_staged`, the default is the latest session that has staged changes.
    pub fn find(words: &[OsString], wants_staged: bool) -> Result<Selection> {
        let context = Context::current()?;
        ensure!(!is_inside_a_session(), "a session cannot reach the journals\nAsk the user to run this outside it.");
        recover(&context)?;
        let is_id = |word: &&str| word.len() >= SHORTEST_ID && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let is_name = |word: &&str| {
            let is_so_named =
                |session: &SessionLog| session.start().is_some_and(|(_, start)| start.name.as_deref() == Some(word));
            context.state.ledger().matching(word).is_ok_and(|found| found.iter().any(is_so_named))
        };
        let named = words
            .first()
            .and_then(|word| word.to_str())
            .filter(|word| !context.directory.join(word).exists())
            .filter(|word| is_id(word) || is_name(word));
        let journals = context.journals();
        let session = match named {
            None if wants_staged => {
                let missing = "this workspace has no staged changes\nMake some with `stockade run --staged`.";
                context
                    .state
                    .ledger()
                    .session(&journals.ids().into_iter().rfind(|id| journals.is_staged(id)).context(missing)?)
            }
            named => find_session(&context, named)?,
        };
        let session = match headless_task(&session).as_slice() {
            // It only finished a crashed session's journal.
            [task, id] if task == "recover" => context.state.ledger().session(id),
            _ => session,
        };
        let paths = words.iter().skip(named.iter().len()).map(|word| whole(&context, word)).collect::<Result<_>>()?;
        Ok(Selection { context, session, is_named: named.is_some(), paths })
    }
}

/// What Stockade itself did in this session, if no command ran.
pub fn headless_task(session: &SessionLog) -> Vec<String> {
    session
        .start()
        .filter(|(_, start)| !start.layers.seccomp)
        .into_iter()
        .flat_map(|(_, start)| start.command)
        .skip(1)
        .collect()
}

/// No link is followed: the path may be one, or be gone.
fn whole(context: &Context, word: &OsString) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in context.directory.join(word).components() {
        match part {
            Component::ParentDir => _ = path.pop(),
            _ => path.push(part),
        }
    }
    let (root, real) = (&context.workspace.root, workspace::resolve(&path).map(|resolved| resolved.real));
    let inside = [path].into_iter().chain(real).find(|path| path.starts_with(root));
    inside.with_context(|| format!("{} is outside the workspace\nName a path in {}.", word.display(), root.display()))
}

impl Selection {
    /// `None`, once it has said so, if the session has nothing to show.
    pub fn journal(&self) -> Result<Option<Finished>> {
        let (journals, Self { context, session, .. }) = (self.context.journals(), self);
        let (id, ids) = (&session.id, journals.ids());
        if ids.contains(id) {
            return Ok(Some(journals.open(id)?));
        }
        ensure!(
            session.state()?.0 != LogState::Running,
            "the session {id} is still running\nEnd it first, or name another."
        );
        if let Some((_, start)) =
            session.start().filter(|(_, start)| start.workspace != context.workspace.root.to_string_lossy())
        {
            bail!("the session {id} ran in {}\nRun this there.", start.workspace);
        }
        ensure!(
            session.start().is_none_or(|(_, start)| !start.layers.given_up.contains_key("undo")),
            "the session {id} ran with --no-watch, so its changes are not known\nUse git to see them, and add --staged next time."
        );
        let other = ids.last().map(|id| format!("\nThe latest that has changes is {id}.")).unwrap_or_default();
        let nothing = format!(
            "the session {id} changed nothing that is in the workspace, or its journal has been removed{other}"
        );
        // As with any path that it did not change.
        ensure!(self.paths.is_empty(), nothing);
        say(&nothing);
        Ok(None)
    }

    /// A mistyped path must not pass for one that is in order.
    pub fn check_paths(&self, journal: &Finished) -> Result<()> {
        let is_changed = |path: &&PathBuf| {
            journal.changes(std::slice::from_ref(path)).iter().any(|(changed, _)| changed.starts_with(path))
        };
        match self.paths.iter().find(|path| !is_changed(path)) {
            Some(path) => bail!(
                "the session {} did not change {}\n`stockade diff {0}` shows what it did.",
                journal.id,
                self.context.shown(path)
            ),
            None => Ok(()),
        }
    }
}

/// By its name, its id, or the start or end of that. By default, the latest of this workspace.
pub fn find_session(context: &Context, wanted: Option<&str>) -> Result<SessionLog> {
    let ledger = context.state.ledger();
    let Some(wanted) = wanted else {
        let here = context.workspace.root.to_string_lossy();
        // A log whose start is damaged may be this workspace's, and must not be passed over in silence.
        let is_here = |session: &SessionLog| session.start().is_none_or(|(_, start)| start.workspace == here);
        let missing = || format!("no session has run in {here}\n`stockade sessions` lists those of every workspace.");
        return ledger.sessions()?.into_iter().rfind(is_here).with_context(missing);
    };
    let mut sessions = ledger.matching(wanted)?;
    if sessions.len() > 1 {
        bail!("{} sessions match {wanted:?}\nGive more of the id.", sessions.len());
    }
    sessions.pop().with_context(|| format!("there is no session {wanted:?}\n`stockade sessions` lists them."))
}
