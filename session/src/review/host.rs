//! What the broker's review engine needs from this machine: today's profile, `ssh-keygen`, reviewers' programs and the
//! user's terminal.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use broker::{Hold, ReviewSettings, StoreBackend, Team, Terms};
use ledger::{Origin, Proposal, ProposalMetadata};
use net::BoxError;
use policy::Actor;
use profiles::{Loaded, Review};
use runtime::PromptSender;
use serde_json::{Value, json};

use super::origin::{Source, reload};
use super::prompt::Prompter;
use super::{automatic, signature};
use crate::context::Context;
use crate::output::first_line;
use crate::plan::rules::SessionRules;

pub struct LocalReviewHost {
    backend: StoreBackend,
    team: Option<Arc<Team>>,
    review: Review,
    source: Source,
    /// The optional credentials that this session lacks.
    absent: Vec<String>,
    prompter: Option<Prompter>,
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
    ) -> ReviewSettings {
        let backend = team.cloned().map_or_else(|| StoreBackend::Local(context.state.ledger()), StoreBackend::Team);
        let (review, (asker, wait)) = (loaded.profile.review.clone(), asker.unzip());
        let prompter = asker.map(|asker| Prompter::new(asker, backend.clone(), context.user.clone()));
        let host = Arc::new(Self {
            backend: backend.clone(),
            team: team.cloned(),
            review: review.clone(),
            source,
            absent: absent.to_vec(),
            prompter,
        });
        ReviewSettings { backend, review, scopes: scopes(loaded), wait: wait.unwrap_or_default(), host }
    }

    fn terms(&self, metadata: &ProposalMetadata) -> Result<Terms> {
        let (context, loaded, _) = reload(&metadata.origin)?;
        let actor =
            Actor { session: metadata.session.clone(), user: metadata.requester.clone(), ..context.actor(&loaded)? };
        let (rules, scopes) = (
            crate::output::quietly(|| SessionRules::read(&loaded, &actor, self.team.as_ref()))?.into_rules()?,
            scopes(&loaded),
        );
        let (bounds, mut hosts) = (context.bounds(&loaded), loaded.profile.hosts);
        self.absent.iter().for_each(|credential| hosts.unbind(credential));
        Ok(Terms { hosts, rules, bounds, review: loaded.profile.review, scopes })
    }
}

fn scopes(loaded: &Loaded) -> Value {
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
        self.source.origin().map_err(|error| format!("its profile cannot be read: {error:#}").into())
    }

    fn current_terms(&self, metadata: &ProposalMetadata) -> Result<Terms, BoxError> {
        self.terms(metadata).map_err(|error| first_line(error).into())
    }

    fn verify_signature(&self, key: &str, text: &str, signature: &str) -> Result<(), BoxError> {
        signature::signer(self.source.workspace(), [key].into_iter(), text, signature)
            .map(drop)
            .map_err(|error| first_line(error).into())
    }

    fn ask_programs(&self, proposal: &Proposal) {
        // With no store, the proposal is left to a person.
        if let Ok(store) = self.backend.open() {
            automatic::ask_each(store, &self.review, &self.source, proposal);
        }
    }

    fn announce(&self, proposal: &Proposal, hold: Hold) {
        if let Some(prompter) = &self.prompter {
            prompter.add(proposal, hold);
        }
    }
}
