//! `kind = "token-exchange"`: RFC 8693, with revocation by RFC 7009.

use async_trait::async_trait;
use profiles::TokenExchange;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::attempt::{assumed_expiry, expiry_in};
use super::{MintAttempt, MintError, Minted, Provider};
use crate::token_service::ServiceRequest;

pub const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";
pub const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

const ADVICE: &str =
    "Check that the service trusts the identity token, and offers this `audience`, `resource` and `scope`.";

/// The fields that every exchange has.
pub fn exchange_fields<'a>(subject: &'a str, subject_type: &'a str) -> Vec<(&'a str, &'a str)> {
    vec![
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("subject_token", subject),
        ("subject_token_type", subject_type),
        ("requested_token_type", ACCESS_TOKEN),
    ]
}

pub struct TokenExchangeProvider {
    settings: TokenExchange,
    client_secret: SecretString,
}

impl TokenExchangeProvider {
    pub fn new(settings: TokenExchange, client_secret: SecretString) -> Self {
        Self { settings, client_secret }
    }

    fn as_client<'a>(&'a self, url: &str, mut fields: Vec<(&'a str, &'a str)>) -> ServiceRequest {
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match (self.settings.client_id.as_deref(), self.client_secret.expose_secret()) {
            (id, "") | (id @ None, _) => {
                fields.extend(id.map(|id| ("client_id", id)));
                ServiceRequest::form(url.to_owned(), &fields)
            }
            (Some(id), secret) => ServiceRequest::form(url.to_owned(), &fields).basic(&encode(id), &encode(secret)),
        }
    }
}

#[async_trait]
impl Provider for TokenExchangeProvider {
    fn scope(&self) -> Value {
        let TokenExchange { audience, resource, scope, .. } = &self.settings;
        json!({"audience": **audience, "resource": **resource, "scope": **scope})
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let settings = &self.settings;
        attempt.add_secret(self.client_secret.expose_secret());
        let identity = attempt.identity().await?;
        let scope = settings.scope.join(" ");
        let mut fields = exchange_fields(identity.expose(), settings.subject_token_type.as_deref().unwrap_or(JWT));
        fields.extend(settings.audience.iter().map(|audience| ("audience", audience.as_str())));
        fields.extend(settings.resource.iter().map(|resource| ("resource", resource.as_str())));
        fields.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));

        let call = self.as_client(settings.endpoint.as_typed(), fields);
        let reply = attempt.call(call.retrying(|_, reason| reason.contains("temporarily_unavailable")), ADVICE).await?;
        let token = attempt.token_in(&reply, "access_token")?;
        let stated = expiry_in(&reply["expires_in"]);
        if let Some(url) = &settings.revocation_endpoint {
            let call = self.as_client(url.as_typed(), vec![("token", token), ("token_type_hint", "access_token")]);
            attempt.revoke_later(call, stated);
        }
        let was_asked = |granted: &&str| scope.is_empty() || scope.split(' ').any(|asked| asked == *granted);
        if let Some(extra) = reply["scope"].as_str().unwrap_or_default().split_whitespace().find(|s| !was_asked(s)) {
            return Err(MintError::ExcessScope { extra: extra.into() });
        }
        Ok(Minted::token(token, Some(stated.unwrap_or_else(assumed_expiry))))
    }

    fn revokes(&self) -> bool {
        self.settings.revocation_endpoint.is_some()
    }
}
