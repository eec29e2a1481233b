//! A team's server as a `Store` of proposals: each method is one request, and the server runs the state machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::StatusCode;
use ledger::wire::{AttemptRequest, Page, RulingRequest, StepRequest, Submission, Submitted};
use ledger::{
    Filter, Payload, Proposal, ProposalMetadata, ProposalReader, ProposalState, ProposalWatch, Proposals, Proposed,
    Ruling, Step, Store, StoreError, StoredPayload, machine,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::request::{ApiRequest, TIMEOUT};
use super::{AbortOnDrop, Team, TeamError};
use crate::token_service::query;

const ROUTE: &str = "/api/v1/proposals";
const LONG_POLL: Duration = Duration::from_secs(25);

/// For a claim and an outcome, where a lost reply leaves a person with work. It outlasts a database's restart.
const RETRY_STEPS_FOR: Duration = Duration::from_secs(15);

struct TeamStore(Arc<Team>);

impl Team {
    pub fn proposals(self: &Arc<Self>) -> Proposals {
        Box::new(TeamStore(Arc::clone(self)))
    }
}

impl From<TeamError> for StoreError {
    fn from(error: TeamError) -> Self {
        match error {
            TeamError::Refused { status: StatusCode::CONFLICT, message } => Self::RefusedByServer(message),
            other => Self::Unavailable(other.into()),
        }
    }
}

/// An id from inside a session stays one segment.
fn route(id: &str, rest: &str) -> String {
    format!(
        "{ROUTE}/{}{rest}",
        percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC).to_string().replace("%2D", "-")
    )
}

fn nonce() -> Result<String, StoreError> {
    ledger::random_hex(8).map_err(|cause| StoreError::Unavailable(cause.into()))
}

impl TeamStore {
    fn send<T: DeserializeOwned + Send + 'static>(&self, call: ApiRequest) -> Result<T, TeamError> {
        self.0.block_on(async move |team| team.send(&call).await)
    }

    /// A profile that names a project sees only that one.
    fn search(&self, conditions: &[(&str, &str)]) -> Result<Page<Proposal>, TeamError> {
        let project = self.0.settings.project.as_deref().map(|name| ("project", name));
        self.send(ApiRequest::get(&format!("{ROUTE}?{}", query(&[conditions, project.as_slice()].concat()))))
    }
}

impl ProposalReader for TeamStore {
    fn matching(&mut self, start: &str) -> Result<Vec<Proposal>, StoreError> {
        Ok(self.search(&[("id", start), ("limit", "2")])?.items)
    }

    fn get(&mut self, id: &str) -> Result<Proposal, StoreError> {
        self.send(ApiRequest::get(&route(id, ""))).map_err(|error| match error {
            TeamError::Refused { status: StatusCode::NOT_FOUND, message } => {
                StoreError::NotFound { id: id.into(), server_message: Some(message) }
            }
            other => other.into(),
        })
    }

    fn precedents(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        Ok(self.send(ApiRequest::get(&route(&proposal.id, "/precedents")))?)
    }

    fn corrections(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        let mut found = self.search(&[("corrects", &proposal.id)])?.items;
        found.retain(|later| machine::corrects(later, proposal));
        Ok(found)
    }

    fn each(&mut self, filter: &Filter, visit: &mut dyn FnMut(Proposal)) -> Result<(), StoreError> {
        let mut cursor = Some("0".to_owned());
        while let Some(from) = cursor {
            let Page { items, next, .. } =
                self.search(&[("open", &filter.only_open.to_string()), ("cursor", &from)])?;
            items.into_iter().for_each(&mut *visit);
            cursor = next;
        }
        Ok(())
    }

    fn payload(&mut self, proposal: &Proposal) -> Result<Option<Payload>, StoreError> {
        let stored: Option<StoredPayload> = self.send(ApiRequest::get(&route(&proposal.id, "/payload")))?;
        Ok(stored.map(|stored| stored.payload_of(proposal)).transpose()?)
    }

    /// It has no news while the server is away, so a held call outlasts a restart.
    fn watch(&self, proposal: &Proposal) -> ProposalWatch {
        let team = Arc::clone(&self.0);
        let id = proposal.id.clone();
        let mut steps = proposal.steps.len();
        let has_news = Arc::new(AtomicBool::new(false));
        let news = Arc::clone(&has_news);
        let listen = async move {
            loop {
                let call = ApiRequest::get(&route(&id, &format!("?steps={steps}&wait={}", LONG_POLL.as_secs())));
                match team.send::<Proposal>(&ApiRequest { timeout: LONG_POLL + TIMEOUT, ..call }).await {
                    Ok(now) if now.steps.len() > steps => {
                        steps = now.steps.len();
                        news.store(true, Ordering::Relaxed);
                    }
                    _ => tokio::time::sleep(Duration::from_millis(50 + fastrand::u64(..100))).await,
                }
            }
        };
        let listening = self.0.runtime().map(|runtime| AbortOnDrop(runtime.spawn(listen).abort_handle()));
        Box::new(move || listening.is_err() || has_news.swap(false, Ordering::Relaxed))
    }
}

impl Store for TeamStore {
    fn repeat(&mut self, call: &str, workspace: &str, session: &str) -> Result<Option<Proposal>, StoreError> {
        let [project, call, workspace, session] =
            [self.0.settings.project(), call, workspace, session].map(str::to_owned);
        Ok(self.send(ApiRequest::post("/api/v1/attempts", &AttemptRequest { project, call, workspace, session }))?)
    }

    fn propose(
        &mut self,
        metadata: ProposalMetadata,
        payload: &Payload,
        pending_for: Duration,
    ) -> Result<Proposed, StoreError> {
        let submission = Submission {
            id: format!("p-{}", nonce()?),
            project: self.0.settings.project().to_owned(),
            metadata: json!(metadata),
            head: json!(payload).to_string(),
            body: hex::encode(&payload.body),
            pending_seconds: pending_for.as_secs(),
        };
        let Submitted { is_new, proposal } = self.send(ApiRequest::post(ROUTE, &submission))?;
        Ok(if is_new { Proposed::New(proposal) } else { Proposed::Known(proposal) })
    }

    fn rule(
        &mut self,
        id: &str,
        Ruling { approves, digest, comment, reading_ms, .. }: Ruling,
    ) -> Result<Proposal, StoreError> {
        let request = RulingRequest { nonce: nonce()?, approves, digest, comment, reading_ms: Some(reading_ms) };
        Ok(self.send(ApiRequest::post(&route(id, "/decisions"), &request))?)
    }

    fn advance(
        &mut self,
        id: &str,
        from: ProposalState,
        Step { state: to, note, executor, unverified, .. }: Step,
    ) -> Result<(), StoreError> {
        let executing_seconds = executor.as_ref().map(|_| (*net::lock(&self.0.timeout) + RETRY_STEPS_FOR).as_secs());
        let mut call = ApiRequest::post(
            &route(id, "/steps"),
            &StepRequest { nonce: nonce()?, from, to, note, executor, executing_seconds, unverified },
        );
        if [from, to].contains(&ProposalState::Executing) {
            call.retry_for = RETRY_STEPS_FOR;
        }
        // A reply may come so late that the server has given the claim up.
        Ok(machine::check_claim(&self.send(call)?, to)?)
    }
}
