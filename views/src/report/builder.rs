//! Counts a log's records as they stream by, in memory that does not grow with them.

use std::collections::{BTreeSet, HashMap};

use ledger::{Decided, Event, Omitted, Record};
use policy::{Verdict, word};

use super::{Report, TimelineEntry, VerdictCount};
use crate::command_line;

pub const MAX_LISTED: usize = 1000;

/// Any further name is counted under `OTHERS`.
const MAX_NAMES: usize = 10_000;
const OTHERS: &str = "(others)";

#[derive(Default)]
pub struct ReportBuilder {
    report: Report,
    by_rule: VerdictCounter,
    by_tier: VerdictCounter,
    by_target: VerdictCounter,
    by_call: VerdictCounter,
    granted: BTreeSet<String>,
    used: BTreeSet<String>,
}

#[derive(Default)]
struct VerdictCounter(HashMap<String, VerdictCount>);

impl ReportBuilder {
    pub fn add(&mut self, line: &[u8]) {
        let Ok(Record { time, event, .. }) = serde_json::from_slice(line) else {
            // A line with no line feed is still being written.
            self.report.unreadable += u64::from(line.ends_with(b"\n"));
            return;
        };
        match event {
            Event::Start(start) => {
                self.granted.extend(start.grants);
                self.add_to_timeline(time, "start", clipped(&command_line(&ledger::mask_words(&start.command))));
            }
            Event::Grant(change) => {
                self.add_to_timeline(time, "grant", clipped(&crate::record::grant(&change).join(", ")));
                match change.error {
                    None => self.granted.extend(change.grants),
                    Some(_) => self.granted.retain(|name| !change.grants.contains(name)),
                }
            }
            Event::Decision(decided) => self.add_decision(time, decided),
            Event::Omitted(Omitted { rule, count }) => {
                for total in [&mut self.report.actions, &mut self.report.refused, &mut self.by_rule.of(rule).refused] {
                    *total = total.saturating_add(count);
                }
            }
            _ => {}
        }
    }

    fn add_decision(&mut self, time: String, decided: Decided) {
        let is_action = decided.is_the_sessions_own();
        let Decided { decision, method, grants, proposal, .. } = decided;
        self.used.extend(grants);
        self.report.actions += u64::from(is_action);
        let (kind, total) = match decision.verdict {
            Verdict::Allow => return,
            Verdict::Review => ("asked", &mut self.report.asked),
            Verdict::Deny => ("refused", &mut self.report.refused),
        };
        *total += 1;
        let action = &decision.action;
        let target = clipped(&action.resource);
        let call = format!("{} {target} ({})", method.unwrap_or_else(|| word(action.verb)), decision.rule);
        let call = proposal.map(|id| format!("{id} ")).unwrap_or_default() + &call;
        self.by_tier.add(format!("tier {}", action.tier), decision.verdict);
        self.by_target.add(target, decision.verdict);
        self.by_call.add(call.clone(), decision.verdict);
        self.by_rule.add(decision.rule.into(), decision.verdict);
        self.add_to_timeline(time, kind, call);
    }

    fn add_to_timeline(&mut self, time: String, kind: &str, text: String) {
        match self.report.timeline.last_mut() {
            Some(last) if last.kind == kind && last.text == text => last.count += 1,
            _ => push_latest(&mut self.report.timeline, TimelineEntry { time, kind: kind.into(), text, count: 1 }),
        }
    }

    /// Allowed calls whose records are left out, since they draw on no further grant.
    pub fn add_allowed(&mut self, count: u64) {
        self.report.actions += count;
    }

    pub fn into_report(self, sessions: usize) -> Report {
        let mut repeated = self.by_call.ranked();
        repeated.retain(|count| count.refused + count.asked > 1 && count.name != OTHERS);
        Report {
            by_rule: self.by_rule.ranked(),
            by_tier: self.by_tier.ranked(),
            by_target: self.by_target.ranked(),
            repeated,
            sessions,
            unused_grants: self.granted.difference(&self.used).cloned().collect(),
            ..self.report
        }
    }
}

impl VerdictCounter {
    fn of(&mut self, name: String) -> &mut VerdictCount {
        let name = if self.0.len() < MAX_NAMES || self.0.contains_key(&name) { name } else { OTHERS.into() };
        self.0.entry(name).or_default()
    }

    fn add(&mut self, name: String, verdict: Verdict) {
        let count = self.of(name);
        *(if verdict == Verdict::Deny { &mut count.refused } else { &mut count.asked }) += 1;
    }

    /// The most frequent, most frequent first.
    fn ranked(self) -> Vec<VerdictCount> {
        let mut counts: Vec<_> =
            self.0.into_iter().map(|(name, count)| VerdictCount { name: ledger::mask(&name), ..count }).collect();
        counts.sort_by(|one, other| {
            (other.refused + other.asked, &one.name).cmp(&(one.refused + one.asked, &other.name))
        });
        counts.truncate(MAX_LISTED);
        counts
    }
}

/// Masking is slow, so it waits until the report is complete.
pub fn clipped(text: &str) -> String {
    ledger::maskable_start(text, 200).to_owned()
}

/// It may hold up to twice the limit, until `keep_latest`.
pub fn push_latest<T>(list: &mut Vec<T>, item: T) {
    if list.len() >= 2 * MAX_LISTED {
        keep_latest(list);
    }
    list.push(item);
}

pub fn keep_latest<T>(list: &mut Vec<T>) {
    list.drain(..list.len().saturating_sub(MAX_LISTED));
}
