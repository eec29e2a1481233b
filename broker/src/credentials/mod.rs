//! The session's credentials. The long-lived keys behind them stay here, and a token leaves only with a permit.

mod lease;
mod load;
mod slot;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ledger::{Event, Log, Revoke};
use net::BoxError;
use policy::Actor;
use tokio::task::JoinSet;

pub use self::load::Credentials;
pub use self::slot::Slot;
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
    slots: BTreeMap<String, Arc<Slot>>,
    log: Option<Arc<Log>>,
}

impl CredentialStore {
    /// With no `log`, it serves no session.
    pub fn open(credentials: Credentials, actor: Actor, upstream: Arc<Upstream>, log: Option<Arc<Log>>) -> Self {
        let context = Arc::new(MintContext { actor, identity: credentials.identity, upstream });
        let slot =
            |entry: load::Entry| (entry.name.clone(), Arc::new(Slot::new(entry, Arc::clone(&context), log.clone())));
        Self { slots: credentials.entries.into_iter().map(slot).collect(), log }
    }

    pub fn slots(&self) -> &BTreeMap<String, Arc<Slot>> {
        &self.slots
    }

    pub fn may_need_revoking(&self) -> bool {
        self.slots.values().any(|slot| slot.revokes())
    }

    /// Returns what went wrong, by the credential's name.
    pub async fn revoke(&self) -> Vec<(String, RevokeError)> {
        let revocations = self.slots.iter().filter(|(_, slot)| slot.revokes()).map(|(name, slot)| {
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
