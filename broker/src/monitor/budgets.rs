//! What a session has used of each budget. A call takes its share before it is decided, so parallel calls cannot
//! all pass on the same remainder. Within one call, the gate keeps uploads in bounds.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use ipc::NetworkCall;
use ledger::Outcome;
use net::lock;
use policy::OverBudget;
use profiles::{Budget, HostPattern, Hosts, Measure};

/// What a model's call is expected to use, unless one has used more. Few models take more at once.
const ASSUMED_TOKENS: u64 = 200_000;

/// For calls under way to tell what they have used.
const MAX_WAIT: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Budgets {
    spent: Mutex<BTreeMap<HostPattern, Spent>>,
    call_ended: Condvar,
}

#[derive(Default)]
struct Spent {
    requests: u64,
    upload: u64,
    tokens: u64,
    /// Of those that may use tokens.
    calls_under_way: u64,
    largest_call: u64,
}

/// Dropped unspent, it is given back.
pub struct Reservation {
    budgets: Arc<Budgets>,
    entries: Vec<HostPattern>,
    may_use_tokens: bool,
    /// The bytes sent and the tokens, once the call has been made.
    used: Option<(u64, Option<u64>)>,
}

/// Then `reserve` may block.
pub fn may_use_tokens(hosts: &Hosts, call: &NetworkCall) -> bool {
    call.http.as_ref().is_some_and(|http| http.method == "POST" || http.upgrades)
        && hosts.budgets(&call.host, call.port).any(|(_, budget)| budget.tokens.is_some())
}

impl Budgets {
    /// `None` if no budget counts this call. Near the end of a budget of tokens, calls go one at a time.
    pub fn reserve(self: &Arc<Self>, hosts: &Hosts, call: &NetworkCall) -> Result<Option<Reservation>, OverBudget> {
        let counting = Vec::from_iter(hosts.budgets(&call.host, call.port));
        if counting.is_empty() {
            return Ok(None);
        }
        let may_use_tokens = may_use_tokens(hosts, call);
        let is_uncountable = may_use_tokens && call.http.as_ref().is_some_and(|http| http.upgrades);
        let first_reached = |spent: &BTreeMap<_, Spent>, counts_under_way: bool| {
            counting.iter().find_map(|&(entry, budget)| {
                let (measure, limit) = match budget.tokens.filter(|_| is_uncountable) {
                    Some(limit) => (Measure::Tokens, limit),
                    None => spent.get(entry).unwrap_or(&Spent::default()).reached(budget, counts_under_way)?,
                };
                Some(OverBudget { entry: entry.clone(), measure, limit, is_uncountable })
            })
        };
        let is_unsettled = |spent: &mut BTreeMap<_, _>| {
            first_reached(spent, false).is_none() && first_reached(spent, may_use_tokens).is_some()
        };
        let waited = self.call_ended.wait_timeout_while(lock(&self.spent), MAX_WAIT, is_unsettled);
        let mut spent = waited.unwrap_or_else(PoisonError::into_inner).0;
        if let Some(reached) = first_reached(&spent, may_use_tokens) {
            return Err(reached);
        }
        let entries = Vec::from_iter(counting.iter().map(|&(entry, _)| entry.clone()));
        for entry in &entries {
            let spent = spent.entry(entry.clone()).or_default();
            spent.requests += 1;
            spent.calls_under_way += u64::from(may_use_tokens);
        }
        Ok(Some(Reservation { budgets: Arc::clone(self), entries, may_use_tokens, used: None }))
    }
}

impl Spent {
    fn reached(&self, budget: Budget, counts_under_way: bool) -> Option<(Measure, u64)> {
        let under_way = if counts_under_way { self.calls_under_way } else { 0 };
        let expected = under_way.saturating_mul(self.largest_call.max(ASSUMED_TOKENS));
        let used = [self.requests, self.upload, self.tokens.saturating_add(expected)];
        let mut each = Measure::ALL.into_iter().zip(used);
        each.find_map(|(measure, used)| {
            budget.limit(measure).filter(|limit| used >= *limit).map(|limit| (measure, limit))
        })
    }
}

impl Reservation {
    pub fn spend(mut self, outcome: &Outcome) {
        self.used = Some((outcome.bytes_sent, outcome.tokens));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut all = lock(&self.budgets.spent);
        for entry in &self.entries {
            let Some(spent) = all.get_mut(entry) else { continue };
            let (bytes, tokens) = self.used.unwrap_or_default();
            spent.requests -= u64::from(self.used.is_none());
            spent.calls_under_way -= u64::from(self.may_use_tokens);
            spent.upload = spent.upload.saturating_add(bytes);
            spent.tokens = spent.tokens.saturating_add(tokens.unwrap_or(0));
            spent.largest_call = spent.largest_call.max(tokens.unwrap_or(0));
        }
        self.budgets.call_ended.notify_all();
    }
}
