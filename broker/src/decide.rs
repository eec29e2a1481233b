//! Puts a request to the rules, and then to the decision point if there is one. Nothing is recorded here.

use std::sync::{Arc, Mutex};

use net::Current;
use policy::{Actor, Decision, LocalCall, RuleId, Verdict};
use profiles::Hosts;

use crate::async_thread;
use crate::decision_point::DecisionPoint;
use crate::policy_set::PolicySet;
use crate::reach::Reach;
use crate::request::Request;
use crate::upstream::Upstream;

/// In characters, of a command line or a path.
const SHOWN_LENGTH: usize = 500;

pub struct Decider {
    pub actor: Actor,
    pub reach: Arc<Current<Reach>>,
    pub rules: PolicySet,
    pub decision_point: Option<DecisionPoint>,
    pub upstream: Arc<Upstream>,
    /// Why the network is refused whatever the rules say, while a team's server has paused or stopped the session.
    pub cut_off: Mutex<Option<String>>,
}

impl Decider {
    pub fn hosts(&self) -> Arc<Hosts> {
        Arc::clone(&self.reach.get().hosts)
    }

    /// It never blocks.
    pub fn by_rules(&self, request: &Request) -> Decision {
        match request {
            Request::Network(call) if let Some(why) = net::lock(&self.cut_off).clone() => {
                Decision::denial(RuleId::Stopped, why, "Do nothing more.", &call.under(&self.hosts()).action())
            }
            Request::Network(call) => self.rules.decide(&call.under(&self.hosts())),
            Request::Command { call, .. } | Request::Local(call) => self.rules.decide_local(call),
        }
    }

    /// It blocks while a decision point is asked.
    pub fn decide(&self, request: &Request) -> Decision {
        let mut decision = self.by_rules(request);
        match request {
            Request::Command { summary, .. } if is_routine(&decision) => {
                decision.action.resource.clone_from(summary);
                return decision;
            }
            Request::Command { call, .. } | Request::Local(call) => decision.action.resource = shown(call),
            Request::Network(_) => {}
        }
        self.narrowed(request, decision)
    }

    /// For a network call, as if the profile's `ask` named this rule too.
    pub fn decide_asking(&self, request: &Request, asks: &RuleId) -> Decision {
        let hosts = self.hosts();
        let call = request.network().filter(|_| net::lock(&self.cut_off).is_none());
        let Some(call) = call.map(|call| call.under(&hosts)) else { return self.decide(request) };
        self.narrowed(request, self.rules.decide_asking(&call, asks))
    }

    fn narrowed(&self, request: &Request, decision: Decision) -> Decision {
        let Some(point) = self.decision_point.as_ref().filter(|_| decision.verdict != Verdict::Deny) else {
            return decision;
        };
        let hosts = self.hosts();
        let call = request.network().map(|call| call.under(&hosts));
        let action = decision.action.clone();
        async_thread::block_on(point.narrow(decision, call.as_ref(), &self.actor, &self.upstream))
            .unwrap_or_else(|cause| Decision::broken(RuleId::DecisionPointFailed, &cause, &action))
    }
}

/// Of a command. No decision point is asked about such a one, so it is answered at once.
pub fn is_routine(decision: &Decision) -> bool {
    decision.unaudited().0 == Verdict::Allow && decision.action.tier < 2
}

/// The rules see the whole command line. Everyone else sees it masked, and not too long.
fn shown(call: &LocalCall) -> String {
    let masked = match call.command.is_empty() {
        true => ledger::masked_start(&call.action.resource, SHOWN_LENGTH),
        false => ledger::masked_first_words(&call.command, SHOWN_LENGTH).join(" "),
    };
    format!("{:.SHOWN_LENGTH$}", masked.replace('\n', "\\n"))
}
