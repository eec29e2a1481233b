//! The one road to the network: decide, record, and only then hand out a [`Permit`].

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ledger::{Decided, Event, Log, Outcome};
use policy::{Actor, Addition, Call, Decision, Rules, Verdict};
use profiles::HostName;

use crate::notices::{Notice, Notices};

pub struct Judge {
    pub actor: Actor,
    /// With no rules of the user's to validate at the start, parsing waits for the first call.
    pub rules: OnceLock<Result<Rules, profiles::Error>>,
    pub log: Arc<Log>,
    pub notices: Notices,
}

pub enum Refusal {
    Decided(Box<Decision>),
    /// The log could not be written, so nothing may happen.
    Unrecorded(ledger::Error),
}

impl Judge {
    pub fn authorize(self: &Arc<Self>, call: &Call<'_>) -> Result<Permit, Refusal> {
        let decision = match self.rules.get_or_init(|| Rules::load(&[], &self.actor)) {
            Ok(rules) => rules.decide(call),
            Err(cause) => Decision::broken("rule-failed", cause, &call.action()),
        };
        let allowed = decision.verdict == Verdict::Allow;
        let method = call.http.as_ref().map(|http| http.method.clone());
        let credential = call.credential().filter(|_| allowed).map(str::to_owned);

        let must_sync = decision.verdict == Verdict::Review || (allowed && decision.action.tier >= 2);
        let record = Decided { decision: decision.clone(), method: method.clone(), credential: credential.clone() };
        let written = self.log.append(Event::Decision(record)).and_then(|seq| match must_sync {
            true => self.log.sync().map(|()| seq),
            false => Ok(seq),
        });
        let seq = written.inspect_err(|error| self.failed(error)).map_err(Refusal::Unrecorded)?;

        if !allowed {
            let addition = Addition::that_lifts(&decision, call);
            self.notices.add(Notice::Refused { method, decision: Box::new(decision.clone()), addition });
            return Err(Refusal::Decided(Box::new(decision)));
        }
        Ok(Permit {
            host: call.host.clone(),
            port: call.port,
            credential,
            judge: Arc::clone(self),
            decision: seq,
            granted: Instant::now(),
            sent: Counter::default(),
            received: Counter::default(),
            status: None,
            error: None,
        })
    }

    pub fn failed(&self, problem: &dyn std::fmt::Display) {
        self.notices.add(Notice::Failed(problem.to_string()));
    }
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
    error: Option<String>,
}

impl Permit {
    pub fn destination(&self) -> (&HostName, u16) {
        (&self.host, self.port)
    }

    pub fn credential(&self) -> Option<&str> {
        self.credential.as_deref()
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
            error: self.error.take(),
        };
        if let Err(error) = self.judge.log.append(Event::Outcome(outcome)) {
            self.judge.failed(&error);
        }
    }
}

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    fn total(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
