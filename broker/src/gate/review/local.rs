//! The road for what the watch asks about: a command, a use of a file, or a finished edit.
//! All of it blocks, so none of it runs on the gate's thread.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ledger::ProposalState::{Approved, Done, Failed, Pending, Stale};
use ledger::{Decided, Form, Payload, Proposal, ProposalMetadata, Proposed, Step};
use policy::{Decision, LocalCall, RuleId, Verdict};

use super::executor::{Hitch, check_rules, standing_approval};
use super::{Claim, Hold, POLL, next_step, review_failed};
use crate::{Door, Notice};

/// The proposal holds the only copy of an edit that was set aside.
const EDITS_WAIT_AT_LEAST: Duration = Duration::from_hours(30 * 24);

const SHOWN_LENGTH: usize = 500;

const CHANGED: &str = "what is at stake has changed";

pub struct Inquiry {
    pub local: LocalCall,
    pub form: Form,
    pub effect: String,
    /// Equal for identical retries.
    pub call: Vec<u8>,
    /// For the reviewer.
    pub evidence: String,
    /// A digest. If it changes, an approval no longer counts.
    pub state_digest: Option<String>,
    pub body: Vec<u8>,
}

/// Each `Err` is the text of a refusal.
impl Door {
    /// With no wait. The log gets `summary` in place of the resource, and nothing at tier 0.
    pub fn allows_at_once(&self, local: &LocalCall, summary: &str) -> bool {
        let mut decision = self.gate.judge.decide_local(local);
        decision.action.resource = summary.into();
        let tier = decision.action.tier;
        decision.verdict == Verdict::Allow && (tier == 0 || (tier == 1 && self.record(decision, None).is_ok()))
    }

    /// With no record.
    pub fn verdict_on(&self, local: &LocalCall) -> Verdict {
        self.gate.judge.decide_local(local).verdict
    }

    /// For the program behind a wrapper, which runs on the wrapper's approval.
    pub fn pass_on(&self, local: &LocalCall, proposal: &str) -> Result<(), String> {
        let decision = self.decide(local);
        match decision.verdict {
            Verdict::Deny => Err(self.refuse(decision)),
            _ => self.record(Decision::approved(proposal, decision.action), Some(proposal)),
        }
    }

    /// For what nobody can be asked about. Returns the text of the refusal.
    pub fn turn_away(&self, local: &LocalCall) -> String {
        self.refuse(Decision { verdict: Verdict::Deny, ..self.gate.judge.decide_local(local) })
    }

    /// For what the walls refuse by themselves.
    pub fn note_refusal(&self, local: &LocalCall) {
        // If this fails, the user hears of it.
        let _ = self.record(Decision { verdict: Verdict::Deny, ..self.gate.judge.decide_local(local) }, None);
    }

    /// Decides, and if need be waits for review. `state_digest` looks again, since the wait may have been long.
    /// Returns the proposal whose approval it spent, with its stored payload, if it needed one.
    pub fn authorize(
        &self,
        inquiry: Inquiry,
        is_waiting: impl Fn() -> bool,
        state_digest: impl FnOnce() -> Option<String>,
    ) -> Result<Option<(String, Payload)>, String> {
        let Some((mut decision, proposal)) = self.propose(inquiry)? else { return Ok(None) };
        let (id, action) = (proposal.id.clone(), decision.action.clone());
        let deny = |problem: String| self.refuse(review_failed(&problem, &action));
        let mut proposal = self.hold(proposal, &is_waiting).map_err(deny)?;
        // If the caller has gone, its retry will want the approval.
        if proposal.state == Approved && is_waiting() {
            let is_same = |_: &Payload| match state_digest() == proposal.metadata.state_digest {
                true => Ok(()),
                false => Err(CHANGED.into()),
            };
            let mut stored = Payload::default();
            let let_through = |payload: &Payload| {
                stored.clone_from(payload);
                Ok("it was let through".into())
            };
            let Err(problem) = self.carry_out(&id, is_same, let_through) else { return Ok(Some((id, stored))) };
            proposal = self.gate.desk.get_here(&id).map_err(deny)?;
            if proposal.state == Approved {
                return Err(deny(format!("the approval of {id} cannot be used now: {problem}")));
            }
        }
        let Proposal { metadata, state, .. } = &proposal;
        let safe_way = decision
            .remedy
            .replace(next_step(&proposal))
            .filter(|_| metadata.state_digest.is_some() && metadata.form != Form::Tool);
        if state.has_ended() {
            self.notice(decision.clone());
        }
        Err([text_of(&decision)].into_iter().chain(safe_way).collect::<Vec<_>>().join("\n"))
    }

    /// `None` if it is allowed as it is.
    pub fn propose(&self, inquiry: Inquiry) -> Result<Option<(Decision, Proposal)>, String> {
        let decision = self.decide(&inquiry.local);
        match decision.verdict {
            Verdict::Allow => return self.record(decision, None).map(|()| None),
            Verdict::Deny => return Err(self.refuse(decision)),
            Verdict::Review => {}
        }
        let (desk, deny) = (&self.gate.desk, |problem: String| self.refuse(review_failed(&problem, &decision.action)));
        let proposed = self.store(inquiry, &decision).map_err(deny)?;
        let (Proposed::New(proposal) | Proposed::Known(proposal)) = &proposed;
        let remedy = Some(format!("It needs {}.", proposal.metadata.authority));
        self.record(Decision { remedy, ..decision.clone() }, Some(&proposal.id))?;
        if let Proposed::New(new) = &proposed
            && new.metadata.authority.reviewers.iter().any(policy::Reviewer::is_automatic)
        {
            desk.settings.office.ask_programs(new);
        }
        let proposal = desk.get_here(&proposal.id).map_err(deny)?;
        Ok(Some((decision, proposal)))
    }

