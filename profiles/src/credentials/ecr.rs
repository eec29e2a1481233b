//! `kind = "ecr"`, which has the keys of `aws`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Aws, CredentialKind};
use crate::error::KeyCheck;

/// The password of Amazon's container registry, fetched with an AWS credential.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Ecr(pub Aws);

impl CredentialKind for Ecr {
    fn name(&self) -> &'static str {
        "ecr"
    }

    fn check(&self) -> KeyCheck {
        self.0.check()
    }

    fn summary(&self) -> String {
        format!("a password of ECR, fetched with {}", self.0.summary())
    }

    fn is_narrowed(&self) -> bool {
        self.0.is_narrowed()
    }

    fn identity_audience(&self) -> Option<String> {
        self.0.identity_audience()
    }

    fn adds_claims(&self) -> bool {
        self.0.adds_claims()
    }

    fn ca(&self) -> Option<&PathBuf> {
        self.0.ca()
    }
}
