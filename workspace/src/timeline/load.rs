//! Reads a timeline. The records are read from their end, so the cost is that of what is asked for.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::{Checkpoint, FileChange, GitEvent, Timeline};
use crate::journal::Time;
use crate::journal::record::Record;
use crate::{Error, Journal, Journals, State, time_of};

pub enum Start {
    Beginning,
    /// The checkpoint under which the first change since then was made.
    Since(Time),
    Checkpoint(String),
}

#[derive(Debug, thiserror::Error)]
pub enum TimelineError {
    #[error(transparent)]
    Journal(#[from] Error),
    #[error(
        "the session {session} has no checkpoint {wanted:?}\n`stockade timeline {session}` lists those that it has."
    )]
    NoCheckpoint { session: String, wanted: String },
}

impl Timeline {
    /// `length` is that of the records of a session that is still running.
    pub fn load(journals: Journals, id: &str, length: Option<u64>, start: &Start) -> Result<Self, TimelineError> {
        let missing = |wanted: &str| TimelineError::NoCheckpoint { session: id.into(), wanted: wanted.into() };
        let undos = undos_of(&journals, id);
        let (earliest, number) = match start {
            Start::Beginning => (Time::MIN, 0),
            Start::Since(time) => (*time, 0),
            Start::Checkpoint(wanted) => {
                match (wanted.parse(), (1..).zip(&undos).find(|(at, _)| *wanted == format!("u{at}"))) {
                    (Ok(number), _) => (Time::MIN, number),
                    (_, Some((_, undo))) => {
                        (journals.read(undo, None, |_| false)?.1.iter().find_map(Record::time).unwrap_or_default(), 0)
                    }
                    _ => return Err(missing(wanted)),
                }
            }
        };
        let mut timeline = Self::read(journals, id, length, undos, earliest, number)?;
        let from = match start {
            Start::Beginning => return Ok(timeline),
            Start::Checkpoint(wanted) => {
                timeline.checkpoints.iter().find(|found| found.id == *wanted).ok_or_else(|| missing(wanted))?.time
            }
            Start::Since(time) => {
                let of_files = timeline.files.values().flatten().map(|change| (change.time, change.checkpoint));
                let all = of_files.chain(timeline.git.iter().map(|event| (event.time, event.checkpoint)));
                all.filter(|(made, _)| made >= time).min().map_or(Time::MAX, |(_, checkpoint)| checkpoint)
            }
        };
        timeline.checkpoints.retain(|checkpoint| checkpoint.time >= from);
        timeline.files.values_mut().for_each(|changes| changes.retain(|change| change.time >= from));
        timeline.files.retain(|_, changes| !changes.is_empty());
        timeline.git.retain(|event| event.time >= from);
        Ok(timeline)
    }

    /// All that this journal has written so far.
    pub(crate) fn of_open(journal: &Journal) -> Result<Self, Error> {
        let (journals, length) = journal.place();
        let undos = undos_of(&journals, &journal.id);
        Self::read(journals, &journal.id, Some(length), undos, Time::MIN, 0)
    }

    /// Back to the checkpoint that has this number, or that was the latest at that time.
    fn read(
        journals: Journals,
        id: &str,
        length: Option<u64>,
        undos: Vec<String>,
        earliest: Time,
        wanted: u32,
    ) -> Result<Self, Error> {
        let is_enough = |record: &Record| matches!(record, Record::Checkpoint { number, time, .. } if *number <= wanted || *time <= earliest);
        let (header, records) = journals.read(id, length, is_enough)?;
        // Files get their times from a coarser clock, which lags. So the end is told by that one too.
        let end = records.last().filter(|last| matches!(last, Record::End { .. })).and_then(Record::time);
        let ended = end.map(|end| journals.last_written(id).map_or(end, time_of).min(end));
        let mut timeline = Self {
            id: id.into(),
            scope: header.scope(),
            header,
            ended,
            is_thinned: matches!(records.first(), Some(Record::Thinned)),
            checkpoints: Vec::new(),
            files: BTreeMap::new(),
            git: Vec::new(),
            journals,
            sources: vec![(id.into(), length)],
        };
        let earliest = if wanted > 0 { records.iter().find_map(Record::time).unwrap_or(earliest) } else { earliest };
        timeline.add(records, None);
        for (number, undo) in (1..).zip(undos) {
            let has_ended_before = |record: &Record| matches!(record, Record::End { time } if *time < earliest);
            let (_, records) = timeline.journals.read(&undo, None, has_ended_before)?;
            timeline.add(records, Some((number, &undo)));
            timeline.sources.push((undo, None));
        }
        timeline.checkpoints.sort_by_key(|checkpoint| checkpoint.time);
        timeline.files.values_mut().for_each(|changes| changes.sort_by_key(|change| change.time));
        timeline.git.sort_by_key(|event| event.time);
        timeline.files.keys().for_each(|path| timeline.scope.keep_covered(path));
        Ok(timeline)
    }

    /// All of an undo is under one checkpoint.
    fn add(&mut self, records: Vec<Record>, undo: Option<(u32, &str)>) {
        let mut files = HashMap::<PathBuf, Vec<FileChange>>::new();
        let mut checkpoints = Vec::<Checkpoint>::new();
        for record in records {
            let checkpoint = checkpoints.last().map_or(0, |checkpoint| checkpoint.time);
            match record {
                Record::Checkpoint { number, time, message } if undo.is_none() || checkpoints.is_empty() => {
                    let id = undo.map_or(number.to_string(), |(number, _)| format!("u{number}"));
                    checkpoints.push(Checkpoint {
                        id,
                        time,
                        message,
                        commands: Vec::new(),
                        undo: undo.map(|(_, id)| id.into()),
                    });
                }
                Record::Command(line) => {
                    checkpoints.last_mut().into_iter().for_each(|last| last.commands.push(line.clone()))
                }
                Record::Before { path, time, entry, author } => {
                    files.entry(path.into()).or_default().push(FileChange {
                        checkpoint,
                        time,
                        before: entry,
                        author,
                        after: State::Unknown,
                    });
                }
                Record::After { path, state } => {
                    if let Some(change) = files.get_mut(Path::new(&path)).and_then(|changes| changes.last_mut()) {
                        change.after = state;
                    }
                }
                Record::Git { folder, time, head, change } => {
                    self.git.push(GitEvent { checkpoint, time, folder: folder.into(), head, change })
                }
                _ => {}
            }
        }
        self.checkpoints.extend(checkpoints);
        for (path, changes) in files {
            self.files.entry(path).or_default().extend(changes);
        }
    }

    /// From the whole of each journal, since what git has made serves later checkpoints too.
    pub(super) fn gather<T>(&self, pick: impl Fn(Record) -> Option<T>) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        for (id, length) in &self.sources {
            found.extend(self.journals.read(id, *length, |_| false)?.1.into_iter().filter_map(&pick));
        }
        Ok(found)
    }
}

/// Those that took back some of this session, or of one of those. Oldest first.
fn undos_of(journals: &Journals, id: &str) -> Vec<String> {
    let mut family = vec![id.to_owned()];
    for other in journals.ids() {
        if journals.header(&other).is_ok_and(|header| header.undoes.is_some_and(|undone| family.contains(&undone))) {
            family.push(other);
        }
    }
    family.split_off(1)
}
