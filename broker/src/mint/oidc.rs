//! `kind = "oidc"`: the identity token itself, for a service that verifies it.

use async_trait::async_trait;
use profiles::Oidc;
use serde_json::{Value, json};

use super::attempt::assumed_expiry;
use super::{MintAttempt, MintError, Minted, Provider};
use crate::Identity;

#[async_trait]
impl Provider for Oidc {
    fn scope(&self) -> Value {
        json!({"audience": self.audience})
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let token = attempt.identity().await?;
        let minted = Minted::token(token.expose(), Some(token.expires().unwrap_or_else(assumed_expiry)));
        Ok(Minted { is_volatile: attempt.context.identity.as_ref().is_some_and(Identity::is_given), ..minted })
    }
}
