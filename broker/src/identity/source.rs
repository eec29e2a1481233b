//! Chooses where this session's identity tokens come from, and fetches them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use policy::{Actor, word};
use profiles::{IdentitySource, Loaded, SecretSource};
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::actions::{self, Runner};
use super::{IdentityToken, Issuer, IssuerError};
use crate::upstream::Client;
use crate::{Keyring, Team, stored_key};

pub struct Identity(Source);

/// Files are read again for each token, so that a rotation reaches running sessions.
enum Source {
    Local(PathBuf),
    GithubActions(Runner),
    /// Made by someone else, each for its own audience.
    Given(Vec<SecretSource>),
    Server(Arc<Team>),
}

impl Identity {
    /// Whatever the profile's source is, these must stay outside.
    pub const RUNNER_VARIABLES: [&str; 2] = actions::VARIABLES;

    /// The first source that is present. A later failure never moves on to another.
    pub fn choose(loaded: &Loaded, keyring: &Keyring) -> Result<Self, String> {
        Self::first_of(loaded.profile.identity.sources(), loaded, Some(keyring))
    }

    /// What a job or a workspace is given by its platform, with which it proves itself to a team's server.
    pub(crate) fn of_platform(loaded: &Loaded) -> Result<Self, String> {
        let settings = &loaded.profile.identity;
        let named = [(IdentitySource::Env, settings.env.len()), (IdentitySource::File, settings.file.len())];
        let named: Vec<_> = named.into_iter().filter(|(_, places)| *places > 0).map(|(source, _)| source).collect();
        match Runner::of_this_job() {
            _ if !named.is_empty() => Self::first_of(&named, loaded, None),
            Some(runner) => Ok(Self(Source::GithubActions(runner))),
            None => Err("give `env` or `file` under [identity], or on GitHub `permissions: id-token: write`.".into()),
        }
    }

    fn first_of(sources: &[IdentitySource], loaded: &Loaded, keyring: Option<&Keyring>) -> Result<Self, String> {
        let (settings, issuer) =
            (&loaded.profile.identity, &keyring.map(|keyring| keyring.issuer.clone()).unwrap_or_default());
        let mut reasons = Vec::new();
        for source in sources {
            let found = match source {
                IdentitySource::Local => match Issuer::open(issuer) {
                    Err(error @ IssuerError::Missing) => Err(error.to_string()),
                    opened => {
                        Ok(opened.map(|_| Source::Local(issuer.to_owned())).map_err(|error| error.to_string())?)
                    }
                },
                IdentitySource::GithubActions => Runner::of_this_job().map(Source::GithubActions).ok_or_else(|| {
                    format!("this is no GitHub Actions job that can ask for a token\n{}", actions::ADVICE)
                }),
                IdentitySource::Env => given(settings.env.iter().cloned().map(SecretSource::Env))?,
                IdentitySource::File => given(settings.file.iter().cloned().map(SecretSource::File))?,
                IdentitySource::Server => {
                    let team = keyring.and_then(|keyring| keyring.team.clone());
                    team.map(Source::Server).ok_or_else(|| "the profile has no [server]".into())
                }
            };
            match found {
                Ok(source) => return Ok(Self(source)),
                Err(reason) if sources.len() == 1 => return Err(reason),
                Err(reason) => reasons.push(format!("{}: {}", word(source), reason.replace('\n', ". "))),
            }
        }
        Err(format!("none of the identity sources is present\n{}", reasons.join("\n")))
    }

    /// Only then can Stockade add claims of its own.
    pub fn is_local(&self) -> bool {
        matches!(self.0, Source::Local(_))
    }

    /// Fetching one again costs next to nothing, and may give a newer one.
    pub(crate) fn is_given(&self) -> bool {
        matches!(self.0, Source::Given(_))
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
            Source::Server(team) => team.identity_token(audience).await,
            Source::GithubActions(_) | Source::Given(_) => self.platform_token(audience, client).await,
        }
    }

    pub(crate) async fn platform_token(&self, audience: &str, client: &Client) -> Result<IdentityToken, String> {
        match &self.0 {
            Source::GithubActions(runner) => runner.token(audience, client).await,
            Source::Given(places) => for_audience(places, audience),
            Source::Local(_) | Source::Server(_) => Err("this identity is no platform's".into()),
        }
    }
}

/// The inner error says that the source is absent, and the outer one that it is broken.
fn given(places: impl Iterator<Item = SecretSource>) -> Result<Result<Source, String>, String> {
    let places: Vec<_> = places.collect();
    if !read_all(&places)?.is_empty() {
        return Ok(Ok(Source::Given(places)));
    }
    Ok(Err(absent(&places)))
}

fn absent(places: &[SecretSource]) -> String {
    let places: Vec<_> = places.iter().map(ToString::to_string).collect();
    format!("there is no identity token in {}\nHave the platform put one there.", places.join(" or "))
}

fn read_all(places: &[SecretSource]) -> Result<Vec<IdentityToken>, String> {
    let read = |place: &SecretSource| {
        let text = stored_key::read_in_place(place).transpose()?;
        Some(text.and_then(|text| IdentityToken::parse(text.expose_secret(), &place.to_string())))
    };
    places.iter().filter_map(read).collect()
}

/// A service that got a token meant for another could use it there.
fn for_audience(places: &[SecretSource], audience: &str) -> Result<IdentityToken, String> {
    let (mut fitting, others): (Vec<_>, Vec<_>) =
        read_all(places)?.into_iter().partition(|token| token.audiences().contains(&audience));
    fitting.sort_by_key(IdentityToken::expires);
    match fitting.pop() {
        Some(token) if token.expires().is_some_and(|end| end <= SystemTime::now()) => {
            Err("the identity token has expired\nHave the platform renew it, or give it a longer life.".into())
        }
        Some(token) => Ok(token),
        None if others.is_empty() => Err(absent(places)),
        None => Err(format!(
            "the identity token has the wrong audience: {:?} is wanted, and it has {:?}\n\
             Have the platform issue one for that, or change the credential's audience.",
            audience,
            others.iter().flat_map(IdentityToken::audiences).collect::<Vec<_>>().join(", ")
        )),
    }
}
