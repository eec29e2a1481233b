//! Keeps a flood of refusals, or of retries that need review, from filling the log.
//! Each rule has room of its own, so one flood hides no other refusal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use ledger::{Decided, Omitted};
use net::lock;

/// In bytes: some 15,000 usual records.
const ROOM: usize = 8 << 20;

/// What a line has beside its event.
const FRAME: usize = 200;

#[derive(Default)]
pub struct Flood(Mutex<BTreeMap<String, Tally>>);

#[derive(Default)]
struct Tally {
    bytes: usize,
    /// The first call for each is always written.
    proposals: BTreeSet<String>,
    omitted: u64,
    /// How many of those the log has been told of.
    told: u64,
}

pub enum FloodVerdict {
    Write,
    /// With a count for the log each time that the total has doubled.
    Omit(Option<Omitted>),
}

impl Flood {
    pub fn treat(&self, record: &Decided) -> FloodVerdict {
        let (mut tallies, decision) = (lock(&self.0), &record.decision);
        let tally = tallies.entry(decision.rule.to_string()).or_default();
        if record.proposal.clone().is_some_and(|id| tally.proposals.insert(id)) || tally.bytes < ROOM {
            tally.bytes += FRAME + serde_json::to_vec(record).map_or(0, |text| text.len());
            return FloodVerdict::Write;
        }
        tally.omitted += 1;
        FloodVerdict::Omit(tally.omitted.is_power_of_two().then(|| tally.untold(decision.rule.as_str())))
    }

    /// For the end of the session.
    pub fn rest(&self) -> Vec<Omitted> {
        let mut tallies = lock(&self.0);
        tallies.iter_mut().map(|(rule, tally)| tally.untold(rule)).filter(|rest| rest.count > 0).collect()
    }
}

impl Tally {
    fn untold(&mut self, rule: &str) -> Omitted {
        Omitted { rule: rule.to_owned(), count: self.omitted - std::mem::replace(&mut self.told, self.omitted) }
    }
}
