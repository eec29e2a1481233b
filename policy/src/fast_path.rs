//! Decides the most common calls without Cedar, which would cost each session the time to parse its rules.
//!
//! The answer is the one that the built-in rules give, so it holds only while no other rules are in force.
//! `None` means that the rules must be asked. `tests/decisions/fast_path.rs` compares the two for every kind of call.

use profiles::{Access, Environment, ResourceKind, Verb};

use crate::{Action, Call, Decision, LocalCall, RuleId, Verdict};

/// For a call to a granted host that does one ordinary thing.
pub fn decide(call: &Call<'_>) -> Option<Decision> {
    let (_, host) = call.grant.filter(|_| call.finding.is_none() && call.is_routed())?;
    let [(action, operation)] = <[_; 1]>::try_from(call.parts()).ok()?;
    let is_ordinary = match (operation, action.kind) {
        (None, _) => is_routine(&action, ResourceKind::Host),
        (Some(operation), ResourceKind::Data | ResourceKind::Database | ResourceKind::Workload) => {
            operation.finding.is_none() && action.verb != Verb::Delete && is_routine(&action, action.kind)
        }
        (Some(_), _) => false,
    };
    let is_allowed = is_ordinary
        && (action.verb == Verb::Read || host.access == Access::Write)
        && (call.tls || host.credential.is_none());
    is_allowed.then(|| Decision {
        operation: operation.map(|operation| operation.name.clone()),
        ..Decision::new(Verdict::Allow, RuleId::GrantedHost, "The profile grants this host.", action)
    })
}

/// For a command in which the watch found nothing.
pub fn decide_local(local: &LocalCall) -> Option<Decision> {
    let is_allowed =
        local.finding.is_none() && local.operation.is_none() && is_routine(&local.action, ResourceKind::Command);
    is_allowed.then(|| Decision::new(Verdict::Allow, RuleId::InSession, "The walls confine it.", local.action.clone()))
}

/// Whether no built-in rule objects to the action itself. The caller names a kind that none speaks of.
fn is_routine(action: &Action, kind: ResourceKind) -> bool {
    action.kind == kind
        && action.verb != Verb::Deploy
        && (action.reversible || action.environment != Environment::Production)
}
