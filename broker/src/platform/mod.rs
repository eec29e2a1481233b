//! The identity that a CI job or a cloud workspace is given by its platform.

mod actions;
mod error;
mod token;

use std::time::SystemTime;

use net::BoxError;
use profiles::{IdentitySource, SecretSource};
use secrecy::ExposeSecret;

use self::actions::Runner;
pub use self::actions::VARIABLES as RUNNER_VARIABLES;
pub use self::error::PlatformError;
pub use self::token::IdentityToken;
use crate::stored_key;
use crate::upstream::Client;

pub enum Platform {
    GithubActions(Runner),
    /// Each for its own audience. They are read again for each token, so that a renewal reaches running sessions.
    Given(Vec<SecretSource>),
}

/// The inner error says that a source is absent, and the outer one that it is broken.
pub type RunnerPresence<T, E> = Result<Result<T, E>, E>;

pub fn first_present<T, E>(
    sources: &[IdentitySource],
    find: impl Fn(IdentitySource) -> RunnerPresence<T, E>,
) -> Result<T, E>
where
    E: From<PlatformError> + Into<BoxError>,
{
    let mut reasons = Vec::new();
    for &source in sources {
        match find(source)? {
            Err(reason) if sources.len() > 1 => reasons.push((source, reason.into())),
            found => return found,
        }
    }
    Err(PlatformError::NoSource(reasons).into())
}

impl Platform {
    /// With which a workload proves itself to a team's server.
    pub fn for_a_server(settings: &profiles::IdentitySettings) -> Result<Self, PlatformError> {
        let named = [(IdentitySource::Env, settings.env.len()), (IdentitySource::File, settings.file.len())];
        let named: Vec<_> = named.into_iter().filter(|(_, places)| *places > 0).map(|(source, _)| source).collect();
        match named.is_empty() {
            true => Self::of_this_job().map_err(|_| PlatformError::NotConfigured),
            false => first_present(&named, |source| Self::given(source, settings)),
        }
    }

    pub fn of_this_job() -> Result<Self, PlatformError> {
        Runner::of_this_job().map(Self::GithubActions).ok_or(PlatformError::NotAnActionsJob)
    }

    /// In the variables or the files that `settings` names.
    pub fn given(source: IdentitySource, settings: &profiles::IdentitySettings) -> RunnerPresence<Self, PlatformError> {
        let places: Vec<_> = match source {
            IdentitySource::Env => settings.env.iter().cloned().map(SecretSource::Env).collect(),
            _ => settings.file.iter().cloned().map(SecretSource::File).collect(),
        };
        Ok(if read_all(&places)?.is_empty() { Err(PlatformError::NoToken(places)) } else { Ok(Self::Given(places)) })
    }

    /// Fetching a token again then costs next to nothing, and may give a newer one.
    pub fn is_given(&self) -> bool {
        matches!(self, Self::Given(_))
    }

    pub fn is_never_renewed(&self) -> bool {
        matches!(self, Self::Given(places) if places.iter().all(|place| matches!(place, SecretSource::Env(_))))
    }

    pub async fn token(&self, audience: &str, client: &Client) -> Result<IdentityToken, PlatformError> {
        match self {
            Self::GithubActions(runner) => runner.token(audience, client).await,
            Self::Given(places) => for_audience(places, audience),
        }
    }
}

fn read_all(places: &[SecretSource]) -> Result<Vec<IdentityToken>, PlatformError> {
    let read = |place: &SecretSource| {
        let text = stored_key::read_in_place(place).map_err(PlatformError::Unreadable).transpose()?;
        Some(text.and_then(|text| IdentityToken::parse(text.expose_secret(), &place.to_string())))
    };
    places.iter().filter_map(read).collect()
}

/// A service that got a token meant for another could use it there.
fn for_audience(places: &[SecretSource], audience: &str) -> Result<IdentityToken, PlatformError> {
    let (mut fitting, others): (Vec<_>, Vec<_>) =
        read_all(places)?.into_iter().partition(|token| token.audiences().contains(&audience));
    fitting.sort_by_key(IdentityToken::expires);
    match fitting.pop() {
        Some(token) if token.expires().is_some_and(|end| end <= SystemTime::now()) => Err(PlatformError::Expired),
        Some(token) => Ok(token),
        None if others.is_empty() => Err(PlatformError::NoToken(places.to_vec())),
        None => Err(PlatformError::WrongAudience {
            wanted: audience.into(),
            found: others.iter().flat_map(IdentityToken::audiences).collect::<Vec<_>>().join(", "),
        }),
    }
}
