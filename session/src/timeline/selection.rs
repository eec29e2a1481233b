//! Which session's changes the user means, and which paths.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use ledger::SessionLog;
use workspace::{Finished, Start, Timeline};

use super::renamed::adopt_staged;
use crate::changes::recover;
use crate::context::{Context, is_inside_a_session};
use crate::control::Registry;
use crate::output::say;

/// A shorter word is taken for a path.
const SHORTEST_ID: usize = 6;
/// Journals, for a hint.
const MAX_SEARCHED: usize = 20;

/// Which of the workspace's sessions is meant when none is named.
#[derive(Clone, Copy, PartialEq)]
pub enum ByDefault {
    /// It may be an undo.
    Latest,
    Staged,
    /// The latest that is running, or else the latest. In place of an undo, the session that it took back.
    WithTimeline,
}

pub struct Selection {
    pub context: Context,
    pub session: SessionLog,
    pub is_named: bool,
    /// Absolute.
    pub paths: Vec<PathBuf>,
}

impl Selection {
    /// `words` are an optional session and then paths.
    pub fn find(words: &[OsString], by_default: ByDefault) -> Result<Selection> {
        let context = Context::current()?;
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
        Self::of(named, &words[named.iter().len()..], by_default)
    }

    pub fn of(named: Option<&str>, paths: &[OsString], by_default: ByDefault) -> Result<Selection> {
        let context = Context::current()?;
        ensure!(
            !is_inside_a_session(),
            "a session cannot reach the journals, so it cannot show or undo changes\nAsk the user to run this outside it."
        );
        recover(&context)?;
        let journals = context.journals();
        let latest_staged = || {
            journals.ids().into_iter().rfind(|id| journals.is_staged(id)).map(|id| context.state.ledger().session(&id))
        };
        let found = find_session(&context, named);
        if by_default == ByDefault::Staged
            || !found.as_ref().is_ok_and(|found| found.start().is_none_or(|(_, start)| context.is_here(&start)))
        {
            adopt_staged(&context)?;
        }
        let session = match (named, by_default) {
            (Some(_), _) => found?,
            (None, ByDefault::Staged) => latest_staged()
                .context("this workspace has no staged changes\nMake some with `stockade run --staged`.")?,
            (None, ByDefault::Latest) => found.or_else(|missing| latest_staged().ok_or(missing))?,
            (None, ByDefault::WithTimeline) => with_timeline(&context, found?)?,
        };
        let session = match headless_task(&session).as_slice() {
            // It only finished a crashed session's journal.
            [task, id] if task == "recover" => context.state.ledger().session(id),
            _ => session,
        };
        let paths = paths.iter().map(|word| whole(&context, word)).collect::<Result<_>>()?;
        Ok(Selection { context, session, is_named: named.is_some(), paths })
    }
}

fn with_timeline(context: &Context, latest: SessionLog) -> Result<SessionLog> {
    let ledger = context.state.ledger();
    if let Some(running) =
        Registry::of(&context.state).running()?.into_iter().rfind(|running| context.is_here(&running.start))
    {
        return Ok(ledger.session(&running.id));
    }
    let undone = |session: &SessionLog| match headless_task(session).as_slice() {
        // Ids sort by age, so this ends.
        [task, id, ..] if task == "undo" && *id < session.id => Some(ledger.session(id)),
        _ => None,
    };
    Ok(std::iter::successors(undone(&latest), undone).last().unwrap_or(latest))
}

impl Context {
    pub fn is_here(&self, start: &ledger::Start) -> bool {
        start.workspace == self.workspace.root.to_string_lossy()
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
    /// After `undo a`, `undo b` means the same session, and not that undo.
    pub(super) fn past_undos_of_other_paths(self) -> Result<Self> {
        let is_an_undo = headless_task(&self.session).first().is_some_and(|task| task == "undo");
        let changed_them = || {
            let undo = Timeline::load(self.context.journals(), &self.session.id, None, &Start::Beginning);
            undo.is_ok_and(|undo| self.paths.iter().all(|path| undo.has_changed(path)))
        };
        match is_an_undo && !self.is_named && !self.paths.is_empty() && !changed_them() {
            true => Ok(Self { session: with_timeline(&self.context, self.session)?, ..self }),
            false => Ok(self),
        }
    }

    /// `None` unless the session has staged changes.
    pub fn stage(&self) -> Result<Option<Finished>> {
        let (journals, id) = (self.context.journals(), &self.session.id);
        let Some(stage) = journals.is_staged(id).then(|| journals.open_stage(id)).transpose()? else { return Ok(None) };
        // A mistyped path must not pass for one that is in order.
        let is_changed = |path: &&PathBuf| {
            stage.changes(std::slice::from_ref(path)).iter().any(|(changed, _)| changed.starts_with(path))
        };
        match self.paths.iter().find(|path| !is_changed(path)) {
            Some(path) => bail!(
                "the session {id} did not change {}\n`stockade diff {id}` shows what it did.",
                self.context.shown(path)
            ),
            None => Ok(Some(stage)),
        }
    }

    /// Advice that names the latest other session that changed `path`.
    pub(super) fn where_else(&self, path: &Path) -> Option<String> {
        let journals = self.context.journals();
        let has_changed_it = |id: &String| {
            let timeline = Timeline::load(self.context.journals(), id, None, &Start::Beginning);
            timeline.is_ok_and(|timeline| timeline.header.undoes.is_none() && timeline.has_changed(path))
        };
        let mut others = journals.ids().into_iter().rev().filter(|id| *id != self.session.id).take(MAX_SEARCHED);
        others
            .find(has_changed_it)
            .map(|id| format!("The latest session that changed it is {id}. Give that id as the first argument."))
    }

    pub(super) fn check_watched(&self) -> Result<()> {
        ensure!(
            self.session.start().is_none_or(|(_, start)| !start.layers.given_up.contains_key("undo")),
            "the session {} ran with --no-watch, so its changes are not known\nUse git to see them, and add --staged next time.",
            self.session.id
        );
        Ok(())
    }

    /// For a session with no journal here. That is an error unless it simply changed nothing.
    pub(super) fn say_why_empty(&self) -> Result<()> {
        let (id, ids) = (&self.session.id, self.context.journals().ids());
        if let Some((_, start)) = self.session.start().filter(|(_, start)| !self.context.is_here(start)) {
            bail!("the session {id} ran in {}\nRun this there, in its workspace.", start.workspace);
        }
        self.check_watched()?;
        let latest = || ids.last().map(|id| format!("The latest that has changes is {id}."));
        let other = self.paths.first().and_then(|path| self.where_else(path)).or_else(latest);
        let other = other.map(|advice| format!("\n{advice}")).unwrap_or_default();
        let nothing = format!(
            "the session {id} changed nothing that is in the workspace, or its journal has been removed{other}"
        );
        // As with any path that it did not change.
        ensure!(self.paths.is_empty(), nothing);
        say(&nothing);
        Ok(())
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
