//! Chooses where this session's identity tokens come from, and fetches them.

use std::path::PathBuf;
use std::sync::Arc;

use net::BoxError;
use policy::Actor;
use profiles::{IdentitySource, Loaded};
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::{Issuer, IssuerError};
use crate::platform::{self, IdentityToken, Platform, PlatformError};
use crate::upstream::Client;
use crate::{HostProgramFinder, Team};

/// Where keys and identities are found on this machine.
pub struct Keyring {
    pub issuer: PathBuf,
    pub launcher: HostProgramFinder,
    /// Whether a session could have written this file.
    pub is_exposed: Box<dyn Fn(&std::path::Path) -> bool + Send + Sync>,
    pub team: Option<Arc<Team>>,
}

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("the profile has no [server]")]
    NoServer,
    #[error("this session has no identity")]
    NoIdentity,
    #[error(transparent)]
    Issuer(#[from] IssuerError),
    #[error(transparent)]
    Platform(#[from] PlatformError),
    #[error("{0}")]
    Server(BoxError),
}

pub struct Identity(TokenSource);

enum TokenSource {
    /// It is read again for each token, so that a rotation reaches running sessions.
    Local(PathBuf),
    Platform(Platform),
    Server(Arc<Team>),
}

impl Identity {
    /// Whatever the profile's source is, these must stay outside.
    pub const RUNNER_VARIABLES: [&str; 2] = platform::RUNNER_VARIABLES;

    /// The first source that is present. A later failure never moves on to another.
    pub fn choose(loaded: &Loaded, Keyring { issuer, team, .. }: &Keyring) -> Result<Self, IdentityError> {
        let settings = &loaded.profile.identity;
        let find = |source| match source {
            IdentitySource::Local => match Issuer::open(issuer) {
                Err(error @ IssuerError::Missing) => Ok(Err(error.into())),
                opened => opened.map(|_| Ok(TokenSource::Local(issuer.clone()))).map_err(IdentityError::Issuer),
            },
            IdentitySource::Server => Ok(team.clone().map(TokenSource::Server).ok_or(IdentityError::NoServer)),
            IdentitySource::GithubActions => Ok(Platform::of_this_job().map(TokenSource::Platform).map_err(Into::into)),
            IdentitySource::Env | IdentitySource::File => {
                Ok(Platform::given(source, settings)?.map(TokenSource::Platform).map_err(Into::into))
            }
        };
        platform::first_present(settings.sources(), find).map(Self)
    }

    /// Only then can Stockade add claims of its own.
    pub fn is_local(&self) -> bool {
        matches!(self.0, TokenSource::Local(_))
    }

    /// Fetching one again costs next to nothing, and may give a newer one.
    pub(crate) fn is_given(&self) -> bool {
        matches!(&self.0, TokenSource::Platform(platform) if platform.is_given())
    }

    pub(crate) async fn token(
        &self,
        actor: &Actor,
        audience: &str,
        more_claims: Map<String, Value>,
        client: &Client,
    ) -> Result<IdentityToken, IdentityError> {
        match &self.0 {
            TokenSource::Local(path) => {
                let token = Issuer::open(path).and_then(|issuer| issuer.token(actor, audience, more_claims));
                Ok(IdentityToken::parse(token?.expose_secret(), "the issuer's token")?)
            }
            TokenSource::Server(team) => {
                team.identity_token(audience).await.map_err(|error| IdentityError::Server(error.into()))
            }
            TokenSource::Platform(platform) => Ok(platform.token(audience, client).await?),
        }
    }
}
