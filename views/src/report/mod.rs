//! The near misses of some sessions: what was refused, audited or proposed, whether or not it ran. And what they used.

mod builder;
mod chart;
pub mod html;
mod links;
mod tables;
pub mod tally;
pub mod text;

use std::collections::BTreeSet;

use ledger::{Decided, Proposal, ProposalState, Ruling, Step};
use policy::Proof;
use serde::Serialize;

pub use self::builder::ReportBuilder;
pub use self::links::Links;
pub use self::tables::{amount, grouped};
use self::tally::{Counts, clipped};

/// Of each list. Its counts are exact all the same.
pub const MAX_LISTED: usize = 1000;

/// Nobody reads a proposal in less.
const QUICK_MS: u64 = 3000;

#[derive(Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub totals: Counts,
    /// Proposals, less those that a program decided. Several calls may share one.
    pub prompts: u64,
    pub prompts_per_hundred_actions: f64,
    /// Lines of the logs that are not records.
    pub unreadable: u64,
    #[serde(serialize_with = "only_misses")]
    pub by_rule: Vec<NamedCounts>,
    #[serde(serialize_with = "only_misses")]
    pub by_tier: Vec<NamedCounts>,
    #[serde(serialize_with = "only_misses")]
    pub by_target: Vec<NamedCounts>,
    #[serde(serialize_with = "only_misses")]
    pub by_host: Vec<NamedCounts>,
    #[serde(serialize_with = "only_misses")]
    pub repeated: Vec<NamedCounts>,
    pub by_day: Vec<Day>,
    pub by_session: Vec<NamedCounts>,
    pub by_person: Vec<NamedCounts>,
    pub by_project: Vec<NamedCounts>,
    pub proposals: Vec<ProposalRow>,
    pub quick_approvals: Vec<QuickApproval>,
    pub unused_grants: Vec<String>,
    pub timeline: Vec<TimelineEntry>,
    /// The lists that lack entries, by their names here.
    pub cut_short: BTreeSet<&'static str>,
}

#[derive(Serialize)]
pub struct NamedCounts {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

/// Use is not counted by these names, and a 0 would say that there was none.
fn only_misses<S: serde::Serializer>(rows: &[NamedCounts], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rows.iter().map(|NamedCounts { name, counts }| {
        serde_json::json!({"name": name, "refused": counts.refused, "asked": counts.asked, "audited": counts.audited})
    }))
}

#[derive(Default, Serialize)]
pub struct Day {
    day: String,
    refused: u64,
    asked: u64,
    audited: u64,
    prompts: u64,
}

#[derive(Serialize)]
pub struct ProposalRow {
    id: String,
    state: ProposalState,
    call: String,
    rules: Vec<String>,
    tier: u8,
    attempts: u64,
    reviewers: Vec<String>,
}

#[derive(Serialize)]
pub struct QuickApproval {
    proposal: String,
    reviewer: String,
    reading_ms: u64,
}

#[derive(Serialize)]
pub struct TimelineEntry {
    pub time: String,
    /// `start`, `refused`, `asked`, `audited`, or the state that a proposal entered.
    pub kind: String,
    pub text: String,
    /// How often in a row.
    pub count: u64,
}

/// As much of a proposal as a report needs, which a log has too.
pub struct LoggedProposal {
    id: String,
    made: String,
    call: String,
    rules: Vec<String>,
    tier: u8,
    attempts: u64,
    steps: Vec<Step>,
}

