//! The near misses of some sessions: what was refused or proposed, whether or not it ran.

mod builder;
pub mod html;
mod tables;
pub mod text;

use ledger::ProposalState;
use policy::Proof;
use serde::Serialize;

pub use self::builder::ReportBuilder;
use self::builder::push_latest;

/// Nobody reads a proposal in less.
const QUICK_MS: u64 = 3000;

#[derive(Default, Serialize)]
pub struct Report {
    sessions: usize,
    /// Each call that a session made.
    actions: u64,
    refused: u64,
    /// Calls that needed review. Several may share a proposal.
    asked: u64,
    /// Proposals, less those that a program decided.
    prompts: u64,
    prompts_per_hundred_actions: f64,
    /// Lines of the logs that are not records.
    unreadable: u64,
    by_rule: Vec<VerdictCount>,
    by_tier: Vec<VerdictCount>,
    by_target: Vec<VerdictCount>,
    repeated: Vec<VerdictCount>,
    proposals: Vec<ProposalRow>,
    quick_approvals: Vec<QuickApproval>,
    unused_grants: Vec<String>,
    timeline: Vec<TimelineEntry>,
}

#[derive(Default, Serialize)]
struct VerdictCount {
    name: String,
    refused: u64,
    asked: u64,
}

#[derive(Serialize)]
struct ProposalRow {
    id: String,
    state: ProposalState,
    call: String,
    rules: Vec<String>,
    tier: u8,
    attempts: u64,
    reviewers: Vec<String>,
}

#[derive(Serialize)]
struct QuickApproval {
    proposal: String,
    reviewer: String,
    reading_ms: u64,
}

#[derive(Serialize)]
struct TimelineEntry {
    time: String,
    /// `start`, `refused`, `asked`, or the state that a proposal entered.
    kind: String,
    text: String,
    /// How often in a row.
    count: u64,
}

impl Report {
    /// Once it has all its proposals.
    pub fn finish(self) -> Self {
        let mut report = self;
        report.prompts_per_hundred_actions =
            (report.prompts as f64 * 1000.0 / report.actions.max(1) as f64).round() / 10.0;
        report.timeline.sort_by(|one, other| one.time.cmp(&other.time));
        builder::keep_latest(&mut report.timeline);
        builder::keep_latest(&mut report.proposals);
        builder::keep_latest(&mut report.quick_approvals);
        let texts = report.timeline.iter_mut().map(|entry| &mut entry.text);
        texts
            .chain(report.proposals.iter_mut().map(|proposed| &mut proposed.call))
            .for_each(|text| *text = ledger::mask(text));
        report
    }

    pub fn add_proposal(&mut self, proposal: &ledger::Proposal) {
        let ledger::Proposal { id, metadata, .. } = proposal;
        let is_automatic = |ruling: &ledger::Ruling| matches!(ruling.proof, Proof::Automatic(_));
        self.prompts += u64::from(!proposal.rulings().any(is_automatic));
        for ruling in
            proposal.rulings().filter(|ruling| ruling.approves && ruling.reading_ms < QUICK_MS && !is_automatic(ruling))
        {
            let quick = QuickApproval {
                proposal: id.clone(),
                reviewer: ruling.reviewer.clone(),
                reading_ms: ruling.reading_ms,
            };
            push_latest(&mut self.quick_approvals, quick);
        }
        for step in proposal
            .steps
            .iter()
            .filter(|step| !matches!(step.state, ProposalState::Pending | ProposalState::Executing))
        {
            let text = builder::clipped(&format!("{id} {}", crate::sheet::describe_step(step)));
            self.timeline.push(TimelineEntry { time: step.at.clone(), kind: step.state.to_string(), text, count: 1 });
        }
        if self.timeline.len() > 2 * builder::MAX_LISTED {
            self.timeline.sort_by(|one, other| one.time.cmp(&other.time));
            builder::keep_latest(&mut self.timeline);
        }
        let proposed = ProposalRow {
            id: id.clone(),
            state: proposal.state,
            call: builder::clipped(&proposal.title()),
            rules: metadata.rules.clone(),
            tier: metadata.action.tier,
            attempts: proposal.attempts,
            reviewers: proposal.rulings().map(|ruling| ruling.reviewer.clone()).collect(),
        };
        push_latest(&mut self.proposals, proposed);
    }
}
