//! The providers: how each `kind` of credential is obtained. A new kind is one module, and one line in [`provider`].

mod agent_login;
mod attempt;
mod aws;
mod aws_login;
mod azure;
mod ecr;
mod error;
mod gcp;
mod github;
mod github_app;
mod kubernetes;
mod login_program;
mod octo_sts;
mod oidc;
mod ssh_key;
mod static_key;
mod sts;
mod token_exchange;
mod vault;

use std::time::SystemTime;

use async_trait::async_trait;
use ipc::TokenIssuer;
use profiles::{Credential, Ecr, Hosts};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub use self::agent_login::StoredLogin;
pub use self::attempt::{MintAttempt, MintContext, Revocations};
pub use self::aws_login::{FILE_VARIABLES as AWS_FILE_VARIABLES, VARIABLES as AWS_LOGIN_VARIABLES};
pub use self::error::MintError;
use crate::stored_key::{HostProgramFinder, KeyError};

#[async_trait]
pub trait Provider: Send + Sync {
    /// What the credential is narrowed by, for the log.
    fn scope(&self) -> Value;

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError>;

    /// What the service's usual clients look for inside.
    fn placeholders(&self, _stand_in: &str) -> Placeholders {
        Placeholders::default()
    }

    /// For clients that fetch a token before they use it: the gate's own reply at each URL.
    fn placeholder_replies(&self, _stand_in: &str) -> Vec<(String, Value)> {
        Vec::new()
    }

    fn issuer(&self) -> Option<TokenIssuer> {
        None
    }

    /// Whether git gets it as a Basic password, and not as a bearer token.
    fn is_a_git_password(&self) -> bool {
        false
    }

    /// Whether a mint leaves something to revoke.
    fn revokes(&self) -> bool {
        false
    }
}

/// What a provider is made from, beside its own settings.
pub struct ProviderInputs<'a> {
    pub name: &'a str,
    pub hosts: &'a Hosts,
    /// Its stored key, or an empty one if it has none.
    pub key: SecretString,
    pub launcher: &'a HostProgramFinder,
}

pub fn provider(credential: &Credential, inputs: ProviderInputs<'_>) -> Result<Box<dyn Provider>, KeyError> {
    Ok(match credential.clone() {
        Credential::Aws(settings) => Box::new(aws::AwsRole::new(settings, &inputs)),
        Credential::GithubApp(settings) => Box::new(github_app::GithubAppProvider::new(settings, &inputs.key)?),
        Credential::OctoSts(settings) => Box::new(octo_sts::OctoStsProvider::new(settings, &inputs)),
        Credential::Ecr(Ecr(settings)) => Box::new(ecr::EcrLogin(aws::AwsRole::new(settings, &inputs))),
        Credential::Kubernetes(settings) => Box::new(kubernetes::ClusterLogin::new(settings, &inputs)),
        Credential::Gcp(settings) => Box::new(gcp::GoogleToken { settings, launcher: inputs.launcher.clone() }),
        Credential::Azure(settings) => Box::new(azure::EntraToken { settings, launcher: inputs.launcher.clone() }),
        Credential::TokenExchange(settings) => {
            Box::new(token_exchange::TokenExchangeProvider::new(settings, inputs.key))
        }
        Credential::Vault(settings) => Box::new(settings),
        Credential::Oidc(settings) => Box::new(settings),
        Credential::Static(settings) => Box::new(static_key::StaticKey::new(settings, inputs)?),
        Credential::Login(settings) => Box::new(settings),
        Credential::Ssh(settings) => Box::new(ssh_key::SshKey::new(&settings, &inputs.key)?),
    })
}

pub struct Minted {
    pub secret: Secret,
    /// With none, it serves for the whole session.
    pub expires: Option<SystemTime>,
    /// Ask for it again at each use.
    pub is_volatile: bool,
}

pub enum Secret {
    /// With a user's name, it is that user's password.
    Token {
        value: SecretString,
        user: Option<String>,
    },
    AwsKeys(aws_credential_types::Credentials),
    /// The host's client certificate, which the gate presents by itself.
    Certificate,
    /// With none, the agent signs.
    SshKey(Option<std::sync::Arc<russh::keys::PrivateKey>>),
}

impl Minted {
    fn token(value: &str, expires: Option<SystemTime>) -> Self {
        Self { secret: Secret::Token { value: value.into(), user: None }, expires, is_volatile: false }
    }
}

impl Secret {
    /// Each part that must not come back in a reply.
    pub fn texts(&self) -> Vec<&str> {
        match self {
            Self::Token { value, .. } => vec![value.expose_secret()],
            Self::AwsKeys(keys) => [keys.secret_access_key()].into_iter().chain(keys.session_token()).collect(),
            Self::Certificate | Self::SshKey(_) => Vec::new(),
        }
    }
}

/// All that the sandbox has in place of credentials.
#[derive(Default)]
pub struct Placeholders {
    pub variables: Vec<(String, String)>,
    /// By path, with their text.
    pub files: Vec<(String, String)>,
    /// By the credential's name: what stands for it.
    pub stand_ins: Vec<(String, String)>,
}

impl Placeholders {
    const FOLDER: &str = "/run/stockade/placeholders";

    fn of(variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        Self { variables, ..Self::default() }
    }

    fn with_file(mut self, path: &str, text: impl ToString) -> Self {
        self.files.push((path.to_owned(), text.to_string()));
        self
    }
}
