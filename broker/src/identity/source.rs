//! Chooses where this session's identity tokens come from, and fetches them.

use std::path::PathBuf;
use std::sync::Arc;

use policy::Actor;
use profiles::{IdentitySource, Loaded};
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::{Issuer, IssuerError};
use crate::platform::{self, IdentityToken, Platform};
use crate::upstream::Client;
use crate::{Launcher, Team};

/// Where keys and identities are found on this machine.
pub struct Keyring {
    pub issuer: PathBuf,
    pub launcher: Launcher,
    pub team: Option<Arc<Team>>,
}

pub struct Identity(Source);

enum Source {
    /// It is read again for each token, so that a rotation reaches running sessions.
    Local(PathBuf),
    Platform(Platform),
    Server(Arc<Team>),
}

impl Identity {
    /// Whatever the profile's source is, these must stay outside.
    pub const RUNNER_VARIABLES: [&str; 2] = platform::RUNNER_VARIABLES;

    /// The first source that is present. A later failure never moves on to another.
    pub fn choose(loaded: &Loaded, Keyring { issuer, team, .. }: &Keyring) -> Result<Self, String> {
        let settings = &loaded.profile.identity;
        let find = |source| match source {
            IdentitySource::Local => match Issuer::open(issuer) {
                Err(error @ IssuerError::Missing) => Ok(Err(error.to_string())),
                opened => opened.map(|_| Ok(Source::Local(issuer.clone()))).map_err(|error| error.to_string()),
            },
            IdentitySource::Server => {
                Ok(team.clone().map(Source::Server).ok_or_else(|| "the profile has no [server]".into()))
            }
            IdentitySource::GithubActions => Ok(Platform::of_this_job().map(Source::Platform)),
            IdentitySource::Env | IdentitySource::File => Ok(Platform::given(source, settings)?.map(Source::Platform)),
        };
        platform::first_present(settings.sources(), find).map(Self)
    }

    /// Only then can Stockade add claims of its own.
    pub fn is_local(&self) -> bool {
        matches!(self.0, Source::Local(_))
    }

    /// Fetching one again costs next to nothing, and may give a newer one.
    pub(crate) fn is_given(&self) -> bool {
        matches!(&self.0, Source::Platform(platform) if platform.is_given())
    }

    pub(crate) async fn token(
        &self,
        actor: &Actor,
        audience: &str,
        more_claims: Map<String, Value>,
        client: &Client,
    ) -> Result<IdentityToken, String> {
        match &self.0 {
            Source::Local(path) => {
                let token = Issuer::open(path).and_then(|issuer| issuer.token(actor, audience, more_claims));
                IdentityToken::parse(token.map_err(|error| error.to_string())?.expose_secret(), "the issuer's token")
            }
            Source::Server(team) => team.identity_token(audience).await.map_err(|error| error.to_string()),
            Source::Platform(platform) => platform.token(audience, client).await,
        }
    }
}
