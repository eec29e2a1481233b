//! The session's credentials. Their values live only here, and leave only on a permitted request.

mod foreign;
mod lease;
mod load;
mod signature;
mod sigv4;
mod slot;
mod token;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ledger::{Event, Log, Revoke};
use policy::Actor;
use serde_json::Value;
use tokio::task::JoinSet;

pub use self::foreign::is_form;
pub use self::load::Credentials;
pub use self::slot::{AttachError, Slot};
use crate::mint::MintContext;
use crate::upstream::Upstream;

/// How long the end of a session waits for every service together.
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(5);

/// Every stand-in starts like this.
const PLACEHOLDER: &str = "stockade-placeholder";

/// The credentials, with the means to mint them.
pub struct CredentialStore {
    slots: BTreeMap<String, Arc<Slot>>,
    log: Option<Arc<Log>>,
}

impl CredentialStore {
    /// With no `log`, it serves no session.
    pub fn open(credentials: Credentials, actor: Actor, upstream: Arc<Upstream>, log: Option<Arc<Log>>) -> Self {
        let means = Arc::new(MintContext { actor, identity: credentials.identity, upstream });
        let slot =
            |entry: load::Entry| (entry.name.clone(), Arc::new(Slot::new(entry, Arc::clone(&means), log.clone())));
        Self { slots: credentials.entries.into_iter().map(slot).collect(), log }
    }

    pub fn slots(&self) -> &BTreeMap<String, Arc<Slot>> {
        &self.slots
    }

    /// The gate's own reply to a client that asks `url` for a token. It holds only a placeholder.
    pub fn answer(&self, url: &str) -> Option<Value> {
        self.slots.values().find_map(|slot| slot.answer(url))
    }

    /// Returns what went wrong, by the credential's name.
    pub async fn revoke(&self) -> Vec<(String, String)> {
        let revocations = self.slots.iter().map(|(name, slot)| {
            let (name, slot) = (name.clone(), Arc::clone(slot));
            let too_slow = Some(Err(format!("no answer in {} seconds", REVOCATION_TIMEOUT.as_secs())));
            async move { (name, tokio::time::timeout(REVOCATION_TIMEOUT, slot.revoke()).await.unwrap_or(too_slow)) }
        });
        let mut problems = Vec::new();
        for (name, result) in revocations.collect::<JoinSet<_>>().join_all().await {
            let Some(error) = result.map(Result::err) else { continue };
            let record = Event::Revoke(Revoke { credential: name.clone(), error: error.clone() });
            let unrecorded = self.log.as_ref().and_then(|log| log.append(record).err());
            let failed = error
                .map(|cause| format!("cannot revoke the credential `{name}`: {cause}\nIt lasts until it expires."));
            problems.extend(failed.or(unrecorded.map(|error| error.to_string())).map(|problem| (name, problem)));
        }
        problems
    }
}
