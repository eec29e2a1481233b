//! The session's credentials. The long-lived keys behind them stay here, and a token leaves only with a permit.

mod lease;
mod load;
mod slot;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ledger::{Event, Log, Revoke};
use net::{BoxError, Current, lock};
use policy::Actor;
use secrecy::SecretString;
use tokio::task::JoinSet;

pub use self::load::Credentials;
pub use self::slot::Slot;
use crate::async_thread;
use crate::mint::MintContext;
use crate::upstream::Upstream;

/// How long the end of a session waits for every service together.
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum RevokeError {
    #[error("cannot revoke the credential `{name}`: {cause}\nIt lasts until it expires.")]
    Failed { name: String, cause: BoxError },
    #[error(transparent)]
    Unrecorded(ledger::Error),
}

/// The credentials, with the means to mint them.
pub struct CredentialStore {
    slots: Current<Slots>,
    /// Every one that the session has had.
    stored_keys: Mutex<Vec<SecretString>>,
    actor: Actor,
    upstream: Arc<Upstream>,
    log: Option<Arc<Log>>,
}

/// By the credential's name.
pub type Slots = BTreeMap<String, Arc<Slot>>;

impl CredentialStore {
    /// With no `log`, it serves no session.
    pub fn open(credentials: Credentials, actor: Actor, upstream: Arc<Upstream>, log: Option<Arc<Log>>) -> Self {
        let store = Self { slots: Current::new(Slots::new()), stored_keys: Mutex::default(), actor, upstream, log };
        store.replace(credentials, |_| false);
        store
    }

    /// Adds `credentials`. Returns the slots that those replace or that are `unneeded`, for the caller to revoke.
    pub fn replace(&self, credentials: Credentials, is_unneeded: impl Fn(&str) -> bool) -> Slots {
        let Credentials { entries, identity, absent, stored_keys } = credentials;
        lock(&self.stored_keys).extend(stored_keys);
        let context =
            Arc::new(MintContext { actor: self.actor.clone(), identity, upstream: Arc::clone(&self.upstream) });
        let goes = |name: &String| {
            is_unneeded(name) || absent.contains(name) || entries.iter().any(|entry| entry.name == *name)
        };
        let (retired, mut kept): (Slots, Slots) =
            Slots::clone(&self.slots()).into_iter().partition(|(name, _)| goes(name));
        for entry in entries {
            kept.insert(entry.name.clone(), Arc::new(Slot::new(entry, Arc::clone(&context), self.log.clone())));
        }
        self.slots.set(kept);
        retired
    }

    pub fn stored_keys(&self) -> Credentials {
        Credentials { stored_keys: lock(&self.stored_keys).clone(), ..Credentials::default() }
    }

    pub fn slots(&self) -> Arc<Slots> {
        self.slots.get()
    }

    /// It blocks. Returns a message for each that could not be revoked.
    pub fn revoke_now(&self, slots: &Slots) -> Vec<String> {
        if !slots.values().any(|slot| slot.revokes()) {
            return Vec::new();
        }
        match async_thread::block_on(self.revoke(slots)) {
            Ok(unrevoked) => unrevoked.into_iter().map(|(_, problem)| problem.to_string()).collect(),
            Err(error) => vec![format!("cannot revoke the session's credentials: {error}")],
        }
    }

    /// Returns what went wrong, by the credential's name.
    pub async fn revoke(&self, slots: &Slots) -> Vec<(String, RevokeError)> {
        let revocations = slots.iter().filter(|(_, slot)| slot.revokes()).map(|(name, slot)| {
            let (name, slot) = (name.clone(), Arc::clone(slot));
            let too_slow = Some(Err(format!("no answer in {} seconds", REVOCATION_TIMEOUT.as_secs()).into()));
            async move { (name, tokio::time::timeout(REVOCATION_TIMEOUT, slot.revoke()).await.unwrap_or(too_slow)) }
        });
        let mut problems = Vec::new();
        for (name, result) in revocations.collect::<JoinSet<_>>().join_all().await {
            let Some(error) = result.map(Result::err) else { continue };
            let record = Revoke { credential: name.clone(), error: error.as_ref().map(ToString::to_string) };
            let unrecorded = self.log.as_ref().and_then(|log| log.append(Event::Revoke(record)).err());
            let failed = error.map(|cause| RevokeError::Failed { name: name.clone(), cause });
            problems.extend(failed.or(unrecorded.map(RevokeError::Unrecorded)).map(|problem| (name, problem)));
        }
        problems
    }
}
