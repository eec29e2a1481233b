//! Verifies the tokens of the issuers that the configuration names, with keys that it fetches and keeps for a while.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Validation};
use profiles::ServiceUrl;
use serde_json::Value;

use crate::app::App;
use crate::config::usable_keys;
use crate::fault::{Fault, Result};

const FRESH_FOR: Duration = Duration::from_mins(10);

/// While the issuer cannot be reached.
const USABLE_FOR: Duration = Duration::from_hours(24);

/// A stranger's tokens cannot make the server fetch more often than this.
const FETCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Issuers(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Known>>>>);

#[derive(Default)]
struct Known {
    published: Option<Arc<Published>>,
    last_try: Option<Instant>,
    problem: String,
}

pub struct Published {
    pub discovery: Value,
    keys: Vec<Jwk>,
    fetched: Instant,
}

impl Published {
    /// One of the discovery document's URLs.
    pub fn endpoint(&self, name: &str) -> Result<&str, String> {
        endpoint(&self.discovery, name)
    }
}

fn endpoint<'d>(discovery: &'d Value, name: &str) -> Result<&'d str, String> {
    let url = discovery[name].as_str().ok_or_else(|| format!("its discovery document has no {name}"))?;
    url.split('?').next().unwrap_or(url).parse::<ServiceUrl>().map(|_| url)
}

impl Issuers {
    /// Returns the claims.
    pub async fn verify(
        &self,
        app: &App,
        issuer: &ServiceUrl,
        given: Option<&[Jwk]>,
        token: &str,
        audience: &str,
    ) -> Result<Value> {
        let refuse = |cause: &str| Fault::stranger(format!("the identity token is refused: {cause}"));
        let header = jsonwebtoken::decode_header(token).map_err(|_| refuse("it is no JWT"))?;
        let pick =
            |keys: &[Jwk]| keys.iter().find(|key| header.kid.is_none() || key.common.key_id == header.kid).cloned();
        let key = match given {
            Some(keys) => pick(keys),
            None => pick(&self.published(app, issuer, |known| pick(&known.keys).is_some()).await?.keys),
        };
        let key = key
            .and_then(|key| DecodingKey::from_jwk(&key).ok())
            .ok_or_else(|| refuse("its issuer does not publish its key"))?;
        // The library refuses an algorithm of another family than the key's.
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[issuer.as_str().to_owned(), format!("{}/", issuer.as_str())]);
        validation.set_audience(&[audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.validate_nbf = true;
        jsonwebtoken::decode(token, &key, &validation).map(|token| token.claims).map_err(|cause| match cause.kind() {
            ErrorKind::ExpiredSignature => refuse("it has expired\nHave the platform renew it."),
            ErrorKind::InvalidAudience => refuse(&format!("it is for another audience\nAsk for one for {audience}.")),
            _ => refuse(&cause.to_string()),
        })
    }

    /// Fetched again if it is old, or will not do.
    pub async fn published(
        &self,
        app: &App,
        issuer: &ServiceUrl,
        will_do: impl Fn(&Published) -> bool,
    ) -> Result<Arc<Published>> {
        let entry = Arc::clone(
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(issuer.as_str().into()).or_default(),
        );
        let mut known = entry.lock().await;
        let is_good = known.published.as_ref().is_some_and(|old| old.fetched.elapsed() < FRESH_FOR && will_do(old));
        if !is_good && known.last_try.is_none_or(|last| last.elapsed() > FETCH_PAUSE) {
            match fetch(app, issuer.as_str()).await {
                Ok(published) => known.published = Some(Arc::new(published)),
                Err(problem) => known.problem = problem,
            }
            known.last_try = Some(Instant::now());
        }
        let usable = known.published.clone().filter(|published| published.fetched.elapsed() < USABLE_FOR);
        usable.ok_or_else(|| Fault::unavailable(&format!("the issuer {}", issuer.as_str()), &known.problem))
    }
}

async fn fetch(app: &App, issuer: &str) -> Result<Published, String> {
    let get = |url: &str| app.fetch_json(http::Request::get(url), String::new());
    let discovery = get(&format!("{issuer}/{}", ledger::TokenKey::DISCOVERY)).await?;
    if discovery["issuer"].as_str().map(|named| named.trim_end_matches('/')) != Some(issuer) {
        return Err(format!("it calls itself {:.200}", discovery["issuer"].to_string()));
    }
    let keys = usable_keys(&get(endpoint(&discovery, "jwks_uri")?).await?);
    Ok(Published { discovery, keys, fetched: Instant::now() })
}
