//! The server as a store of proposals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::StatusCode;
use ledger::wire::{Attempt, Page, Report, Submission, Submitted, Verdict};
use ledger::{
    Filter, Payload, Proposal, ProposalMetadata, ProposalReader, ProposalState, Proposals, Proposed, Ruling, Statement,
    Step, Store, StoreError, StoredPayload, Watch,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::task::AbortHandle;

use super::call::{Call, TIMEOUT};
use super::{Failure, Team};
use crate::token_service::query;

const ROUTE: &str = "/api/v1/proposals";
const LONG_POLL: Duration = Duration::from_secs(25);

/// For a claim and an outcome, where a lost reply leaves a person with work. It outlasts a database's restart.
const PERSISTENCE_OF_STEPS: Duration = Duration::from_secs(15);

struct TeamStore(Arc<Team>);

/// Ends a task with its owner.
pub struct Ending(pub AbortHandle);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Team {
    pub fn proposals(self: &Arc<Self>) -> Proposals {
        Box::new(TeamStore(Arc::clone(self)))
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Answered { status: StatusCode::CONFLICT, message } => Self::Refused(message),
            other => Self::Unavailable(other.to_string()),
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
    ledger::random_hex(8).map_err(|cause| StoreError::Unavailable(cause.to_string()))
}

impl TeamStore {
    fn send<T: DeserializeOwned + Send + 'static>(&self, call: Call) -> Result<T, Failure> {
        self.0.wait_for(async move |team| team.send(&call).await)
    }

    /// A profile that names a project sees only that one.
    fn search(&self, conditions: &[(&str, &str)]) -> Result<Page<Proposal>, Failure> {
        let project = self.0.settings.project.as_deref().map(|name| ("project", name));
        self.send(Call::get(&format!("{ROUTE}?{}", query(&[conditions, project.as_slice()].concat()))))
    }
}

impl ProposalReader for TeamStore {
    fn matching(&mut self, start: &str) -> Result<Vec<Proposal>, StoreError> {
        Ok(self.search(&[("id", start), ("limit", "2")])?.items)
    }

    fn get(&mut self, id: &str) -> Result<Proposal, StoreError> {
        self.send(Call::get(&route(id, ""))).map_err(|failure| match failure {
            Failure::Answered { status: StatusCode::NOT_FOUND, message } => StoreError::Refused(message),
            other => other.into(),
        })
    }

    fn precedents(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        Ok(self.send(Call::get(&route(&proposal.id, "/precedents")))?)
    }

    fn corrections(&mut self, proposal: &Proposal) -> Result<Vec<Proposal>, StoreError> {
        Ok(self.search(&[("corrects", &proposal.id)])?.items)
    }

    fn each(&mut self, filter: &Filter, visit: &mut dyn FnMut(Proposal)) -> Result<(), StoreError> {
        let mut cursor = Some("0".to_owned());
        while let Some(from) = cursor {
            let Page { items, next } = self.search(&[("open", &filter.only_open.to_string()), ("cursor", &from)])?;
            items.into_iter().for_each(&mut *visit);
            cursor = next;
        }
        Ok(())
    }

    fn payload(&mut self, proposal: &Proposal) -> Result<Option<Payload>, StoreError> {
        self.send::<Option<StoredPayload>>(Call::get(&route(&proposal.id, "/payload")))?
            .map(|parcel| parcel.payload_of(proposal))
            .transpose()
    }

    /// It has no news while the server is away, so a held call outlasts a restart.
    fn watch(&self, proposal: &Proposal) -> Watch {
        let (has_news, team, id, mut steps) =
            (Arc::new(AtomicBool::new(false)), Arc::clone(&self.0), proposal.id.clone(), proposal.steps.len());
        let news = Arc::clone(&has_news);
        let listen = async move {
            loop {
                let call = Call::get(&route(&id, &format!("?steps={steps}&wait={}", LONG_POLL.as_secs())));
                match team.send::<Proposal>(&Call { time_limit: LONG_POLL + TIMEOUT, ..call }).await {
                    Ok(now) if now.steps.len() > steps => {
                        steps = now.steps.len();
                        news.store(true, Ordering::Relaxed);
                    }
                    _ => tokio::time::sleep(Duration::from_millis(50 + fastrand::u64(..100))).await,
                }
            }
        };
        let listening = self.0.runtime().map(|runtime| Ending(runtime.spawn(listen).abort_handle()));
        Box::new(move || listening.is_err() || has_news.swap(false, Ordering::Relaxed))
    }
}

impl Store for TeamStore {
    fn repeat(&mut self, call: &str, workspace: &str, session: &str) -> Result<Option<Proposal>, StoreError> {
        let [project, call, workspace, session] =
            [self.0.settings.project(), call, workspace, session].map(str::to_owned);
        Ok(self.send(Call::post("/api/v1/attempts", &Attempt { project, call, workspace, session }))?)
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
        let Submitted { is_new, proposal } = self.send(Call::post(ROUTE, &submission))?;
        Ok(if is_new { Proposed::New(proposal) } else { Proposed::Known(proposal) })
    }

    fn add_statement(&mut self, id: &str, statement: Statement) -> Result<(), StoreError> {
        self.advance(
            id,
            ProposalState::Pending,
            Step { unverified: Some(statement), ..Step::to(ProposalState::Pending) },
        )
    }

    fn rule(
        &mut self,
        id: &str,
        Ruling { approves, digest, comment, reading_ms, .. }: Ruling,
    ) -> Result<Proposal, StoreError> {
        let verdict = Verdict { nonce: nonce()?, approves, digest, comment, reading_ms: Some(reading_ms) };
        Ok(self.send(Call::post(&route(id, "/decisions"), &verdict))?)
    }

    fn advance(
        &mut self,
        id: &str,
        from: ProposalState,
        Step { state: to, note, executor, unverified, .. }: Step,
    ) -> Result<(), StoreError> {
        let executing_seconds = executor.as_ref().map(|_| (self.0.timeout + PERSISTENCE_OF_STEPS).as_secs());
        let mut call = Call::post(
            &route(id, "/steps"),
            &Report { nonce: nonce()?, from, to, note, executor, executing_seconds, unverified },
        );
        if [from, to].contains(&ProposalState::Executing) {
            call.persistence = PERSISTENCE_OF_STEPS;
        }
        let now: Proposal = self.send(call)?;
        // A claim that has gone stale, or whose reply came so late that it was given up, is no leave to act.
        match to == ProposalState::Executing && now.state != to {
            true => {
                Err(StoreError::Refused(format!("{id} is {}: {}", now.state, now.remark().map_or("", String::as_str))))
            }
            false => Ok(()),
        }
    }
}
