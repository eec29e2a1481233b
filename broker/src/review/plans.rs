//! The approved plans whose apply is running. A call that one of them accounts for is not asked about again.

use policy::terraform::Coverage;
use policy::{Action, Authority, Decision, RuleId, Verdict};
use profiles::{ResourceKind, Verb};

use super::{ReviewService, StoreBackend};
use crate::request::Request;

/// What these ask about is what a plan shows. A rule of the user's own always asks.
const SHOWN_BY_A_PLAN: [RuleId; 4] = [RuleId::Deploy, RuleId::ChangeControls, RuleId::UnknownWrite, RuleId::DeleteData];

pub struct ApprovedPlan {
    pub proposal: String,
    /// As it was approved.
    pub action: Action,
    pub coverage: Coverage,
    pub is_running: Box<dyn Fn() -> bool + Send>,
}

impl ReviewService {
    /// The proposal whose plan covers a request that the rules do not allow.
    pub fn covering_plan(&self, request: &Request, decision: &Decision) -> Option<String> {
        let [operation] = &request.network()?.operations[..] else { return None };
        let has_plans = {
            let mut plans = net::lock(&self.plans);
            plans.retain(|plan| (plan.is_running)());
            !plans.is_empty()
        };
        if !has_plans || !SHOWN_BY_A_PLAN.contains(&decision.rule) {
            return None;
        }
        // The clouds' tables take every deletion for one of data. A plan says which resources hold none.
        let is_denied = decision.verdict == Verdict::Deny;
        let lifted = is_denied.then(|| self.decider.decide_asking(request, &RuleId::DeleteData));
        let asked = lifted.as_ref().unwrap_or(decision);
        let is_only_shown = asked.rule_ids().all(|rule| SHOWN_BY_A_PLAN.contains(rule));
        if asked.verdict != Verdict::Review || !is_only_shown || !asked.others.is_empty() || asked.operation.is_none() {
            return None;
        }
        let covers = |plan: &mut ApprovedPlan| {
            let is_covered =
                self.is_decided_alike(&asked.action, &plan.action) && plan.coverage.covers(operation, is_denied);
            is_covered.then(|| plan.proposal.clone())
        };
        net::lock(&self.plans).iter_mut().find_map(covers)
    }

    /// Whether those who approved the apply could have approved this too.
    fn is_decided_alike(&self, action: &Action, approved: &Action) -> bool {
        let authority = |action| Authority::over(action, &self.settings.review, &self.decider.actor.user);
        let has_same_reviewers = match self.store.backend {
            StoreBackend::Local(_) => authority(action) == authority(approved),
            // Only the server knows who may approve these.
            StoreBackend::Team(_) => action.kind != ResourceKind::IamPolicy && action.verb != Verb::Delete,
        };
        has_same_reviewers && approved.environment.stricter(action.environment) == approved.environment
    }
}
