//! What one record adds to a report. A machine's report and a server's totals both count by this.

use ledger::{Decided, Event, Omitted, Outcome};
use policy::{Verdict, word};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Counts {
    pub sessions: u64,
    pub actions: u64,
    pub refused: u64,
    pub asked: u64,
    pub audited: u64,
    /// Requests and connections that were made.
    pub requests: u64,
    pub upload_bytes: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissKind {
    Refused,
    Asked,
    /// A rule in audit mode would have refused it, or asked.
    Audited,
}

pub struct NearMiss {
    pub kind: MissKind,
    pub rule: String,
    /// Empty for refusals that were only counted, as are `target` and `call`.
    pub tier: String,
    /// Not yet masked, which is slow.
    pub target: String,
    /// Empty too for what is no network call.
    pub host: String,
    pub call: String,
    pub count: u64,
}

impl Counts {
    pub fn of(event: &Event) -> Self {
        let mut counts = match event {
            Event::Start(_) => Self { sessions: 1, ..Self::default() },
            Event::Decision(decided) => Self { actions: decided.is_the_sessions_own().into(), ..Self::default() },
            Event::Omitted(Omitted { count, .. }) => Self { actions: *count, ..Self::default() },
            Event::Outcome(Outcome { bytes_sent, tokens, .. }) => {
                Self { requests: 1, upload_bytes: *bytes_sent, tokens: tokens.unwrap_or(0), ..Self::default() }
            }
            _ => Self::default(),
        };
        kinds(event).into_iter().flatten().for_each(|(kind, _, count)| counts.add(Self::of_misses(kind, count)));
        counts
    }

    pub fn of_misses(kind: MissKind, count: u64) -> Self {
        match kind {
            MissKind::Refused => Self { refused: count, ..Self::default() },
            MissKind::Asked => Self { asked: count, ..Self::default() },
            MissKind::Audited => Self { audited: count, ..Self::default() },
        }
    }

    pub fn add(&mut self, other: Self) {
        let mut sums = self.values();
        sums.iter_mut().zip(other.values()).for_each(|(sum, more)| *sum = sum.saturating_add(more));
        *self = sums.into();
    }

    pub fn misses(&self) -> u64 {
        self.refused.saturating_add(self.asked).saturating_add(self.audited)
    }

    /// In the order of the fields.
    pub fn values(&self) -> [u64; 8] {
        [
            self.sessions,
            self.actions,
            self.refused,
            self.asked,
            self.audited,
            self.requests,
            self.upload_bytes,
            self.tokens,
        ]
    }
}

impl From<[u64; 8]> for Counts {
    fn from([sessions, actions, refused, asked, audited, requests, upload_bytes, tokens]: [u64; 8]) -> Self {
        Self { sessions, actions, refused, asked, audited, requests, upload_bytes, tokens }
    }
}

/// Each with its rule and its count. A call may be asked about by one rule and audited by another.
fn kinds(event: &Event) -> [Option<(MissKind, &str, u64)>; 2] {
    match event {
        Event::Decision(decided @ Decided { decision, .. }) if decided.is_the_sessions_own() => {
            let enforced = match decision.verdict {
                Verdict::Allow => None,
                Verdict::Review => Some(MissKind::Asked),
                Verdict::Deny => Some(MissKind::Refused),
            };
            [
                enforced.map(|kind| (kind, decision.rule.as_str(), 1)),
                decision.audit.first().map(|audited| (MissKind::Audited, audited.rule.as_str(), 1)),
            ]
        }
        Event::Omitted(Omitted { rule, count }) => [Some((MissKind::Refused, rule, *count)), None],
        _ => [None, None],
    }
}

pub fn near_misses(event: &Event) -> impl Iterator<Item = NearMiss> {
    kinds(event).into_iter().flatten().map(move |(kind, rule, count)| {
        let Event::Decision(Decided { decision, method, proposal, url, .. }) = event else {
            let [tier, target, host, call] = Default::default();
            return NearMiss { kind, rule: rule.into(), tier, target, host, call, count };
        };
        let target = clipped(&decision.action.resource);
        let is_a_call = decision.action.kind != profiles::ResourceKind::Command;
        let after_scheme = url.as_ref().unwrap_or(&decision.action.resource).split_once("://").filter(|_| is_a_call);
        let host = after_scheme.and_then(|(_, rest)| rest.split('/').next()).map(clipped).unwrap_or_default();
        let proposal = proposal.as_ref().map(|id| format!("{id} ")).unwrap_or_default();
        let call =
            format!("{proposal}{} {target} ({rule})", method.clone().unwrap_or_else(|| word(decision.action.verb)));
        NearMiss { kind, rule: rule.into(), tier: format!("tier {}", decision.action.tier), target, host, call, count }
    })
}

/// It can still be masked afterwards.
pub fn clipped(text: &str) -> String {
    let start = ledger::maskable_start(text, 200);
    if start.len() < text.len() { format!("{start} [cut]") } else { start.to_owned() }
}