impl LoggedProposal {
    fn of(id: String, time: &str, Decided { decision, method, .. }: &Decided) -> Self {
        let call = clipped(&format!("{} {}", decision.named(method.as_deref()), decision.action.resource));
        Self {
            id,
            made: time.into(),
            call,
            rules: decision.rules(),
            tier: decision.action.tier,
            attempts: 0,
            steps: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.steps.last().is_none_or(|step| !step.state.has_ended())
    }

    fn rulings(&self) -> impl Iterator<Item = &Ruling> {
        self.steps.iter().filter_map(|step| step.ruling.as_ref())
    }
}

impl From<Proposal> for LoggedProposal {
    fn from(proposal: Proposal) -> Self {
        let (call, made) = (clipped(&proposal.title()), proposal.steps.first().map(|step| step.at.clone()));
        let Proposal { id, metadata, attempts, steps, .. } = proposal;
        Self {
            id,
            made: made.unwrap_or_default(),
            call,
            rules: metadata.rules,
            tier: metadata.action.tier,
            attempts,
            steps,
        }
    }
}

fn is_automatic(ruling: &Ruling) -> bool {
    matches!(ruling.proof, Proof::Automatic(_))
}

impl Report {
    /// Once it has all its proposals.
    pub fn finish(mut self) -> Self {
        self.prompts_per_hundred_actions =
            (self.prompts as f64 * 1000.0 / self.totals.actions.max(1) as f64).round() / 10.0;
        self.trim();
        self.by_day.sort_by(|one, other| one.day.cmp(&other.day));
        for rows in [&mut self.by_session, &mut self.by_person, &mut self.by_project] {
            rows.retain(|row| row.counts.requests > 0);
        }
        for (name, rows) in [
            ("by_rule", &mut self.by_rule),
            ("by_target", &mut self.by_target),
            ("by_host", &mut self.by_host),
            ("repeated", &mut self.repeated),
            ("by_session", &mut self.by_session),
            ("by_person", &mut self.by_person),
        ] {
            self.cut_short.extend((rows.len() > MAX_LISTED).then_some(name));
            rows.truncate(MAX_LISTED);
        }
        let texts = self.timeline.iter_mut().map(|entry| &mut entry.text);
        texts
            .chain(self.proposals.iter_mut().map(|proposed| &mut proposed.call))
            .for_each(|text| *text = ledger::mask(text));
        self
    }

    /// Keeps the latest of the lists that grow with time.
    fn trim(&mut self) {
        fn keep_latest<T>(list: &mut Vec<T>) -> bool {
            list.drain(..list.len().saturating_sub(MAX_LISTED)).count() > 0
        }
        self.timeline.sort_by(|one, other| one.time.cmp(&other.time));
        let cut = [
            ("timeline", keep_latest(&mut self.timeline)),
            ("proposals", keep_latest(&mut self.proposals)),
            ("quick_approvals", keep_latest(&mut self.quick_approvals)),
        ];
        self.cut_short.extend(cut.into_iter().filter(|(_, is_cut)| *is_cut).map(|(name, _)| name));
    }

    pub fn add_to_timeline(&mut self, entry: TimelineEntry) {
        if self.timeline.len().max(self.proposals.len()) >= 2 * MAX_LISTED {
            self.trim();
        }
        self.timeline.push(entry);
    }

    pub fn add_day(&mut self, day: &str, counts: Counts, prompts: u64) {
        let at = self.by_day.iter().rposition(|known| known.day == day).unwrap_or_else(|| {
            self.by_day.push(Day { day: day.into(), ..Day::default() });
            self.by_day.len() - 1
        });
        let Day { refused, asked, audited, prompts: own, .. } = &mut self.by_day[at];
        for (sum, more) in [(refused, counts.refused), (asked, counts.asked), (audited, counts.audited), (own, prompts)]
        {
            *sum = sum.saturating_add(more);
        }
        self.prompts += prompts;
    }

    pub fn add_proposal(&mut self, proposal: LoggedProposal) {
        let prompts = u64::from(!proposal.rulings().any(is_automatic));
        self.add_day(proposal.made.get(..10).unwrap_or_default(), Counts::default(), prompts);
        self.list_proposal(proposal);
    }

    /// For one that has been counted already.
    pub fn list_proposal(&mut self, proposal: LoggedProposal) {
        let id = &proposal.id;
        let quick = proposal
            .rulings()
            .filter(|ruling| ruling.approves && ruling.reading_ms < QUICK_MS && !is_automatic(ruling));
        self.quick_approvals.extend(quick.map(|ruling| QuickApproval {
            proposal: id.clone(),
            reviewer: ruling.reviewer.clone(),
            reading_ms: ruling.reading_ms,
        }));
        for step in proposal
            .steps
            .iter()
            .filter(|step| !matches!(step.state, ProposalState::Pending | ProposalState::Executing))
        {
            let text =
                clipped(&format!("{id} {}", Vec::from_iter(crate::sheet::describe_step(step).lines()).join(" ")));
            self.add_to_timeline(TimelineEntry { time: step.at.clone(), kind: step.state.to_string(), text, count: 1 });
        }
        let reviewers = proposal.rulings().map(|ruling| ruling.reviewer.clone()).collect();
        let LoggedProposal { id, call, rules, tier, attempts, steps, .. } = proposal;
        let state = steps.last().map_or(ProposalState::Pending, |step| step.state);
        self.proposals.push(ProposalRow { id, state, call, rules, tier, attempts, reviewers });
    }
}
