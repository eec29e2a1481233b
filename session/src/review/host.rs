//! What the broker's review engine needs from this machine: today's profile, `ssh-keygen`, reviewers' programs and the
//! user's terminal.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use broker::{Hold, ReviewSettings, StoreBackend, Team, Terms};
use ledger::{Origin, Proposal, ProposalMetadata};
use net::{BoxError, Current};
use policy::Actor;
use profiles::{Loaded, Review};
use runtime::PromptSender;
use serde_json::{Value, json};

use super::host_prompt::HostGranter;
use super::listeners::HoldListeners;
use super::origin::{Source, reload};
use super::prompt::{Prompter, where_to_decide};
use super::{automatic, signature};
use crate::context::Context;
use crate::output::first_line;
use crate::plan::rules::SessionRules;

pub struct LocalReviewHost {
    backend: StoreBackend,
    team: Option<Arc<Team>>,
    review: Review,
    source: Current<Source>,
    /// The optional credentials that this session lacks.
    absent: Current<Vec<String>>,
    prompter: Option<Prompter>,
    pub listeners: Arc<HoldListeners>,
}

impl LocalReviewHost {
    /// With an `asker`, calls are held for as long as it says.
    pub fn open(
        context: &Context,
        loaded: &Loaded,
        source: Source,
        absent: &[String],
        team: Option<&Arc<Team>>,
        asker: Option<(PromptSender, Duration)>,
    ) -> (Arc<Self>, ReviewSettings) {
        let backend = team.cloned().map_or_else(|| StoreBackend::Local(context.state.ledger()), StoreBackend::Team);
        let (review, (asker, wait)) = (loaded.profile.review.clone(), asker.unzip());
        let prompter = asker.map(|asker| Prompter::new(asker, backend.clone(), context.user.clone()));
        let host = Arc::new(Self {
            backend: backend.clone(),
            team: team.cloned(),
            review: review.clone(),
            source: Current::new(source),
            absent: Current::new(absent.to_vec()),
            prompter,
            listeners: Arc::default(),
        });
        (Arc::clone(&host), ReviewSettings { backend, review, wait: wait.unwrap_or_default(), host })
    }

    pub fn source(&self) -> Arc<Source> {
        self.source.get()
    }

    pub fn absent_credentials(&self) -> Arc<Vec<String>> {
        self.absent.get()
    }

    pub fn team(&self) -> Option<Arc<Team>> {
        self.team.clone()
    }

    /// The session's grants have changed. Later proposals are checked against these.
    pub fn regrant(&self, source: Source, absent: Vec<String>) {
        self.source.set(source);
        self.absent.set(absent);
    }

    /// From now on, the question about a host offers to grant it.
    pub fn offer_grants(&self, granter: Weak<dyn HostGranter>) {
        if let Some(prompter) = &self.prompter {
            prompter.offer_grants(granter);
        }
    }

    fn terms(&self, metadata: &ProposalMetadata) -> Result<Terms> {
        let (context, loaded, _) = reload(&metadata.origin)?;
        let actor =
            Actor { session: metadata.session.clone(), user: metadata.requester.clone(), ..context.actor(&loaded)? };
        let (rules, scopes) = (
            crate::output::quietly(|| SessionRules::read(&context, &loaded, &actor, self.team.as_ref()))?
                .into_rules()?,
            scopes(&loaded),
        );
        let (bounds, hosts) = (context.bounds(&loaded), loaded.profile.hosts_without(&self.absent.get()));
        Ok(Terms { hosts, rules, bounds, review: loaded.profile.review, scopes })
    }
}

pub fn scopes(loaded: &Loaded) -> Value {
    let mut scopes = json!((!loaded.profile.credentials.is_empty()).then(|| loaded.table().remove("credentials")));
    respell_paths(&mut scopes);
    scopes
}

/// One file has many spellings, by the folder that its profile was named from.
fn respell_paths(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with('/') => {
            let path = Path::new(text);
            if let Some((Ok(folder), name)) = path.parent().map(Path::canonicalize).zip(path.file_name()) {
                *text = folder.join(name).to_string_lossy().into_owned();
            }
        }
        Value::Array(list) => list.iter_mut().for_each(respell_paths),
        Value::Object(table) => table.values_mut().for_each(respell_paths),
        _ => {}
    }
}

impl broker::ReviewHost for LocalReviewHost {
    fn origin(&self) -> Result<Origin, BoxError> {
        self.source().origin().map_err(|error| format!("its profile cannot be read: {error:#}").into())
    }

    fn current_terms(&self, metadata: &ProposalMetadata) -> Result<Terms, BoxError> {
        self.terms(metadata).map_err(|error| first_line(error).into())
    }

    fn verify_signature(&self, key: &str, text: &str, signature: &str) -> Result<(), BoxError> {
        signature::signer(self.source().workspace(), [key].into_iter(), text, signature)
            .map(drop)
            .map_err(|error| first_line(error).into())
    }

    fn ask_programs(&self, proposal: &Proposal) {
        // With no store, the proposal is left to a person.
        if let Ok(store) = self.backend.open() {
            automatic::ask_each(store, &self.review, &self.source(), proposal);
        }
    }

    fn can_ask_about_hosts(&self) -> bool {
        let waits_unattended = !self.review.wait(self.team.is_some()).is_zero();
        waits_unattended || self.prompter.as_ref().is_some_and(|prompter| prompter.attendance.is_attended())
    }

    fn announce(&self, proposal: &Proposal, hold: Hold) {
        self.listeners.tell(&where_to_decide(proposal, &hold));
        if let Some(prompter) = &self.prompter {
            prompter.add(proposal, hold);
        }
    }
}
