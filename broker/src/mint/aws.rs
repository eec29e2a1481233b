//! `kind = "aws"`: a role's keys, narrowed by a session policy. The role trusts the identity token, or the user's login.

use std::time::SystemTime;

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_sdk_sts::types::{self, Tag};
use ipc::PLACEHOLDER_KEY_ID;
use profiles::Aws;
use serde_json::{Map, Value, json};

use super::{MintAttempt, MintError, Minted, Placeholders, Provider, ProviderInputs, Secret, aws_login, sts};
use crate::stored_key::{HostProgramFinder, is_one_line};

const IDENTITY_ADVICE: &str = "Check that the role trusts the identity token, and that the exported keys are \
    published. `stockade identity setup` prints the trust policy.";
const LOGIN_ADVICE: &str = "Check that your login is current, and that the role trusts it. \
    `stockade identity setup` prints the trust policy.";

pub struct AwsRole {
    settings: Aws,
    launcher: HostProgramFinder,
}

impl AwsRole {
    pub fn new(settings: Aws, inputs: &ProviderInputs<'_>) -> Self {
        Self { settings, launcher: inputs.launcher.clone() }
    }

    async fn assume_with_identity(&self, attempt: &mut MintAttempt) -> Result<Option<types::Credentials>, MintError> {
        let Aws { role, tags, source_identity, .. } = &self.settings;
        // This call takes both from the token alone.
        let mut claims = Map::new();
        if !tags.is_empty() {
            let tags: Map<_, _> = tags.iter().map(|(key, value)| (key.clone(), json!([value]))).collect();
            claims.insert("https://aws.amazon.com/tags".into(), json!({"principal_tags": tags}));
        }
        claims.extend(
            source_identity.as_ref().map(|name| ("https://aws.amazon.com/source_identity".into(), json!(name))),
        );
        let token = attempt.identity_with(claims).await?;
        let reply = sts::client(&self.settings, &attempt.client, None)
            .assume_role_with_web_identity()
            .role_arn(role)
            .role_session_name(session_name(attempt))
            .web_identity_token(token.expose())
            .duration_seconds(self.settings.ttl().as_secs() as i32)
            .policy(self.settings.session_policy().to_string())
            .send()
            .await;
        Ok(reply.map_err(|error| sts::mint_error(&error, IDENTITY_ADVICE))?.credentials)
    }

    async fn assume_with_login(
        &self,
        login: &str,
        attempt: &mut MintAttempt,
    ) -> Result<Option<types::Credentials>, MintError> {
        let Aws { role, tags, source_identity, external_id, .. } = &self.settings;
        let keys = aws_login::keys(login, &self.launcher).await?;
        for text in Secret::AwsKeys(keys.clone()).texts() {
            attempt.add_secret(text);
        }
        let tags = tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let tags = tags.collect::<Result<Vec<_>, _>>().map_err(|error| MintError::AwsSdk(error.into()))?;
        let reply = sts::client(&self.settings, &attempt.client, Some(keys))
            .assume_role()
            .role_arn(role)
            .role_session_name(session_name(attempt))
            .duration_seconds(self.settings.ttl().as_secs() as i32)
            .policy(self.settings.session_policy().to_string())
            .set_tags(Some(tags).filter(|tags| !tags.is_empty()))
            .set_source_identity(source_identity.clone())
            .set_external_id(external_id.clone())
            .send()
            .await;
        Ok(reply.map_err(|error| sts::mint_error(&error, LOGIN_ADVICE))?.credentials)
    }
}

/// CloudTrail shows this name, which leads back to the session's log.
fn session_name(attempt: &MintAttempt) -> String {
    format!("stockade-{}", attempt.context.actor.session)
}

#[async_trait]
impl Provider for AwsRole {
    fn scope(&self) -> Value {
        let Aws { role, tags, source_identity, login, .. } = &self.settings;
        let policy = self.settings.session_policy();
        json!({"role": role, "policy": policy, "tags": tags, "source_identity": source_identity, "login": login})
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let minted = match &self.settings.login {
            Some(login) => self.assume_with_login(login, attempt).await?,
            None => self.assume_with_identity(attempt).await?,
        };
        let is_whole = |keys: &types::Credentials| {
            [&keys.access_key_id, &keys.secret_access_key, &keys.session_token].iter().all(|text| is_one_line(text))
        };
        let keys = minted.filter(is_whole).ok_or(MintError::NoCredential)?;
        let expires = Some(SystemTime::try_from(keys.expiration).map_err(|error| MintError::AwsSdk(error.into()))?);
        let keys =
            Credentials::new(keys.access_key_id, keys.secret_access_key, Some(keys.session_token), None, "stockade");
        Ok(Minted { secret: Secret::AwsKeys(keys), expires, is_volatile: false })
    }

    fn placeholders(&self, _: &str) -> Placeholders {
        Placeholders::of(&[
            ("AWS_ACCESS_KEY_ID", PLACEHOLDER_KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", "stockade-placeholder-the-gate-signs-again"),
            ("AWS_REGION", self.settings.region()),
            ("AWS_DEFAULT_REGION", self.settings.region()),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
    }
}
