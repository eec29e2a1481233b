//! Opens a session's timeline, whether that session has ended or is still running.

use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use ledger::LogState;
use serde::Deserialize;
use workspace::{Start, Timeline, time_of};

use super::selection::Selection;
use crate::control::{Client, ControlCall, Registry};
use crate::output::say;

/// How much of a session the user means.
#[derive(Clone, Default)]
pub enum Extent {
    #[default]
    Whole,
    Since(Duration),
    From(String),
}

pub struct OpenTimeline {
    pub timeline: Timeline,
    /// A session that was paused for this goes on when it is closed, or when this process dies.
    _pause: Option<UnixStream>,
}

#[derive(Deserialize)]
struct Settled {
    length: u64,
}

impl Selection {
    /// `None`, once it has said so, if the session has nothing to show.
    pub fn timeline(&self, extent: &Extent, pauses: bool) -> Result<Option<OpenTimeline>> {
        let (journals, id) = (self.context.journals(), &self.session.id);
        let start = self.start_of(extent)?;
        let (mut length, mut pause) = (None, None);
        if self.session.state()?.0 == LogState::Running && journals.has_any_of(id) && !journals.has(id) {
            let busy = || format!("the session {id} is still running\nEnd it first, or name another.");
            ensure!(journals.header(id)?.role == workspace::Role::Run, busy());
            self.check_watched()?;
            let client =
                Client::call(&Registry::find(&self.context, Some(id))?, &ControlCall::Settle { pause: pauses })?;
            pause = Some(client.writer()?);
            length = Some(client.result::<Settled>()?.length);
        }
        if !journals.has_any_of(id) {
            if let Extent::From(wanted) = extent {
                bail!(
                    "the session {id} has no checkpoint {wanted:?}\nIt changed nothing, or its journal has been removed."
                );
            }
            return self.say_why_empty().map(|()| None);
        }
        let timeline = Timeline::load(journals, id, length, &start)?;
        if let Some(path) = self.paths.iter().find(|path| !timeline.has_changed(path)) {
            let when = if matches!(extent, Extent::Whole) { "" } else { " in that time" };
            let next = self.where_else(path).unwrap_or(format!("`stockade timeline {id}` shows what it did."));
            bail!("the session {id} did not change {}{when}\n{next}", self.context.shown(path));
        }
        if timeline.is_thinned {
            say("this session has lost some checkpoints, to make room for later sessions");
        }
        Ok(Some(OpenTimeline { timeline, _pause: pause }))
    }

    fn start_of(&self, extent: &Extent) -> Result<Start> {
        let age = match extent {
            Extent::Whole => return Ok(Start::Beginning),
            Extent::From(checkpoint) => return Ok(Start::Checkpoint(checkpoint.trim().to_owned())),
            Extent::Since(age) => *age,
        };
        let (now, id) = (SystemTime::now(), &self.session.id);
        let began = self.session.start().and_then(|(time, _)| humantime::parse_rfc3339(&time).ok());
        let lasted = now.duration_since(
            began.with_context(|| format!("the log of {id} has no start\nName a checkpoint instead."))?,
        );
        let lasted = lasted.unwrap_or_default();
        ensure!(
            age <= lasted,
            "the session {id} began only {} ago\nGive a shorter age, or leave out --since for the whole session.",
            humantime::format_duration(Duration::from_secs(lasted.as_secs()))
        );
        Ok(Start::Since(time_of(now - age)))
    }
}
