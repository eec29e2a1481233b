//! An approval that is being spent. The store hands out each only once, and settling it consumes it.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ledger::ProposalState::{self, Executing, Unknown};
use ledger::{Payload, Proposal, Step};
use net::lock;

use super::error::ReviewError;
use super::store::LoggedStore;

/// How long the end of a session waits for approved calls that are under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The sole right to carry out one proposal. If it is dropped unsettled, the outcome is unknown.
pub struct Approval {
    store: Arc<LoggedStore>,
    proposal: Proposal,
    payload: Payload,
    outcome: Option<(ProposalState, String)>,
    _under_way: UnderWay,
}

/// Counts the approvals that are not settled yet.
#[derive(Default)]
pub struct Unsettled {
    count: Mutex<UnsettledCount>,
    fell: Condvar,
}

#[derive(Default)]
struct UnsettledCount {
    approvals: usize,
    is_closed: bool,
}

struct UnderWay(Arc<Unsettled>);

impl Approval {
    /// It is on disk before this returns, and of those who race for it only one succeeds.
    pub(super) fn claim(
        store: &Arc<LoggedStore>,
        unsettled: &Arc<Unsettled>,
        session: &str,
        proposal: Proposal,
        payload: Payload,
    ) -> Result<Self, ReviewError> {
        let _under_way = unsettled.enter()?;
        let step = Step { executor: Some(session.into()), ..Step::to(Executing) };
        store.advance(&proposal.id, ProposalState::Approved, step)?;
        let approval = Self { store: Arc::clone(store), proposal, payload, outcome: None, _under_way };
        store.get(&approval.proposal.id).map(|_| approval)
    }

    pub fn proposal(&self) -> &Proposal {
        &self.proposal
    }

    /// What the reviewer saw. This is carried out, and not a retry.
    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    pub fn settle(mut self, state: ProposalState, note: &str) {
        self.outcome = Some((state, note.lines().next().unwrap_or_default().to_owned()));
    }
}

impl Drop for Approval {
    fn drop(&mut self) {
        let Self { store, proposal: Proposal { id, .. }, outcome, .. } = self;
        let (state, note) = outcome.take().unwrap_or((Unknown, "the session ended before the reply came".into()));
        let settled = store.advance(id, Executing, Step::noting(state, note)).map_err(ReviewError::from);
        if let Err(problem) = settled.and_then(|()| store.get(id)) {
            store.recorder.problem(format!("{id} is {state}, but that is not recorded: {problem}"));
        }
    }
}

impl Unsettled {
    fn enter(self: &Arc<Self>) -> Result<UnderWay, ReviewError> {
        let mut count = lock(&self.count);
        if count.is_closed {
            return Err(ReviewError::Closing);
        }
        count.approvals += 1;
        Ok(UnderWay(Arc::clone(self)))
    }

    /// No approval is claimed after this.
    pub fn close(&self) {
        let mut count = lock(&self.count);
        count.is_closed = true;
        drop(self.fell.wait_timeout_while(count, SHUTDOWN_TIMEOUT, |count| count.approvals > 0));
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        lock(&self.0.count).approvals -= 1;
        self.0.fell.notify_all();
    }
}
