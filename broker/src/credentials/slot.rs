//! One credential through its life: screened for, minted, attached, renewed and revoked.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Request};
use ledger::{Event, Log, Mint};
use policy::Finding;
use profiles::{Credential, SendAs};
use russh::keys::PrivateKey;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::lease::{Held, Lease};
use super::load::Entry;
use super::signature::Signature;
use super::{foreign, sigv4, token};
use crate::mint::{MintAttempt, MintContext, Minted, Revocations, Secret};
use crate::permit::Permit;
use crate::scrub::Scrubber;
use crate::upstream::Body;

/// Replies are searched for the current value and for those just before it, which may still be valid.
const MAX_TEXTS: usize = 4;

/// Whatever a service claims.
const MAX_LIFE: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("cannot mint the credential `{name}`: {problem}")]
    Mint { name: String, problem: String },
    #[error("cannot attach the credential: {0}")]
    Request(String),
}

pub struct Slot {
    entry: Entry,
    means: Arc<MintContext>,
    log: Option<Arc<Log>>,
    lease: Arc<Lease<Arc<Ready>>>,
    revocations: Revocations,
}

pub struct Ready {
    secret: Secret,
    pub record: Mint,
    /// Newest first.
    texts: Vec<SecretString>,
    scrubber: Arc<Scrubber>,
}

impl Slot {
    pub(super) fn new(entry: Entry, means: Arc<MintContext>, log: Option<Arc<Log>>) -> Self {
        Self { entry, means, log, lease: Lease::new(), revocations: Revocations::default() }
    }

    pub(super) fn answer(&self, url: &str) -> Option<Value> {
        self.entry.provider.answer(url, &self.entry.stand_in())
    }

    /// Looks for another credential in the request's head.
    /// Returns whether the body must be read whole as well, for `screen_body` and `attach`.
    pub fn screen<B: hyper::body::Body>(&self, request: &Request<B>, routed: &[String]) -> Result<bool, Finding> {
        let Credential::Aws(aws) = &self.entry.settings else {
            return foreign::in_head(request, self.entry.settings.send(), routed)
                .map(|()| foreign::may_hide_in_body(request));
        };
        Ok(Signature::read(request, aws.region())?.needs_body(request))
    }

    pub async fn screen_body(&self, headers: &HeaderMap, body: &Bytes) -> Result<(), Finding> {
        match self.entry.settings {
            Credential::Aws(_) => Signature::screen_form(body),
            _ => foreign::in_form(foreign::boundary(headers), body, self.entry.settings.send()).await,
        }
    }

    pub fn is_for_aws(&self) -> bool {
        matches!(self.entry.settings, Credential::Aws(_))
    }

    pub fn is_for_ssh(&self) -> bool {
        matches!(self.entry.settings, Credential::Ssh(_))
    }

    /// With its user's name, if the credential has one.
    pub async fn password(self: &Arc<Self>, permit: &Permit) -> Result<(Option<String>, SecretString), String> {
        let named = if let Some(SendAs::Basic(user)) = self.entry.settings.send() { Some(user) } else { None };
        match &self.ready_for(permit).await.map_err(|error| error.to_string())?.secret {
            Secret::Token { value, user } => Ok((user.as_ref().or(named).cloned(), value.clone())),
            _ => Err("the credential is no password".into()),
        }
    }

    /// With none, the agent signs.
    pub async fn ssh_key(self: &Arc<Self>, permit: &Permit) -> Result<Option<Arc<PrivateKey>>, String> {
        match &self.ready_for(permit).await.map_err(|error| error.to_string())?.secret {
            Secret::SshKey(key) => Ok(key.clone()),
            _ => Err("the credential is no SSH key".into()),
        }
    }

    async fn ready_for(self: &Arc<Self>, permit: &Permit) -> Result<Arc<Ready>, AttachError> {
        let name = &self.entry.name;
        if permit.credential() != Some(name) {
            return Err(AttachError::Request(format!("`{name}` cannot be used here")));
        }
        self.ready().await.map_err(|problem| AttachError::Mint { name: name.clone(), problem })
    }

