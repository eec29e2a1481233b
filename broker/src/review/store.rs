//! A session's way to the proposals, on this machine or on a team's server. Each step that it sees is copied to the log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ledger::{Event, Ledger, Proposal, ProposalState, Proposals, Reviewed, Step, StoreError};
use net::lock;

use super::error::ReviewError;
use crate::recorder::Recorder;
use crate::team::Team;

/// Where a session's proposals are kept.
#[derive(Clone)]
pub enum StoreBackend {
    Local(Ledger),
    Team(Arc<Team>),
}

impl StoreBackend {
    pub fn open(&self) -> Result<Proposals, StoreError> {
        Ok(match self {
            Self::Local(ledger) => Box::new(ledger.open_proposals()?),
            Self::Team(team) => team.proposals(),
        })
    }
}

pub struct LoggedStore {
    pub backend: StoreBackend,
    pub recorder: Arc<Recorder>,
    /// Opened at first use.
    local: Mutex<Option<Proposals>>,
    /// How many of each proposal's steps the log has.
    logged: Mutex<BTreeMap<String, usize>>,
}

impl LoggedStore {
    pub fn new(backend: StoreBackend, recorder: Arc<Recorder>) -> Self {
        Self { backend, recorder, local: Mutex::default(), logged: Mutex::default() }
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Proposals) -> Result<T, StoreError>) -> Result<T, StoreError> {
        // One call that waits for a server must not hold up the others.
        if let StoreBackend::Team(team) = &self.backend {
            return work(&mut team.proposals());
        }
        let mut kept = lock(&self.local);
        let mut store = kept.take().map_or_else(|| self.backend.open(), Ok)?;
        let result = work(&mut store);
        // A file that is restored must be opened anew.
        *kept = Some(store).filter(|_| !matches!(result, Err(StoreError::Unusable { .. })));
        result
    }

    pub fn get(&self, id: &str) -> Result<Proposal, ReviewError> {
        let proposal = self.with(|store| store.get(id))?;
        let mut logged = lock(&self.logged);
        let count = logged.entry(id.to_owned()).or_default();
        for step in proposal.steps.iter().skip(*count) {
            let record = Reviewed { proposal: id.to_owned(), step: step.masked() };
            self.recorder.log.append(Event::Review(record.into()))?;
            *count += 1;
        }
        Ok(proposal)
    }

    pub fn advance(&self, id: &str, from: ProposalState, step: Step) -> Result<(), StoreError> {
        self.with(|store| store.advance(id, from, step))
    }

    /// Those that this session has dealt with, and that have not ended.
    pub fn still_open(&self) -> Vec<Proposal> {
        let ids: Vec<_> = lock(&self.logged).keys().cloned().collect();
        ids.iter().map_while(|id| self.get(id).ok()).filter(|proposal| !proposal.state.has_ended()).collect()
    }
}
