//! `kind = "aws"`: exchanges an identity token for a role's credential, narrowed by a session policy.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use http::{HeaderMap, Request};
use ledger::{Event, Mint};
use policy::Finding;
use profiles::Aws;
use secrecy::ExposeSecret;
use serde_json::json;

use super::lease::Lease;
use super::sigv4::{self, PLACEHOLDER_KEY_ID, Signature};
use super::{AttachError, Attached, Means, Provider, sts};
use crate::Issuer;
use crate::upstream::Body;

struct Role {
    name: String,
    settings: Aws,
    /// Read again for each mint, so that a rotation reaches running sessions.
    identity: PathBuf,
    lease: Lease<Credentials>,
}

pub(super) fn provider(name: &str, settings: &Aws, identity: &Path) -> Result<Option<Box<dyn Provider>>, String> {
    Issuer::open(identity).map_err(|error| error.to_string())?;
    let role =
        Role { name: name.to_owned(), settings: settings.clone(), identity: identity.to_owned(), lease: Lease::new() };
    Ok(Some(Box::new(role)))
}

impl Provider for Role {
    fn placeholders(&self) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ACCESS_KEY_ID", PLACEHOLDER_KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", "stockade-placeholder-the-gate-signs-again"),
            ("AWS_REGION", self.settings.region()),
            ("AWS_DEFAULT_REGION", self.settings.region()),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    fn screen(&self, headers: &HeaderMap) -> Option<Finding> {
        Signature::read(headers).err()
    }

    fn attach<'a>(
        &'a self,
        request: &'a mut Request<Body>,
        means: Means<'a>,
    ) -> Pin<Box<dyn Future<Output = Attached> + Send + 'a>> {
        Box::pin(async move {
            let credentials = self.lease.get(self.mint(means)).await;
            let credentials = credentials.map_err(|problem| AttachError::Mint { name: self.name.clone(), problem })?;
            sigv4::sign_again(request, credentials).await
        })
    }
}

impl Role {
    async fn mint(&self, Means { judge, upstream }: Means<'_>) -> Result<(Credentials, SystemTime), String> {
        let token =
            Issuer::open(&self.identity).and_then(|issuer| issuer.token(&judge.actor, self.settings.audience()));
        let token = token.map_err(|error| error.to_string())?;
        let policy = self.settings.session_policy();
        let reply = sts::client(&self.settings, upstream)
            .assume_role_with_web_identity()
            .role_arn(&self.settings.role)
            // CloudTrail shows this name, which leads back to the session's log.
            .role_session_name(format!("stockade-{}", judge.actor.session))
            .web_identity_token(token.expose_secret())
            .duration_seconds(self.settings.ttl().as_secs() as i32)
            .policy(policy.to_string())
            .send()
            .await
            // The sandbox reads this, and a service may quote what it was sent.
            .map_err(|error| sts::problem(&error).replace(token.expose_secret(), "[the identity token]"))?;

        let minted =
            reply.credentials.filter(|minted| !minted.access_key_id.is_empty() && !minted.secret_access_key.is_empty());
        let minted = minted.ok_or("the token service's reply holds no credential\nCheck `endpoint`.")?;
        let expires = SystemTime::try_from(minted.expiration).map_err(|error| error.to_string())?;
        let record = Mint {
            credential: self.name.clone(),
            kind: "aws".into(),
            scope: json!({"role": self.settings.role, "policy": policy}),
            expires: minted.expiration.to_string(),
        };
        judge.log.append(Event::Mint(record)).map_err(|error| error.to_string())?;
        let session_token = Some(minted.session_token);
        Ok((
            Credentials::new(minted.access_key_id, minted.secret_access_key, session_token, Some(expires), "stockade"),
            expires,
        ))
    }
}
