//! Chooses the records that `stockade log` shows, and folds each run of ordinary commands into one line.

use std::collections::BTreeMap;

use ledger::{Event, Record};
use policy::{RuleId, Verdict};
use profiles::ResourceKind;

use crate::plain;

/// A shorter run is shown as it is.
const SHORTEST_FOLD: usize = 3;
const MAX_NAMES_SHOWN: usize = 6;
/// The sandbox chooses the names. Further ones are only counted.
const MAX_NAMES_KEPT: usize = 1000;
const MAX_NAME_LENGTH: usize = 40;

/// The control calls that change the session, or who sees it.
const NOTABLE_CALLS: &[&str] = &["allow", "revoke", "pause", "resume", "stop", "attach", "decide"];

/// An empty list matches anything. With any entry, only decisions match.
pub struct RecordFilter<'a> {
    pub verdicts: &'a [Verdict],
    pub kinds: &'a [ResourceKind],
}

impl RecordFilter<'_> {
    pub fn matches(&self, record: &Record) -> bool {
        let has_verdict = |verdict| self.verdicts.is_empty() || self.verdicts.contains(&verdict);
        match &record.event {
            Event::Decision(decided) => {
                let decision = &decided.decision;
                let mut actions = decision.others.iter().map(|other| &other.action).chain([&decision.action]);
                (has_verdict(decision.verdict) || has_verdict(decision.unaudited().0))
                    && actions.any(|action| action.is_among(None, self.kinds(), None))
            }
            Event::Omitted(_) => has_verdict(Verdict::Deny) && self.kinds.is_empty(),
            _ => self.verdicts.is_empty() && self.kinds.is_empty(),
        }
    }

    fn kinds(&self) -> Option<&[ResourceKind]> {
        Some(self.kinds).filter(|kinds| !kinds.is_empty())
    }
}

/// What is ready to be shown.
pub enum Shown {
    Record(Box<Record>),
    /// With the first record of the run.
    Fold(Box<Record>, String),
}

/// The run of ordinary records so far.
#[derive(Default)]
pub struct Folder {
    first: Vec<Record>,
    last_seq: u64,
    commands: Tally,
    calls: Tally,
}

#[derive(Default)]
struct Tally {
    total: usize,
    by_name: BTreeMap<String, usize>,
}

impl Folder {
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub fn push(&mut self, record: Record) -> Vec<Shown> {
        match &record.event {
            Event::Decision(decided)
                if decided.decision.rule == RuleId::InSession
                    && decided.decision.action.kind == ResourceKind::Command =>
            {
                self.commands.add(&decided.decision.action.resource);
            }
            Event::Control(control) if !NOTABLE_CALLS.contains(&control.call.as_str()) => self.calls.add(&control.call),
            _ => return self.flush().into_iter().chain([Shown::Record(record.into())]).collect(),
        }
        self.last_seq = record.seq;
        if self.first.len() < SHORTEST_FOLD {
            self.first.push(record);
        }
        Vec::new()
    }

    /// Ends the run.
    pub fn flush(&mut self) -> Vec<Shown> {
        let Self { mut first, last_seq, commands, calls } = std::mem::take(self);
        if first.len() < SHORTEST_FOLD {
            return first.into_iter().map(|record| Shown::Record(record.into())).collect();
        }
        let parts = Vec::from_iter(commands.summary("command").into_iter().chain(calls.summary("control call")));
        vec![Shown::Fold(first.swap_remove(0).into(), format!("{}, up to record {last_seq}", parts.join(" and ")))]
    }
}

impl Tally {
    fn add(&mut self, name: &str) {
        let name: String = name.chars().take(MAX_NAME_LENGTH).collect();
        self.total += 1;
        if self.by_name.len() < MAX_NAMES_KEPT || self.by_name.contains_key(&name) {
            *self.by_name.entry(name).or_default() += 1;
        }
    }

    /// Such as `12 commands (git 9, ls 2, make)`, the most frequent first.
    fn summary(&self, noun: &str) -> Option<String> {
        let mut names = Vec::from_iter(&self.by_name);
        names.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let shown = names.iter().take(MAX_NAMES_SHOWN).map(|(name, count)| match count {
            1 => plain(name),
            _ => format!("{} {count}", plain(name)),
        });
        let shown = Vec::from_iter(shown.chain((names.len() > MAX_NAMES_SHOWN).then(|| "and others".into())));
        let plural = if self.total == 1 { "" } else { "s" };
        (self.total > 0).then(|| format!("{} {noun}{plural} ({})", self.total, shown.join(", ")))
    }
}
