//! A person's login at the team's OpenID Connect provider: the code flow, with PKCE.
//! One random secret in the browser's cookie gives the state, the nonce and the verifier, so any replica can finish it.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::Value;

use super::{IssuerCache, Person};
use crate::config::LoginProvider;
use crate::error::{Dependency, Forbidden, Result, ServerError};
use crate::fetch::{FetchError, Fetcher};
use crate::site::Site;

fn derived(purpose: &str, secret: &str) -> String {
    ledger::digest(format!("{purpose} {secret}").as_bytes())
}

fn form(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

fn callback(site: &Site) -> String {
    format!("{}/login/callback", site.url)
}

fn failed(cause: FetchError) -> ServerError {
    ServerError::Unavailable { what: Dependency::LoginProvider, cause: cause.into() }
}

/// Where to send the browser.
pub async fn begin(site: &Site, issuers: &IssuerCache, provider: &LoginProvider, secret: &str) -> Result<String> {
    let published = issuers.published(&provider.issuer, |_| true).await?;
    let endpoint = published.endpoint("authorization_endpoint").map_err(failed)?;
    let scopes = provider.scopes.as_ref().map_or("profile email groups".into(), |scopes| scopes.join(" "));
    let challenge = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret.as_bytes());
    let query = form(&[
        ("response_type", "code"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &callback(site)),
        ("scope", &format!("openid {}", scopes.replace("openid", "").trim())),
        ("state", &derived("state", secret)),
        ("nonce", &derived("nonce", secret)),
        ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
        ("code_challenge_method", "S256"),
    ]);
    Ok(format!("{endpoint}{}{query}", if endpoint.contains('?') { '&' } else { '?' }))
}

pub async fn finish(
    site: &Site,
    issuers: &IssuerCache,
    fetcher: &Fetcher,
    provider: &LoginProvider,
    secret: &str,
    state: &str,
    code: &str,
) -> Result<Person> {
    if state != derived("state", secret) {
        return Err(Forbidden::ForeignLogin.into());
    }
    let published = issuers.published(&provider.issuer, |_| true).await?;
    let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let login =
        BASE64_STANDARD.encode(format!("{}:{}", escaped(&provider.client_id), escaped(&provider.client_secret.value)));
    let request = Request::post(published.endpoint("token_endpoint").map_err(failed)?)
        .header(AUTHORIZATION, format!("Basic {login}"))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", &callback(site)),
        ("code_verifier", secret),
    ];
    let tokens = fetcher.json(request, form(&fields)).await.map_err(failed)?;
    let id_token = tokens["id_token"].as_str().unwrap_or_default();
    let mut claims = issuers.verify(&provider.issuer, None, id_token, &provider.client_id).await?;
    if claims["nonce"] != derived("nonce", secret) {
        return Err(Forbidden::ForeignLogin.into());
    }

    // Some providers keep the token small.
    let groups_claim = provider.groups_claim.as_deref().unwrap_or("groups");
    if let (Value::Null, Ok(url)) = (&claims[groups_claim], published.endpoint("userinfo_endpoint")) {
        let request = Request::get(url)
            .header(AUTHORIZATION, format!("Bearer {}", tokens["access_token"].as_str().unwrap_or_default()));
        let more = fetcher.json(request, String::new()).await.map_err(failed)?;
        claims = if more["sub"] == claims["sub"] { more } else { claims };
    }
    let text = |name: &str| claims[name].as_str().filter(|text| !text.is_empty());
    let groups = &claims[groups_claim];
    Ok(Person {
        id: format!("person:{}", text("sub").unwrap_or_default()),
        name: text("preferred_username").or(text("email")).or(text("sub")).unwrap_or_default().to_owned(),
        groups: groups
            .as_array()
            .into_iter()
            .flatten()
            .chain([groups])
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        is_administrator: false,
    })
}
