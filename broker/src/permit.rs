//! A session's one road to the network: decide, record, and only then hand out a [`Permit`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ledger::{Decided, Event, Log, Outcome};
use policy::{Actor, Addition, Call, Decision, LocalCall, RuleId, Verdict, fast_path};
use profiles::{HostName, ResourceKind};

use crate::flood::{Flood, Treatment};
use crate::gate::Claim;
use crate::notices::{Notice, Notices};
use crate::upstream::Upstream;
use crate::{DecisionPoint, PolicySet};

/// In characters. More is kept until the end, so that a secret across the cut is still known for one.
const EXCERPT: usize = 500;

pub struct Judge {
    pub actor: Actor,
    pub rules: PolicySet,
    pub decision_point: Option<DecisionPoint>,
    pub upstream: Arc<Upstream>,
    pub log: Arc<Log>,
    pub notices: Notices,
    pub flood: Flood,
}

pub enum Ruled {
    Permitted(Permit),
    /// Nothing is recorded yet.
    NeedsReview(Decision),
}

pub enum Refusal {
    /// With its proposal's id, if it has one.
    Decided(Box<Decision>, Option<String>),
    /// The log could not be written, so nothing may happen.
    Unrecorded(ledger::Error),
}

impl Judge {
    pub async fn authorize(self: &Arc<Self>, call: &Call<'_>) -> Result<Ruled, Refusal> {
        let decision = self.decide(call).await;
        match decision.verdict {
            Verdict::Allow => self.permit(call, decision, None).map(Ruled::Permitted),
            Verdict::Review => Ok(Ruled::NeedsReview(decision)),
            Verdict::Deny => Err(self.refuse(call, decision)),
        }
    }

    /// The only other way to a permit. A claim exists once for each approval.
    pub fn authorize_approved(self: &Arc<Self>, call: &Call<'_>, claim: &Claim) -> Result<Permit, Refusal> {
        let Decision { operation, others, .. } = self.by_the_rules(call);
        let decision = Decision { operation, others, ..Decision::approved(claim.id(), claim.action()) };
        let keeps_excerpt = decision.action.kind != ResourceKind::Secret;
        let mut permit = self.permit(call, decision, Some(claim.id()))?;
        permit.excerpt = keeps_excerpt.then(Vec::new);
        Ok(permit)
    }

    /// Records nothing.
    pub async fn decide(&self, call: &Call<'_>) -> Decision {
        let local = self.by_the_rules(call);
        match &self.decision_point {
            Some(point) if local.verdict != Verdict::Deny => {
                Box::pin(point.narrow(local, Some(call), &self.actor, &self.upstream)).await
            }
            _ => local,
        }
    }

    pub fn needs_body(&self, call: &Call<'_>) -> bool {
        call.has_route_on_body()
            || (!self.rules.is_built_in() && self.rules.rules().is_ok_and(|rules| rules.needs_body(call)))
    }

    /// For a call that is faulty, or that never came whole. No reviewer is asked about those.
    pub fn turn_away(&self, call: &Call<'_>) -> Refusal {
        self.refuse(call, Decision { verdict: Verdict::Deny, ..self.by_the_rules(call) })
    }

    pub fn refuse(&self, call: &Call<'_>, decision: Decision) -> Refusal {
        if let Err(unrecorded) = self.record(call, decision.clone(), None) {
            return unrecorded;
        }
        let (method, addition) = (method_of(call), Addition::that_lifts(&decision, call));
        self.notices.add(Notice::Refused { method, decision: Box::new(decision.clone()), addition });
        Refusal::Decided(Box::new(decision), None)
    }

    /// Returns the record's `seq`, if it is an allowed call's.
    pub fn record(&self, call: &Call<'_>, mut decision: Decision, proposal: Option<&str>) -> Result<u64, Refusal> {
        let allowed = decision.verdict == Verdict::Allow;
        if allowed && call.http.as_ref().is_some_and(|http| http.reads_state) {
            (decision.rule, decision.why) = (RuleId::ReadState, "Stockade reads a target's state for review.".into());
        }
        self.write(Decided {
            method: method_of(call),
            credential: call.credential().filter(|_| allowed).map(str::to_owned),
            proposal: proposal.map(str::to_owned),
            grants: if decision.verdict == Verdict::Deny { Vec::new() } else { call.grants_used(&decision.action) },
            decision,
        })
        .map_err(Refusal::Unrecorded)
    }

