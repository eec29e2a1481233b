//! `kind = "vault"`: a JWT login, then one secret. The login's own token never goes anywhere but to Vault.

use async_trait::async_trait;
use http::StatusCode;
use profiles::Vault;
use serde_json::{Value, json};

use super::attempt::{assumed_expiry, expiry_in};
use super::{MintAttempt, MintError, Minted, Provider, Secret};
use crate::stored_key::is_one_line;
use crate::token_service::ServiceRequest;

const LOGIN_ADVICE: &str = "Check `role` and `mount`, and that the role's bound audience and subject fit the identity \
    token. `stockade identity setup` prints them.";
const READ_ADVICE: &str = "Check `path`, and that the role's policy can read it. Version 2 of the key-value store \
    has data/ after its mount.";

#[async_trait]
impl Provider for Vault {
    fn scope(&self) -> Value {
        json!({"role": self.role, "path": self.path, "field": self.field})
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let url = |path: &str| format!("{}/v1/{path}", self.endpoint.as_str());
        // A standby that is behind answers 412.
        let prepare = |call: ServiceRequest| {
            let call = call.retrying(|status, _| status == StatusCode::PRECONDITION_FAILED);
            match &self.namespace {
                Some(namespace) => call.header("x-vault-namespace", namespace),
                None => call,
            }
        };
        let asked = json!({"role": self.role, "jwt": attempt.identity().await?.expose()});
        let login = ServiceRequest::json(url(&format!("auth/{}/login", self.mount())), &asked);
        let login = attempt.call(prepare(login), LOGIN_ADVICE).await?;
        let token = attempt.token_in(&login["auth"], "client_token")?;
        let logged_in = |call| prepare(call).header("x-vault-token", token);
        let login_ends = lease_end(&login["auth"]);
        // A batch token cannot be revoked, and is not stored.
        if !token.starts_with("hvb.") && !token.starts_with("b.") {
            attempt
                .revoke_later(logged_in(ServiceRequest::json(url("auth/token/revoke-self"), &json!({}))), login_ends);
        }

        let reply = attempt.call(logged_in(ServiceRequest::get(url(&self.path))), READ_ADVICE).await?;
        // A lease ends with the login that made it.
        let expires = login_ends.into_iter().chain(lease_end(&reply)).min();
        if let Some(lease) = reply["lease_id"].as_str().filter(|lease| !lease.is_empty()) {
            // Without the right to this, the lease goes a moment later, with the login.
            let call = ServiceRequest::json(url(&format!("sys/leases/revoke/{lease}")), &json!({"sync": true}));
            attempt.revoke_later(logged_in(call).tolerating(StatusCode::FORBIDDEN), expires);
        }
        let user = self.user_field.as_ref().map(|name| field(&reply, name).map(str::to_owned)).transpose()?;
        if user.as_ref().is_some_and(|user| user.contains(':')) {
            return Err(MintError::ColonInUser);
        }
        let secret = Secret::Token { value: field(&reply, &self.field)?.into(), user };
        Ok(Minted { secret, expires: Some(expires.unwrap_or_else(assumed_expiry)), is_volatile: false })
    }

    fn is_a_git_password(&self) -> bool {
        true
    }

    fn revokes(&self) -> bool {
        true
    }
}

/// To Vault, 0 means no lease.
fn lease_end(reply: &Value) -> Option<std::time::SystemTime> {
    expiry_in(&reply["lease_duration"]).filter(|_| reply["lease_duration"] != 0)
}

fn field<'r>(reply: &'r Value, name: &str) -> Result<&'r str, MintError> {
    let is_versioned = reply["data"]["data"].is_object() && reply["data"]["metadata"].is_object();
    let fields = if is_versioned { &reply["data"]["data"] } else { &reply["data"] };
    fields[name].as_str().map(str::trim).filter(|value| is_one_line(value)).ok_or_else(|| {
        let known: Vec<_> = fields.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
        MintError::NoField { name: name.into(), known: known.join(", ") }
    })
}
