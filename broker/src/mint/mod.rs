//! The session's credentials. Their values live only here, and leave only on a permitted request.

mod aws;
mod lease;
mod sigv4;
mod static_key;
mod sts;

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::Pin;

use http::{HeaderMap, Request};
use policy::Finding;
use profiles::{Credential, Loaded};
use tokio::sync::SemaphorePermit;

use crate::permit::{Judge, Permit};
use crate::upstream::{Body, Upstream};

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("cannot mint the credential `{name}`: {problem}")]
    Mint { name: String, problem: String },
    #[error("its body must be hashed to be signed, and is larger than the limit of 16 MiB\nSend x-amz-content-sha256.")]
    TooLarge,
    #[error("cannot attach the credential: {0}")]
    Request(String),
}

/// A share of the memory for buffered bodies, if the request has one. Keep it until the request is sent.
type Attached = Result<Option<SemaphorePermit<'static>>, AttachError>;

/// What minting may use.
struct Means<'a> {
    judge: &'a Judge,
    upstream: &'a Upstream,
}

/// One `kind` of credential.
trait Provider: Send + Sync {
    /// The variables that stand in for it inside.
    fn placeholders(&self) -> Vec<(String, String)>;

    /// Whatever keeps it from being attached to such a request.
    fn screen(&self, _headers: &HeaderMap) -> Option<Finding> {
        None
    }

    fn attach<'a>(
        &'a self,
        request: &'a mut Request<Body>,
        means: Means<'a>,
    ) -> Pin<Box<dyn Future<Output = Attached> + Send + 'a>>;
}

pub struct Credentials(BTreeMap<String, Box<dyn Provider>>);

impl Credentials {
    /// Reads stored keys now, so that a missing one stops the start. Minting waits for first use.
    /// Returns the names of the optional credentials that are absent as well.
    pub fn load(loaded: &Loaded, identity: &Path) -> Result<(Self, Vec<String>), profiles::Error> {
        let (mut providers, mut absent) = (BTreeMap::new(), Vec::new());
        for (name, credential) in &loaded.profile.credentials {
            let provider = match credential {
                Credential::Aws(settings) => aws::provider(name, settings, identity),
                Credential::Static(settings) => static_key::provider(name, settings),
            };
            let place = || loaded.place(&["credentials", name]);
            match provider
                .map_err(|problem| profiles::Error::new(place(), format!("the credential `{name}`: {problem}")))?
            {
                Some(provider) => drop(providers.insert(name.clone(), provider)),
                None => absent.push(name.clone()),
            }
        }
        Ok((Self(providers), absent))
    }

    /// The optional credentials that a session would start without.
    pub fn absent(loaded: &Loaded) -> impl Iterator<Item = &String> {
        let is_absent = |(name, credential): &(&String, &Credential)| matches!(credential, Credential::Static(key) if matches!(static_key::provider(name, key), Ok(None)));
        loaded.profile.credentials.iter().filter(is_absent).map(|(name, _)| name)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        self.0.values().flat_map(|provider| provider.placeholders())
    }

    pub(crate) fn screen(&self, name: &str, headers: &HeaderMap) -> Option<Finding> {
        self.0.get(name)?.screen(headers)
    }

    pub(crate) async fn attach(
        &self,
        permit: &Permit,
        request: &mut Request<Body>,
        judge: &Judge,
        upstream: &Upstream,
    ) -> Attached {
        let Some(name) = permit.credential() else { return Ok(None) };
        // The rules refuse this first. A credential is worth the second check.
        let provider = self.0.get(name).filter(|_| request.uri().scheme_str() == Some("https"));
        let provider = provider.ok_or_else(|| AttachError::Request(format!("`{name}` cannot be used here")))?;
        provider.attach(request, Means { judge, upstream }).await
    }
}

fn unattachable(cause: impl std::fmt::Display) -> AttachError {
    AttachError::Request(cause.to_string())
}
