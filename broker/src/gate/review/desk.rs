//! The gate's way to the proposals. A store blocks, so it is used from other threads. Each step seen is copied to the log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ledger::{Event, Ledger, Origin, Proposal, ProposalMetadata, Proposals, Reviewed, StoreError, Watch};
use policy::{Authority, Bounds, Decision, Rules};
use profiles::{Hosts, Review};
use serde_json::Value;
use tokio::sync::{RwLock, Semaphore, oneshot};

use super::Hold;
use crate::permit::Judge;
use crate::{Team, lock};

/// Further calls are refused at once, with their proposal's id.
const MAX_HELD: usize = 64;

/// How long the end of a session waits for approved calls that are under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// What review needs from the host. All but `announce` may block.
pub trait Office: Send + Sync {
    fn origin(&self) -> Result<Origin, String>;

    /// What a session like the proposal's would be granted if it started now.
    fn terms_today(&self, metadata: &ProposalMetadata) -> Result<Terms, String>;

    fn verify_signature(&self, key: &str, text: &str, signature: &str) -> Result<(), String>;

    /// Returns when each automatic reviewer has had its say.
    fn ask_programs(&self, proposal: &Proposal);

    /// A call is being held for it.
    fn announce(&self, proposal: &Proposal, hold: Hold);
}

pub struct Terms {
    pub hosts: Hosts,
    pub rules: Arc<Rules>,
    pub bounds: Bounds,
    pub review: Review,
    /// The profile's `[credentials]`.
    pub scopes: Value,
}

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

pub struct ReviewSettings {
    pub backend: StoreBackend,
    pub review: Review,
    pub scopes: Value,
    pub wait: Duration,
    pub office: Arc<dyn Office>,
}

pub struct Desk {
    pub(super) settings: ReviewSettings,
    judge: Arc<Judge>,
    /// Opened at first use.
    store: Mutex<Option<Proposals>>,
    /// How many of each proposal's steps the log has.
    logged: Mutex<BTreeMap<String, usize>>,
    pub(super) held: Semaphore,
    /// Each claim holds it for reading.
    pub(super) under_way: Arc<RwLock<()>>,
    pub unrecorded: Mutex<Vec<String>>,
}

impl Desk {
    pub fn new(settings: ReviewSettings, judge: Arc<Judge>) -> Self {
        let held = Semaphore::new(MAX_HELD);
        Self {
            settings,
            judge,
            store: Mutex::default(),
            logged: Mutex::default(),
            held,
            under_way: Arc::default(),
            unrecorded: Mutex::default(),
        }
    }

    pub fn holds_calls(&self) -> bool {
        !self.settings.wait.is_zero()
    }

    /// Those that any proposal has. It may block.
    pub(super) fn metadata(&self, decision: &Decision, call: String) -> Result<ProposalMetadata, String> {
        let (review, actor) = (&self.settings.review, &self.judge.actor);
        let authority = Authority::over(&decision.action, review, &actor.user)
            .ok_or("the profile names nobody who may approve it\nAdd an entry for it to `authority` under [review].")?;
        if decision.asked().any(|action| Authority::over(action, review, &actor.user).as_ref() != Some(&authority)) {
            return Err("its parts need different reviewers\nSend each part on its own.".into());
        }
        let mut others: Vec<policy::Action> = Vec::new();
        for action in decision.asked() {
            let is_new = others.iter().chain([&decision.action]).all(|known| known.class() != action.class());
            others.extend(is_new.then(|| action.clone()));
        }
        Ok(ProposalMetadata {
            others,
            session: actor.session.clone(),
            requester: actor.user.clone(),
            workspace: actor.workspace.clone(),
            origin: self.settings.office.origin()?,
            form: Default::default(),
            method: None,
            action: decision.action.clone(),
            rules: decision.rules(),
            why: decision.why.clone(),
            effect: String::new(),
            delivery: Default::default(),
            authority,
            call,
            observed: None,
            state_digest: None,
            idempotency: None,
            approved_for: review.approved_for(),
            keep_for: review.keep_for(),
        })
    }

    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Proposals) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, String> {
        let desk = Arc::clone(self);
        aside(move || desk.run_here(work)).await
    }

    pub(super) fn run_here<T>(&self, work: impl FnOnce(&mut Proposals) -> Result<T, StoreError>) -> Result<T, String> {
        // One call that waits for a server must not hold up the others.
        if let StoreBackend::Team(team) = &self.settings.backend {
            return work(&mut team.proposals()).map_err(|error| error.to_string());
        }
        let mut kept = lock(&self.store);
        let mut store =
            kept.take().map_or_else(|| self.settings.backend.open(), Ok).map_err(|error| error.to_string())?;
        let result = work(&mut store);
        // A file that is restored must be opened anew.
        *kept = Some(store).filter(|_| !matches!(result, Err(StoreError::Unusable { .. })));
        result.map_err(|error| error.to_string())
    }

    pub(super) async fn get(self: &Arc<Self>, id: &str) -> Result<Proposal, String> {
        let (desk, id) = (Arc::clone(self), id.to_owned());
        aside(move || desk.get_here(&id)).await
    }

    pub fn get_here(&self, id: &str) -> Result<Proposal, String> {
        let proposal = self.run_here(|store| store.get(id))?;
        let mut logged = lock(&self.logged);
        let count = logged.entry(id.to_owned()).or_default();
        for step in proposal.steps.iter().skip(*count) {
            let record = Reviewed { proposal: id.to_owned(), step: step.masked() };
            self.judge.log.append(Event::Review(record.into())).map_err(|error| error.to_string())?;
            *count += 1;
        }
        Ok(proposal)
    }

    /// It may block.
    pub(super) fn watch(&self, proposal: &Proposal) -> Result<Watch, String> {
        self.run_here(|store| Ok(store.watch(proposal)))
    }

    /// On a thread of its own, since a program may be slow.
    pub(super) async fn ask_programs(&self, proposal: &Proposal) {
        if proposal.metadata.authority.reviewers.iter().any(policy::Reviewer::is_automatic) {
            let (office, proposal, (asking, asked)) =
                (Arc::clone(&self.settings.office), proposal.clone(), oneshot::channel::<()>());
            let ask = move || {
                office.ask_programs(&proposal);
                drop(asking);
            };
            // With no thread the proposal is left to a person.
            drop(std::thread::Builder::new().spawn(ask));
            let _ = asked.await;
        }
    }

    /// The user must hear of it even if the command succeeds.
    pub(super) fn report(&self, problem: &str) {
        crate::lock(&self.unrecorded).push(problem.to_owned());
    }

    /// No approval is claimed after this.
    pub async fn close(&self) {
        let closed = tokio::time::timeout(SHUTDOWN_TIMEOUT, Arc::clone(&self.under_way).write_owned()).await;
        std::mem::forget(closed);
    }

    /// Those that this session has dealt with, and that have not ended.
    pub fn still_open(&self) -> Vec<Proposal> {
        let ids: Vec<_> = lock(&self.logged).keys().cloned().collect();
        ids.iter().map_while(|id| self.get_here(id).ok()).filter(|proposal| !proposal.state.has_ended()).collect()
    }
}

pub(super) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
