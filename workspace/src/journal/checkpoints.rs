//! When a checkpoint begins, and which commands it names. It copies nothing: it only parts the changes that follow it
//! from those before.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use super::Journal;
use super::file_stamp::{Time, time_of};
use super::record::{Author, Record};

/// A change that follows this much quiet starts a new burst.
const BURST_GAP: Duration = Duration::from_secs(1);
pub const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// For one checkpoint.
const MAX_COMMANDS: usize = 8;

#[derive(Default)]
pub struct Checkpoints {
    /// Of the latest. The first is 1.
    pub number: u32,
    pub began: Option<Instant>,
    pub last_change: Option<Instant>,
    /// So that times only grow, whatever the clock does.
    pub last_time: Time,
    /// One begins with the next change.
    is_due: bool,
    message: Option<String>,
    commands: Vec<String>,
    /// The process that is about to make a change, with its line unless that is recorded.
    caller: Option<(i32, String, bool)>,
}

impl Journal {
    /// Its changes count as later than this, whatever the clock says.
    pub(crate) fn follow(&mut self, time: Time) {
        self.checkpoints.last_time = self.checkpoints.last_time.max(time);
    }

    /// One is taken at the next change, so that none is empty.
    pub fn expect_checkpoint(&mut self, message: Option<String>) {
        self.checkpoints.is_due = true;
        self.checkpoints.message = message.or(self.checkpoints.message.take());
    }

    /// Takes one now, and returns its number. Even an empty `message` marks it as asked for.
    pub fn checkpoint(&mut self, message: String) -> io::Result<u32> {
        self.expect_checkpoint(Some(message));
        self.begin_checkpoint()?;
        self.has_changes = true;
        Ok(self.checkpoints.number)
    }

    /// Says who makes the changes that follow. `line` is called only for a new process.
    pub fn note_caller(&mut self, process: i32, line: impl FnOnce() -> String) {
        if self.checkpoints.caller.as_ref().is_none_or(|(known, ..)| *known != process) {
            self.checkpoints.caller = Some((process, line(), false));
        }
    }

    /// A process is about to run another program, or Stockade itself to act.
    pub fn forget_caller(&mut self) {
        self.checkpoints.caller = None;
    }

    pub(super) fn now(&mut self) -> Time {
        self.checkpoints.last_time = time_of(SystemTime::now()).max(self.checkpoints.last_time + 1);
        self.checkpoints.last_time
    }

    pub(super) fn begin_checkpoint(&mut self) -> io::Result<()> {
        self.settle_all()?;
        let (number, time, message) = (self.checkpoints.number + 1, self.now(), self.checkpoints.message.clone());
        self.files()?.records.write(&Record::Checkpoint { number, time, message })?;
        let Checkpoints { last_change, last_time, caller, .. } = std::mem::take(&mut self.checkpoints);
        let caller = caller.map(|(process, line, _)| (process, line, false));
        self.checkpoints = Checkpoints {
            number,
            began: Some(Instant::now()),
            last_change,
            last_time,
            caller,
            ..Checkpoints::default()
        };
        // A file that is still open goes on changing, with no further call that the watch would hear of.
        for path in Vec::from_iter(self.pending.keys().cloned()) {
            if let Some(entry) = self.tracked.get(&path).and_then(|tracked| tracked.state.entry()) {
                let author = if self.is_own(&path, &entry) { Author::Session } else { Author::Earlier };
                self.record_before(&path, entry, author)?;
            }
        }
        Ok(())
    }

    /// The step before any change.
    pub(super) fn begin_change(&mut self) -> io::Result<()> {
        let now = Instant::now();
        let Checkpoints { began, last_change, is_due, .. } = self.checkpoints;
        let is_empty = last_change < began;
        let is_new_burst = !is_empty && last_change.is_some_and(|last| now - last >= BURST_GAP);
        if is_due || is_new_burst || began.is_none_or(|began| now - began >= MAX_INTERVAL) {
            self.begin_checkpoint()?;
        }
        self.checkpoints.last_change = Some(Instant::now());
        let Checkpoints { commands, caller, .. } = &mut self.checkpoints;
        if let Some((_, line, is_recorded @ false)) = caller {
            *is_recorded = true;
            if commands.len() < MAX_COMMANDS && !commands.contains(line) {
                commands.push(line.clone());
                let record = Record::Command(line.clone());
                self.files()?.records.push(&record)?;
            }
        }
        Ok(())
    }
}
