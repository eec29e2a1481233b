//! `stockade log PROPOSAL`: one proposal from call to result, from the store and from the logs that speak of it.

use anyhow::Result;
use ledger::{Event, Record, Reviewed, SessionLog};
use serde_json::json;

use session::context::Context;
use session::output::{print, print_json};
use views::sheet::headline;

/// The proposal itself counts them all.
const MAX_CALLS_TOLD: usize = 10;

pub fn tell(context: Context, id: &str, json: bool) -> Result<()> {
    let ledger = context.state.ledger();
    let (mut store, proposal) = super::review::Stores::new(context, &Default::default())?.find(id)?;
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

    if !json {
        print(headline(&proposal))?;
    }
    for record in story {
        match (&record.event, json) {
            (Event::Review(_), true) => print_json(json!(record.event))?,
            (_, true) => print_json(json!(record))?,
            _ => super::log::show(&record.time.get(..19).unwrap_or_default().replace('T', " "), &record)?,
        }
    }
    for correction in store.corrections(&proposal)?.iter().filter(|_| !json) {
        print(format!("The agent says that this corrects it: {}", headline(correction)))?;
    }
    Ok(())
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
