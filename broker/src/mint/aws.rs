//! `kind = "aws"`: temporary keys, narrowed by a session policy. They are a role's, which trusts the identity token or
//! the user's login, or else that login's own.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_sdk_sts::types::{self, Tag};
use ipc::PLACEHOLDER_KEY_ID;
use profiles::Aws;
use serde_json::{Map, Value, json};

use super::attempt::assumed_expiry;
use super::{MintAttempt, MintError, Minted, Placeholders, Provider, ProviderInputs, Secret, aws_login, sts};
use crate::stored_key::{HostProgramFinder, is_one_line};

const IDENTITY_ADVICE: &str = "Check that the role trusts the identity token, and that the exported keys are \
    published. `stockade identity setup` prints the trust policy.";
const LOGIN_ADVICE: &str = "Check that your login is current, and that the role trusts it. \
    `stockade identity setup` prints the trust policy.";

const OWN_KEYS_ADVICE: &str = "Check that your login is current, and may call sts:GetFederationToken.";

/// AWS gives no more to a role that is assumed with temporary keys, such as those of single sign-on.
const MAX_CHAINED_TTL: Duration = Duration::from_hours(1);
/// Of a federated user's name.
const MAX_NAME: usize = 32;

pub struct AwsRole {
    pub(super) settings: Aws,
    launcher: HostProgramFinder,
}

impl AwsRole {
    pub fn new(settings: Aws, inputs: &ProviderInputs<'_>) -> Self {
        Self { settings, launcher: inputs.launcher.clone() }
    }

    fn policy(&self) -> Option<String> {
        self.settings.session_policy().map(|policy| policy.to_string())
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
            .set_role_arn(role.clone())
            .role_session_name(session_name(attempt))
            .web_identity_token(token.expose())
            .duration_seconds(self.settings.ttl().as_secs() as i32)
            .set_policy(self.policy())
            .send()
            .await;
        Ok(reply.map_err(|error| sts::mint_error(&error, IDENTITY_ADVICE))?.credentials)
    }

    async fn assume_with_login(
        &self,
        keys: Credentials,
        attempt: &mut MintAttempt,
    ) -> Result<Option<types::Credentials>, MintError> {
        let Aws { role, tags, source_identity, external_id, .. } = &self.settings;
        let ttl = self.settings.ttl().min(if keys.session_token().is_some() { MAX_CHAINED_TTL } else { Duration::MAX });
        let tags = tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let tags = tags.collect::<Result<Vec<_>, _>>().map_err(|error| MintError::AwsSdk(error.into()))?;
        let reply = sts::client(&self.settings, &attempt.client, Some(keys))
            .assume_role()
            .set_role_arn(role.clone())
            .role_session_name(session_name(attempt))
            .duration_seconds(ttl.as_secs() as i32)
            .set_policy(self.policy())
            .set_tags(Some(tags).filter(|tags| !tags.is_empty()))
            .set_source_identity(source_identity.clone())
            .set_external_id(external_id.clone())
            .send()
            .await;
        Ok(reply.map_err(|error| sts::mint_error(&error, LOGIN_ADVICE))?.credentials)
    }

    /// For a login with lasting keys, which must not reach the gate.
    async fn make_temporary(
        &self,
        keys: Credentials,
        attempt: &MintAttempt,
    ) -> Result<Option<types::Credentials>, MintError> {
        let (client, seconds) =
            (sts::client(&self.settings, &attempt.client, Some(keys)), self.settings.ttl().as_secs() as i32);
        let Some(policy) = self.policy() else {
            let reply = client.get_session_token().duration_seconds(seconds).send().await;
            return Ok(reply.map_err(|error| sts::mint_error(&error, OWN_KEYS_ADVICE))?.credentials);
        };
        let name = format!("{:.MAX_NAME$}", session_name(attempt));
        let reply = client.get_federation_token().name(name).policy(policy).duration_seconds(seconds).send().await;
        Ok(reply.map_err(|error| sts::mint_error(&error, OWN_KEYS_ADVICE))?.credentials)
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
            Some(login) => {
                let keys = aws_login::keys(login, &self.launcher).await?;
                Secret::AwsKeys(keys.clone()).texts().into_iter().for_each(|text| attempt.add_secret(text));
                match (&self.settings.role, keys.session_token()) {
                    (Some(_), _) => self.assume_with_login(keys, attempt).await?,
                    (None, None) => self.make_temporary(keys, attempt).await?,
                    (None, Some(_)) if self.policy().is_some() => {
                        return Err(MintError::CannotNarrow { profile: login.clone() });
                    }
                    (None, Some(_)) => {
                        let expires = Some(keys.expiry().unwrap_or_else(assumed_expiry));
                        return Ok(Minted { secret: Secret::AwsKeys(keys), expires, is_volatile: false });
                    }
                }
            }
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
