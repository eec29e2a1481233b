//! One attempt to mint: what a provider may use, and what it leaves behind.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ledger::Claims;
use policy::Actor;
use profiles::Credential;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use crate::identity::Identity;
use crate::lock;
use crate::platform::IdentityToken;
use crate::scrub::Scrubber;
use crate::stored_key::is_one_line;
use crate::token_service::Call;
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
    pub async fn identity_token(&self, audience: &str, claims: Map<String, Value>) -> Result<IdentityToken, String> {
        let identity = self.identity.as_ref().ok_or("this session has no identity")?;
        identity.token(&self.actor, audience, claims, &self.upstream.own_client(None)).await
    }
}

/// The calls that undo one credential's mints, oldest first, each with the time when it is no longer needed.
pub type Revocations = Arc<Mutex<Vec<(Call, Option<SystemTime>)>>>;

pub struct Attempt {
    pub(super) means: Arc<MintContext>,
    pub(super) client: Client,
    audience: Option<String>,
    revocations: Revocations,
    /// Those of the identity token, once there is one.
    pub claims: Option<Claims>,
    /// A service may quote what it was sent, and the sandbox reads its reason.
    secrets: Vec<SecretString>,
}

impl Attempt {
    pub fn new(means: Arc<MintContext>, settings: &Credential, revocations: Revocations) -> Self {
        let client = means.upstream.own_client(settings.ca().map(PathBuf::from));
        Self { means, client, audience: settings.identity_audience(), revocations, claims: None, secrets: Vec::new() }
    }

    pub(super) async fn identity(&mut self) -> Result<IdentityToken, String> {
        self.identity_with(Map::new()).await
    }

    pub(super) async fn identity_with(&mut self, claims: Map<String, Value>) -> Result<IdentityToken, String> {
        let token = self.means.identity_token(self.audience.as_deref().unwrap_or_default(), claims).await?;
        self.claims = Some(token.claims());
        self.conceal(token.expose());
        Ok(token)
    }

    pub(super) async fn call(&self, call: Call, advice: &str) -> Result<Value, String> {
        match call.send(&self.client, advice).await? {
            reply @ Value::Object(_) => Ok(reply),
            _ => Err("the token service's reply is empty, or is not JSON\nCheck `endpoint`.".into()),
        }
    }

    pub(super) fn token_in<'r>(&mut self, reply: &'r Value, field: &str) -> Result<&'r str, String> {
        let token = reply[field].as_str().filter(|token| is_one_line(token));
        let token =
            token.ok_or_else(|| format!("the token service's reply has no usable `{field}`\nCheck `endpoint`."))?;
        self.conceal(token);
        Ok(token)
    }

    pub(super) fn conceal(&mut self, secret: &str) {
        self.secrets.push(secret.into());
    }

    /// Call this as soon as the thing exists, so that it is revoked even if the rest of the mint fails.
    pub(super) fn revoke_later(&self, call: Call, expires: Option<SystemTime>) {
        let mut revocations = lock(&self.revocations);
        revocations.retain(is_live);
        revocations.push((call, expires));
    }

    /// Newest first, since an older token may be what permits the call. `None` if nothing is left to revoke.
    pub async fn revoke(mut self) -> Option<Result<(), String>> {
        let mut calls = std::mem::take(&mut *lock(&self.revocations));
        calls.retain(is_live);
        let mut result = Ok(());
        for (call, _) in calls.iter().rev() {
            self.secrets.extend(call.secrets());
            result = result.and(call.send(&self.client, "").await.map(drop));
        }
        (!calls.is_empty()).then(|| result.map_err(|problem| self.explain(&problem)))
    }

    /// Fit to be shown and logged, and with the claims that a trust policy would have tested.
    pub fn explain(&self, problem: &str) -> String {
        let secrets: Vec<_> = self.secrets.iter().map(ExposeSecret::expose_secret).collect();
        let scrubbed = Scrubber::new(&secrets).map(|scrubber| scrubber.text(problem)).unwrap_or_else(|error| error);
        let shorten = |line: &str| {
            let words = line.split(' ').map(|word| if word.contains("********") { "***" } else { word });
            words.collect::<Vec<_>>().join(" ").chars().take(MAX_LINE).collect::<String>()
        };
        let claims = self.claims.iter().map(|Claims { issuer, subject, audience }| {
            format!("The identity token has issuer {issuer:?}, subject {subject:?} and audience {audience:?}.")
        });
        scrubbed.lines().map(shorten).chain(claims).collect::<Vec<_>>().join("\n")
    }
}

fn is_live((_, expires): &(Call, Option<SystemTime>)) -> bool {
    expires.is_none_or(|end| end > SystemTime::now())
}

/// From a number of seconds, which some services send as a string.
pub(super) fn expiry_in(seconds: &Value) -> Option<SystemTime> {
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok())?;
    Some(SystemTime::now() + Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(MAX_LIFE).min(MAX_LIFE))
}

/// From a time in RFC 3339.
pub(super) fn expiry_at(time: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339_weak(time.as_str()?).ok()
}

pub(super) fn assumed_expiry() -> SystemTime {
    SystemTime::now() + ASSUMED_LIFE
}
