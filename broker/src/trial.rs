//! Uses a profile's identity and credentials outside any session, to show whether they work. Nothing is logged.

use std::io;
use std::sync::Arc;

use ledger::Mint;
use policy::Actor;
use profiles::Hosts;

use crate::credentials::CredentialStore;
use crate::mint::MintContext;
use crate::upstream::Upstream;
use crate::{Credentials, Identity, IdentityToken, Proxies, Trust};

pub struct Trial {
    actor: Actor,
    upstream: Arc<Upstream>,
    runtime: tokio::runtime::Runtime,
}

impl Trial {
    pub fn new(actor: Actor, hosts: Hosts, trust: Trust, proxies: Proxies) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { actor, upstream: Arc::new(Upstream::new(Arc::new(hosts), trust, proxies)), runtime })
    }

    pub fn identity_token(&self, identity: Identity, audience: &str) -> Result<IdentityToken, net::BoxError> {
        let context =
            MintContext { actor: self.actor.clone(), identity: Some(identity), upstream: Arc::clone(&self.upstream) };
        self.runtime.block_on(context.identity_token(audience, serde_json::Map::new())).map_err(Into::into)
    }

    /// Mints each credential, and revokes it again.
    pub fn mint_each(&self, credentials: Credentials) -> Vec<(String, Result<Mint, net::BoxError>)> {
        let store = CredentialStore::open(credentials, self.actor.clone(), Arc::clone(&self.upstream), None);
        self.runtime.block_on(async {
            let mut results = Vec::new();
            let slots = store.slots();
            for (name, slot) in slots.iter() {
                results.push((name.clone(), slot.ready().await.map(|ready| ready.record.clone()).map_err(Into::into)));
            }
            results.extend(store.revoke(&slots).await.into_iter().map(|(name, problem)| (name, Err(problem.into()))));
            results
        })
    }
}