    /// Spends an approval on `work`, unless `is_same` says what has changed.
    pub fn carry_out(
        &self,
        id: &str,
        is_same: impl FnOnce(&Payload) -> Result<(), String>,
        work: impl FnOnce(&Payload) -> Result<String, String>,
    ) -> Result<(), String> {
        let (desk, (proposal, payload, today)) = (&self.gate.desk, standing_approval(&self.gate, id)?);
        let local = payload.local.as_ref().ok_or("it is a network call")?;
        let own = self.decide(local);
        if own.is_for_now() {
            return Err(own.why);
        }
        let checked =
            [own, today.rules.decide_local(local)].iter().try_for_each(|now| check_rules(&proposal.metadata, now));
        checked.and_then(|()| is_same(&payload)).map_err(|what| Hitch::Changed(what).note(desk, id))?;

        let claim = Claim::take(desk, id, &self.gate.judge.actor.session)?;
        let outcome =
            self.record(Decision::approved(id, proposal.metadata.action), Some(id)).and_then(|()| work(&payload));
        let (Ok(note) | Err(note)) = &outcome;
        claim.settle_here(if outcome.is_ok() { Done } else { Failed }, note);
        outcome.map(drop)
    }

    /// The rules see the whole command line. Everyone else sees it masked, and not too long.
    pub(super) fn decide(&self, local: &LocalCall) -> Decision {
        let mut decision = self.gate.judge.decide_local(local);
        let words = local.command.iter().take(SHOWN_LENGTH).map(|word| ledger::maskable_start(word, 8000).to_owned());
        let shown = match local.command.is_empty() {
            true => ledger::masked_start(&local.action.resource, SHOWN_LENGTH),
            false => ledger::mask_words(&Vec::from_iter(words)).join(" "),
        };
        decision.action.resource = format!("{:.SHOWN_LENGTH$}", shown.replace('\n', "\\n"));
        if self.gate.judge.decision_point.is_none() || decision.verdict == Verdict::Deny {
            return decision;
        }
        let (judge, (sender, narrowed), action) =
            (Arc::clone(&self.gate.judge), mpsc::channel(), decision.action.clone());
        self.runtime.spawn(async move {
            if let Some(point) = &judge.decision_point {
                let _ = sender.send(point.narrow(decision, None, &judge.actor, &judge.upstream).await);
            }
        });
        narrowed.recv().unwrap_or_else(|cause| Decision::broken(RuleId::DecisionPointFailed, &cause, &action))
    }

    fn store(&self, inquiry: Inquiry, decision: &Decision) -> Result<Proposed, String> {
        let (desk, Inquiry { local, form, effect, call, evidence, state_digest, body }) = (&self.gate.desk, inquiry);
        let metadata =
            ProposalMetadata { form, effect, state_digest, ..desk.metadata(decision, ledger::digest(&call))? };
        let payload = Payload { local: Some(local), observed: Some(evidence), body, ..Payload::default() };
        let least = if form == Form::Edit { EDITS_WAIT_AT_LEAST } else { Duration::ZERO };
        let pending_for = desk.settings.review.pending_for().max(least);
        desk.run_here(|store| match store.propose(metadata.clone(), &payload, pending_for)? {
            Proposed::Known(old)
                if old.metadata.state_digest != metadata.state_digest && old.state.may_become(Stale) =>
            {
                store.advance(&old.id, old.state, Step::noting(Stale, CHANGED))?;
                store.propose(metadata, &payload, pending_for)
            }
            proposed => Ok(proposed),
        })
    }

    fn hold(&self, mut proposal: Proposal, is_waiting: &impl Fn() -> bool) -> Result<Proposal, String> {
        let (desk, since, held) = (&self.gate.desk, Instant::now(), Arc::new(()));
        let may_wait = proposal.state == Pending && desk.holds_calls();
        let Some(_place) = desk.held.try_acquire().ok().filter(|_| may_wait) else { return Ok(proposal) };
        desk.settings.office.announce(&proposal, Hold(Arc::downgrade(&held)));
        let mut has_news = desk.watch(&proposal)?;
        while proposal.state == Pending && since.elapsed() < desk.settings.wait && is_waiting() {
            std::thread::sleep(POLL);
            if has_news() {
                proposal = desk.get_here(&proposal.id)?;
            }
        }
        Ok(proposal)
    }

    fn refuse(&self, decision: Decision) -> String {
        self.notice(decision.clone());
        self.record(decision.clone(), None).err().unwrap_or_else(|| text_of(&decision))
    }

    fn notice(&self, decision: Decision) {
        self.gate.judge.notices.add(Notice::Refused { method: None, decision: decision.into(), addition: None });
    }

    pub(super) fn record(&self, decision: Decision, proposal: Option<&str>) -> Result<(), String> {
        let proposal = proposal.map(str::to_owned);
        let written =
            self.gate.judge.write(Decided { decision, method: None, credential: None, proposal, grants: Vec::new() });
        written.map(drop).map_err(|error| error.to_string())
    }
}

fn text_of(Decision { action, rule, why, remedy, .. }: &Decision) -> String {
    let resource = action.resource.replace('\n', "\\n");
    format!("refused `{resource:.200}` (rule {rule})\n{why}\n{}", remedy.as_deref().unwrap_or_default())
}
