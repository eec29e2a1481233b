//! Counts a log's records as they stream by, in memory that does not grow with them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ledger::{Event, Record};
use policy::word;

use super::tally::{Counts, NearMiss, clipped, near_misses};
use super::{LoggedProposal, MAX_LISTED, NamedCounts, Report, TimelineEntry};
use crate::command_line;

/// Any further name is counted under `OTHERS`.
const MAX_NAMES: usize = 10_000;
const OTHERS: &str = "(others)";

#[derive(Default)]
pub struct ReportBuilder {
    report: Report,
    by_rule: Counter,
    by_tier: Counter,
    by_target: Counter,
    by_host: Counter,
    by_call: Counter,
    by_day: Counter,
    by_session: Counter,
    by_person: Counter,
    /// Whose log is being read.
    person: String,
    granted: BTreeSet<String>,
    used: BTreeSet<String>,
    proposals: BTreeMap<String, LoggedProposal>,
}

#[derive(Default)]
struct Counter(HashMap<String, Counts>);

impl ReportBuilder {
    pub fn add(&mut self, line: &[u8]) {
        let Ok(Record { time, event, session, .. }) = serde_json::from_slice(line) else {
            // A line with no line feed is still being written.
            self.report.unreadable += u64::from(line.ends_with(b"\n"));
            return;
        };
        if let Event::Start(start) = &event {
            self.person.clone_from(&start.actor);
        }
        let counts = Counts::of(&event);
        self.report.totals.add(counts);
        self.by_session.add(&session, counts);
        self.by_person.add(&self.person, counts);
        near_misses(&event).for_each(|miss| self.add_near_miss(&time, miss));
        match event {
            Event::Start(start) => {
                self.granted.extend(start.grants);
                self.add_to_timeline(&time, "start", clipped(&command_line(&ledger::mask_words(&start.command))));
            }
            Event::Grant(change) => {
                self.add_to_timeline(&time, "grant", clipped(&crate::record::grant(&change).join(", ")));
                match change.error {
                    None => self.granted.extend(change.grants),
                    Some(_) => self.granted.retain(|name| !change.grants.contains(name)),
                }
            }
            Event::Decision(decided) => {
                if let Some(id) = decided.proposal.clone().filter(|_| counts.asked > 0) {
                    self.proposals
                        .entry(id.clone())
                        .or_insert_with(|| LoggedProposal::of(id, &time, &decided))
                        .attempts += 1;
                }
                self.used.extend(decided.grants);
            }
            Event::Review(reviewed) => {
                let ledger::Reviewed { proposal, step } = *reviewed;
                self.proposals.entry(proposal).and_modify(|known| known.steps.push(step));
            }
            _ => {}
        }
    }

    fn add_near_miss(&mut self, time: &str, NearMiss { kind, rule, tier, target, host, call, count }: NearMiss) {
        let counts = Counts::of_misses(kind, count);
        self.by_rule.add(&rule, counts);
        self.by_day.add(time.get(..10).unwrap_or_default(), counts);
        if !host.is_empty() {
            self.by_host.add(&host, counts);
        }
        if !call.is_empty() {
            self.by_tier.add(&tier, counts);
            self.by_target.add(&target, counts);
            self.by_call.add(&call, counts);
            self.add_to_timeline(time, &word(kind), call);
        }
    }

    fn add_to_timeline(&mut self, time: &str, kind: &str, text: String) {
        match self.report.timeline.last_mut() {
            Some(last) if last.kind == kind && last.text == text => last.count += 1,
            _ => self.report.add_to_timeline(TimelineEntry { time: time.into(), kind: kind.into(), text, count: 1 }),
        }
    }

    /// With what the logs say of each proposal, by its id. A store may know more.
    pub fn into_report(self) -> (Report, BTreeMap<String, LoggedProposal>) {
        let mut repeated = self.by_call.ranked(Counts::misses);
        repeated.retain(|row| row.counts.misses() > 1 && row.name != OTHERS);
        let by_use = |counts: &Counts| (counts.tokens, counts.requests);
        let mut report = Report {
            by_rule: self.by_rule.ranked(Counts::misses),
            by_tier: self.by_tier.ranked(Counts::misses),
            by_target: self.by_target.ranked(Counts::misses),
            by_host: self.by_host.ranked(Counts::misses),
            repeated,
            by_session: self.by_session.ranked(by_use),
            by_person: self.by_person.ranked(by_use),
            unused_grants: self.granted.difference(&self.used).cloned().collect(),
            ..self.report
        };
        self.by_day.0.into_iter().for_each(|(day, counts)| report.add_day(&day, counts, 0));
        (report, self.proposals)
    }
}

impl Counter {
    fn add(&mut self, name: &str, counts: Counts) {
        match self.0.get_mut(name) {
            Some(known) => known.add(counts),
            None => self.0.entry(if self.0.len() < MAX_NAMES { name } else { OTHERS }.into()).or_default().add(counts),
        }
    }

    /// The greatest first, and one more than are listed.
    fn ranked<W: Ord>(self, weight: impl Fn(&Counts) -> W) -> Vec<NamedCounts> {
        let mut rows = Vec::from_iter(self.0.into_iter().map(|(name, counts)| NamedCounts { name, counts }));
        rows.sort_by(|one, other| (weight(&other.counts), &one.name).cmp(&(weight(&one.counts), &other.name)));
        rows.truncate(MAX_LISTED + 1);
        rows.iter_mut().for_each(|row| row.name = ledger::mask(&row.name));
        rows
    }
}
