//! Sets a proposal beside the logs that speak of it: to tell its story, and to check that they agree.

use anyhow::Result;
use ledger::{Event, Ledger, Proposal, Proposals, Record, Reviewed, SessionLog, StoreError, Verification};
use serde_json::json;

/// The proposal itself counts them all.
const MAX_CALLS_TOLD: usize = 10;

/// From its call to its result.
pub fn story(ledger: &Ledger, proposal: &Proposal) -> Vec<Record> {
    let mut story = Vec::new();
    for session in proposal.sessions().into_iter().filter(|id| profiles::ServerSettings::is_name(id)) {
        story.extend(mentions(&ledger.session(session), &proposal.id));
    }
    // A step that was taken while no session ran is in no log.
    story.extend(proposal.steps.iter().map(|step| {
        let event = Event::Review(Reviewed { proposal: proposal.id.clone(), step: step.masked() }.into());
        Record { seq: 0, time: step.at.clone(), session: String::new(), event, prev: String::new() }
    }));
    story.sort_by(|one, other| one.time.cmp(&other.time));
    // The call is logged just after its proposal is stored.
    if let Some(call) = story.iter().position(|record| matches!(record.event, Event::Decision(_))) {
        story[..=call].rotate_right(1);
    }

    story
}

fn mentions(session: &SessionLog, id: &str) -> Vec<Record> {
    let (mut found, mut calls, mut permitted) = (Vec::new(), 0, None);
    for record in session.records().into_iter().flatten() {
        match &record.event {
            Event::Decision(decided) if decided.proposal.as_deref() == Some(id) => {
                calls += 1;
                if decided.decision.verdict == policy::Verdict::Allow {
                    permitted = Some(record.seq);
                } else if calls > MAX_CALLS_TOLD {
                    continue;
                }
            }
            Event::Outcome(outcome) if Some(outcome.decision) == permitted => {}
            _ => continue,
        }
        found.push(record);
    }
    found
}

pub struct Audit {
    /// How many of its steps are in a log.
    pub logged: usize,
    /// The first that was found.
    pub problem: Option<String>,
}

/// Checks it against its digest and its sessions' logs.
pub fn audit(ledger: &Ledger, store: &mut Proposals, proposal: &Proposal) -> Result<Audit> {
    let mut problem = match store.payload(proposal) {
        Err(altered @ StoreError::Altered) => Some(altered.to_string()),
        payload => payload.map(|_| None)?,
    };
    let mut logged = 0;
    // A team's proposal may name sessions of other machines.
    let is_here = |id: &&String| {
        proposal.team.is_none() || (profiles::ServerSettings::is_name(id) && ledger.session(id).path.exists())
    };
    for session in proposal.sessions().into_iter().filter(is_here).map(|id| ledger.session(id)) {
        if matches!(ledger.verify(&session)?, Verification::Broken { .. }) {
            problem.get_or_insert(format!("the log of {} is broken", session.id));
        }
        let steps = session.records()?.filter_map(|record| match record.event {
            Event::Review(reviewed) if reviewed.proposal == proposal.id => Some(reviewed.step),
            _ => None,
        });
        for (index, step) in steps.enumerate() {
            logged = logged.max(index + 1);
            if json!(proposal.steps.get(index).map(ledger::Step::masked)) != json!(step) {
                problem.get_or_insert(format!("its step {} is not the one in the log of {}", index + 1, session.id));
            }
        }
    }
    Ok(Audit { logged, problem })
}
