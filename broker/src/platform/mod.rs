//! The identity that a CI job or a cloud workspace is given by its platform.

mod actions;
mod token;

use std::time::SystemTime;

use policy::word;
use profiles::{IdentitySource, SecretSource};
use secrecy::ExposeSecret;

use self::actions::Runner;
pub use self::actions::VARIABLES as RUNNER_VARIABLES;
pub use self::token::IdentityToken;
use crate::stored_key;
use crate::upstream::Client;

pub enum Platform {
    GithubActions(Runner),
    /// Each for its own audience. They are read again for each token, so that a renewal reaches running sessions.
    Given(Vec<SecretSource>),
}

/// The inner error says that a source is absent, and the outer one that it is broken.
pub type Presence<T> = Result<Result<T, String>, String>;

pub fn first_present<T>(sources: &[IdentitySource], find: impl Fn(IdentitySource) -> Presence<T>) -> Result<T, String> {
    let mut reasons = Vec::new();
    for &source in sources {
        match find(source)? {
            Err(reason) if sources.len() > 1 => {
                reasons.push(format!("{}: {}", word(source), reason.replace('\n', ". ")))
            }
            found => return found,
        }
    }
    Err(format!("none of the identity sources is present\n{}", reasons.join("\n")))
}

impl Platform {
    /// With which a workload proves itself to a team's server.
    pub fn for_a_server(settings: &profiles::Identity) -> Result<Self, String> {
        let named = [(IdentitySource::Env, settings.env.len()), (IdentitySource::File, settings.file.len())];
        let named: Vec<_> = named.into_iter().filter(|(_, places)| *places > 0).map(|(source, _)| source).collect();
        match named.is_empty() {
            true => Self::of_this_job().map_err(|_| {
                "give `env` or `file` under [identity], or on GitHub `permissions: id-token: write`.".into()
            }),
            false => first_present(&named, |source| Self::given(source, settings)),
        }
    }

    pub fn of_this_job() -> Result<Self, String> {
        let absent = || format!("this is no GitHub Actions job that can ask for a token\n{}", actions::ADVICE);
        Runner::of_this_job().map(Self::GithubActions).ok_or_else(absent)
    }

    /// In the variables or the files that `settings` names.
    pub fn given(source: IdentitySource, settings: &profiles::Identity) -> Presence<Self> {
        let places: Vec<_> = match source {
            IdentitySource::Env => settings.env.iter().cloned().map(SecretSource::Env).collect(),
            _ => settings.file.iter().cloned().map(SecretSource::File).collect(),
        };
        Ok(if read_all(&places)?.is_empty() { Err(absent(&places)) } else { Ok(Self::Given(places)) })
    }

    /// Fetching a token again then costs next to nothing, and may give a newer one.
    pub fn is_given(&self) -> bool {
        matches!(self, Self::Given(_))
    }

    pub fn is_never_renewed(&self) -> bool {
        matches!(self, Self::Given(places) if places.iter().all(|place| matches!(place, SecretSource::Env(_))))
    }

    pub async fn token(&self, audience: &str, client: &Client) -> Result<IdentityToken, String> {
        match self {
            Self::GithubActions(runner) => runner.token(audience, client).await,
            Self::Given(places) => for_audience(places, audience),
        }
    }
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