    /// Returns the scrubber for the reply.
    pub async fn attach(
        self: &Arc<Self>,
        permit: &Permit,
        request: &mut Request<Body>,
        body: Option<&[u8]>,
    ) -> Result<Arc<Scrubber>, AttachError> {
        let Entry { name, settings, provider } = &self.entry;
        // The rules refuse this first. A credential is worth the second check.
        if request.uri().scheme_str() != Some("https") {
            return Err(AttachError::Request(format!("`{name}` cannot be used here")));
        }
        let ready = self.ready_for(permit).await?;
        let attached = match (&ready.secret, settings) {
            (Secret::AwsKeys(keys), Credential::Aws(aws)) => {
                sigv4::sign_again(request, body, keys.clone(), aws.region())
            }
            (Secret::AwsKeys(_), _) => Err("it is not for AWS".into()),
            (Secret::SshKey(_), _) => Err("it is an SSH key".into()),
            (Secret::Token { value, user }, _) => {
                let form = token::form(request, settings.send(), user.as_deref(), provider.is_a_git_password());
                token::attach(request, &form, value.expose_secret())
            }
        };
        attached.map_err(|cause| AttachError::Request(ready.scrubber.text(&cause.to_string())))?;
        Ok(Arc::clone(&ready.scrubber))
    }

    pub async fn ready(self: &Arc<Self>) -> Result<Arc<Ready>, String> {
        self.lease.get(|| Arc::clone(self).mint()).await.map_err(|error| error.to_string())
    }

    async fn mint(self: Arc<Self>) -> Result<Held<Arc<Ready>>, crate::BoxError> {
        let Entry { name, settings, provider } = &self.entry;
        let mut attempt = self.attempt();
        let minted = provider.mint(&mut attempt).await;
        let Minted { secret, expires, is_volatile } = minted.map_err(|problem| attempt.explain(&problem))?;
        let expires = expires.map(|end| end.clamp(SystemTime::UNIX_EPOCH, SystemTime::now() + MAX_LIFE));

        let last = self.lease.last();
        if let Some(same) = last.clone().filter(|last| is_volatile && last.secret.texts() == secret.texts()) {
            return Ok(Held::new(same, expires, is_volatile)?);
        }
        let earlier = last.iter().flat_map(|last| &last.texts).map(ExposeSecret::expose_secret);
        let texts: Vec<&str> = secret.texts().into_iter().chain(earlier).take(MAX_TEXTS).collect();
        let (scrubber, texts) = (Arc::new(Scrubber::new(&texts)?), texts.into_iter().map(Into::into).collect());

        let mut scope = provider.scope();
        let is_set =
            |value: &Value| !value.is_null() && *value != serde_json::json!({}) && *value != serde_json::json!([]);
        scope.as_object_mut().into_iter().for_each(|scope| scope.retain(|_, value| is_set(value)));
        let record = Mint {
            credential: name.clone(),
            kind: settings.name().into(),
            scope,
            expires: expires.map(|end| humantime::format_rfc3339_seconds(end).to_string()),
            identity: attempt.claims,
        };
        let held =
            Held::new(Arc::new(Ready { secret, record: record.clone(), texts, scrubber }), expires, is_volatile)?;
        self.log.as_ref().map(|log| log.append(Event::Mint(record))).transpose().map_err(|error| error.to_string())?;
        Ok(held)
    }

    /// `None` if there was nothing to revoke.
    pub(super) async fn revoke(&self) -> Option<Result<(), String>> {
        if !self.entry.provider.revokes() {
            return None;
        }
        self.lease.close().await;
        Some(self.attempt().revoke().await?.map_err(|error| error.to_string()))
    }

    fn attempt(&self) -> MintAttempt {
        MintAttempt::new(Arc::clone(&self.means), &self.entry.settings, Arc::clone(&self.revocations))
    }
}
