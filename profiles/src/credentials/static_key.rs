//! The keys of `kind = "static"`: where an existing key is, and how it is sent.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{CredentialKind, SecretSource, SendAs};
use crate::error::{KeyCheck, require};
use crate::{OneOrMore, Span, VariableName};

/// An existing key, read on the host.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Static {
    /// Where the key is.
    pub from: SecretSource,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
    /// How the gate sends it.
    send: Option<SendAs>,
    /// Start without the key, and without its stand-in, when it is absent.
    #[serde(default)]
    pub optional: bool,
    /// Run the command of `from` only when the key is first needed, and again before the key is this old.
    refresh: Option<Span>,
}

/// For a login that git's helper keeps.
const USUAL_REFRESH: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
#[error("only a `command` or `git` can be asked again, and at most once a second\nRemove it.")]
struct CannotRefresh;

impl Static {
    /// `None` if the key is read once, at the start.
    pub fn refresh(&self) -> Option<Duration> {
        self.refresh.map(|span| span.0).or(matches!(self.from, SecretSource::Git(_)).then_some(USUAL_REFRESH))
    }
}

impl CredentialKind for Static {
    fn name(&self) -> &'static str {
        "static"
    }

    fn check(&self) -> KeyCheck {
        let can_refresh = |span: Span| self.from.command().is_some() && span.0 >= Duration::from_secs(1);
        require(self.refresh.is_none_or(can_refresh), "refresh", CannotRefresh)
    }

    fn summary(&self) -> String {
        self.from.to_string()
    }

    fn stored_key(&self) -> Option<&SecretSource> {
        Some(&self.from)
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }

    fn renewal(&self) -> Option<String> {
        let words = self.from.command()?;
        let words = Vec::from_iter(words.iter().map(String::as_str));
        Some(match (&self.from, &words[..]) {
            (SecretSource::Git(_), _) => "git fetch".into(),
            (_, [forge @ ("gh" | "glab"), .., "--hostname" | "--host", host]) => {
                format!("{forge} auth login --hostname {host}")
            }
            (_, [forge @ ("gh" | "glab"), ..]) => format!("{forge} auth login"),
            (_, [start @ .., "print-access-token"]) => start.join(" ") + " login",
            _ => return None,
        })
    }

    fn send(&self) -> Option<&SendAs> {
        self.send.as_ref()
    }
}
