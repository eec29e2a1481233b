//! Asks a GitHub Actions runner for a token.

use profiles::ServiceUrl;
use secrecy::{ExposeSecret, SecretString};

use super::error::ACTIONS_ADVICE;
use super::{IdentityToken, PlatformError};
use crate::token_service::{ServiceRequest, query};
use crate::upstream::Client;

/// Together they mint a token for any audience.
pub const VARIABLES: [&str; 2] = ["ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"];

pub struct Runner {
    url: String,
    token: SecretString,
}

impl Runner {
    pub fn of_this_job() -> Option<Self> {
        let [url, token] = VARIABLES.map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
        Some(Self { url: url?, token: token?.into() })
    }

    pub async fn token(&self, audience: &str, client: &Client) -> Result<IdentityToken, PlatformError> {
        let (service, separator) = self.url.split_once('?').map_or((&*self.url, '?'), |(service, _)| (service, '&'));
        service.parse::<ServiceUrl>().map_err(|cause| PlatformError::RunnerUrl { variable: VARIABLES[0], cause })?;
        let call = ServiceRequest::get(format!("{}{separator}{}", self.url, query(&[("audience", audience)])));
        let reply = call.bearer(self.token.expose_secret()).send(client, ACTIONS_ADVICE).await;
        let reply = reply
            .map_err(|problem| PlatformError::Runner(problem.to_string().replace(self.token.expose_secret(), "***")))?;
        IdentityToken::parse(reply["value"].as_str().unwrap_or_default(), "the runner's reply")
    }
}