    pub fn write(&self, record: Decided) -> Result<u64, ledger::Error> {
        if record.decision.verdict != Verdict::Allow
            && let Treatment::Omit(count) = self.flood.treat(&record)
        {
            count.into_iter().for_each(|count| self.note(Event::Omitted(count)));
            return Ok(0);
        }
        let Decision { verdict, action, others, .. } = &record.decision;
        let tier = others.iter().map(|other| other.action.tier).fold(action.tier, u8::max);
        let must_sync = record.proposal.is_some() || (*verdict == Verdict::Allow && tier >= 2);
        let written = self.log.append(Event::Decision(record)).and_then(|seq| match must_sync {
            true => self.log.sync().map(|()| seq),
            false => Ok(seq),
        });
        written.inspect_err(|error| self.failed(error))
    }

    fn permit(
        self: &Arc<Self>,
        call: &Call<'_>,
        decision: Decision,
        proposal: Option<&str>,
    ) -> Result<Permit, Refusal> {
        Ok(Permit {
            decision: self.record(call, decision, proposal)?,
            host: call.host.clone(),
            port: call.port,
            credential: call.credential().map(str::to_owned),
            judge: Arc::clone(self),
            granted: Instant::now(),
            sent: Counter::default(),
            received: Counter::default(),
            status: None,
            excerpt: None,
            error: None,
        })
    }

    fn by_the_rules(&self, call: &Call<'_>) -> Decision {
        let ordinary = self.rules.is_built_in().then(|| fast_path::decide(call)).flatten();
        ordinary.unwrap_or_else(|| self.rules.decide(|| call.action(), |rules| rules.decide(call)))
    }

    pub fn decide_local(&self, local: &LocalCall) -> Decision {
        if self.rules.is_built_in()
            && let Some(decision) = fast_path::decide_local(local)
        {
            return decision;
        }
        self.rules.decide(|| local.action.clone(), |rules| rules.decide_local(local))
    }

    /// For a record that no effect waits for.
    pub fn note(&self, event: Event) {
        self.log.append(event).err().iter().for_each(|error| self.failed(error));
    }

    pub fn failed(&self, problem: &dyn std::fmt::Display) {
        self.notices.add(Notice::Failed(problem.to_string()));
    }
}

fn method_of(call: &Call<'_>) -> Option<String> {
    call.http.as_ref().map(|http| http.method.clone())
}

/// Leave for one request or one tunnel. Dropping it records the outcome.
pub struct Permit {
    host: HostName,
    port: u16,
    credential: Option<String>,
    judge: Arc<Judge>,
    decision: u64,
    granted: Instant,
    pub sent: Counter,
    pub received: Counter,
    pub status: Option<u16>,
    /// The start of the reply, if the outcome is to hold that.
    excerpt: Option<Vec<u8>>,
    error: Option<String>,
}

impl Permit {
    pub fn destination(&self) -> (&HostName, u16) {
        (&self.host, self.port)
    }

    pub fn credential(&self) -> Option<&str> {
        self.credential.as_deref()
    }

    pub fn saw(&mut self, reply: &[u8]) {
        if let Some(kept) = &mut self.excerpt {
            kept.extend(reply.iter().take(16 * EXCERPT - kept.len()));
        }
    }

    /// For the outcome alone.
    pub fn interrupted(&mut self, problem: String) {
        self.error = Some(problem);
    }

    /// For the outcome, and for the user.
    pub fn failed(&mut self, problem: &str) {
        self.judge.failed(&problem);
        self.error = Some(problem.to_owned());
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let outcome = Outcome {
            decision: self.decision,
            status: self.status,
            bytes_sent: self.sent.total(),
            bytes_received: self.received.total(),
            duration_ms: self.granted.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            excerpt: self
                .excerpt
                .take()
                .map(|kept| format!("{:.EXCERPT$}", ledger::mask(&String::from_utf8_lossy(&kept)))),
            error: self.error.take(),
        };
        self.judge.note(Event::Outcome(outcome));
    }
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn total(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
