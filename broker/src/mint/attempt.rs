//! One attempt to mint: what a provider may use, and what it leaves behind.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ledger::Claims;
use net::{lock, scrub::Scrubber};
use policy::Actor;
use profiles::Credential;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use super::MintError;
use super::error::ScrubbedError;
use crate::identity::{Identity, IdentityError};
use crate::platform::IdentityToken;
use crate::stored_key::is_one_line;
use crate::token_service::ServiceRequest;
use crate::upstream::{Client, Upstream};

/// For a token whose service does not say.
const ASSUMED_LIFE: Duration = Duration::from_mins(5);
const MAX_LIFE: Duration = Duration::from_hours(24);
const MAX_LINE: usize = 800;

/// What all of a session's mints share.
pub struct MintContext {
    pub actor: Actor,
    pub identity: Option<Identity>,
    pub upstream: Arc<Upstream>,
}

impl MintContext {
    pub async fn identity_token(
        &self,
        audience: &str,
        claims: Map<String, Value>,
    ) -> Result<IdentityToken, IdentityError> {
        let identity = self.identity.as_ref().ok_or(IdentityError::NoIdentity)?;
        identity.token(&self.actor, audience, claims, &self.upstream.own_client(None)).await
    }
}

/// The calls that undo one credential's mints, oldest first, each with the time when it is no longer needed.
pub type Revocations = Arc<Mutex<Vec<(ServiceRequest, Option<SystemTime>)>>>;

pub struct MintAttempt {
    pub(super) context: Arc<MintContext>,
    pub(super) client: Client,
    audience: Option<String>,
    revocations: Revocations,
    /// Those of the identity token, once there is one.
    pub claims: Option<Claims>,
    /// A service may quote what it was sent, and the sandbox reads its reason.
    secrets: Vec<SecretString>,
}

impl MintAttempt {
    pub fn new(context: Arc<MintContext>, settings: &Credential, revocations: Revocations) -> Self {
        let client = context.upstream.own_client(settings.ca().map(PathBuf::from));
        Self { context, client, audience: settings.identity_audience(), revocations, claims: None, secrets: Vec::new() }
    }

    pub(super) async fn identity(&mut self) -> Result<IdentityToken, IdentityError> {
        self.identity_with(Map::new()).await
    }

    pub(super) async fn identity_with(&mut self, claims: Map<String, Value>) -> Result<IdentityToken, IdentityError> {
        let token = self.context.identity_token(self.audience.as_deref().unwrap_or_default(), claims).await?;
        self.claims = Some(token.claims());
        self.add_secret(token.expose());
        Ok(token)
    }

    pub(super) async fn call(&self, call: ServiceRequest, advice: &'static str) -> Result<Value, MintError> {
        match call.send(&self.client, advice).await? {
            reply @ Value::Object(_) => Ok(reply),
            _ => Err(MintError::NotJson),
        }
    }

    pub(super) fn token_in<'r>(&mut self, reply: &'r Value, field: &'static str) -> Result<&'r str, MintError> {
        let token = reply[field].as_str().filter(|token| is_one_line(token));
        let token = token.ok_or(MintError::NoToken { field })?;
        self.add_secret(token);
        Ok(token)
    }

    pub(super) fn add_secret(&mut self, secret: &str) {
        self.secrets.push(secret.into());
    }

    /// Call this as soon as the thing exists, so that it is revoked even if the rest of the mint fails.
    pub(super) fn revoke_later(&self, call: ServiceRequest, expires: Option<SystemTime>) {
        let mut revocations = lock(&self.revocations);
        revocations.retain(is_live);
        revocations.push((call, expires));
    }

    /// Newest first, since an older token may be what permits the call. `None` if nothing is left to revoke.
    pub async fn revoke(mut self) -> Option<Result<(), ScrubbedError>> {
        let mut calls = std::mem::take(&mut *lock(&self.revocations));
        calls.retain(is_live);
        let mut result = Ok(());
        for (call, _) in calls.iter().rev() {
            self.secrets.extend(call.secrets());
            result = result.and(call.send(&self.client, "").await.map(drop));
        }
        (!calls.is_empty()).then(|| result.map_err(|error| self.explain(&error)))
    }

    /// Makes it fit to be shown and logged.
    pub fn explain(&self, error: &impl std::error::Error) -> ScrubbedError {
        let secrets: Vec<_> = self.secrets.iter().map(ExposeSecret::expose_secret).collect();
        let scrubbed = Scrubber::new(&secrets)
            .map(|scrubber| scrubber.text(&error.to_string()))
            .unwrap_or_else(|error| error.to_string());
        let shorten = |line: &str| {
            let words = line.split(' ').map(|word| if word.contains("********") { "***" } else { word });
            words.collect::<Vec<_>>().join(" ").chars().take(MAX_LINE).collect::<String>()
        };
        ScrubbedError { lines: scrubbed.lines().map(shorten).collect(), claims: self.claims.clone() }
    }
}

fn is_live((_, expires): &(ServiceRequest, Option<SystemTime>)) -> bool {
    expires.is_none_or(|end| end > SystemTime::now())
}

/// From a number of seconds, which some services send as a string.
pub(super) fn expiry_in(seconds: &Value) -> Option<SystemTime> {
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok())?;
    Some(SystemTime::now() + Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(MAX_LIFE).min(MAX_LIFE))
}

/// From a time in RFC 3339.
pub(super) fn expiry_at(time: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339_weak(time.as_str()?.trim_end_matches("+00:00")).ok()
}

pub(super) fn assumed_expiry() -> SystemTime {
    SystemTime::now() + ASSUMED_LIFE
}
