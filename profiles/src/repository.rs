//! The name of a remote repository. It is the same over HTTPS, over SSH and in a forge's API.

use std::fmt::{self, Display};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::values::written_as_string;
use crate::{HostName, ParseError};

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub host: HostName,
    /// Where its forge is served, if that is not the usual port.
    pub web_port: Option<u16>,
    /// In lower case, as forges compare it, and with no `.git`.
    path: String,
}
written_as_string!(Repository);

/// The exact form of a [`Repository`], for another process. Its text would lose the port, and be decoded twice.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct RepositoryParts(HostName, Option<u16>, String);

impl From<Repository> for RepositoryParts {
    fn from(Repository { host, web_port, path }: Repository) -> Self {
        Self(host, web_port, path)
    }
}

impl From<RepositoryParts> for Repository {
    fn from(RepositoryParts(host, web_port, path): RepositoryParts) -> Self {
        Self { host, web_port, path }
    }
}

impl Repository {
    pub fn at(host: &HostName, path: &str) -> Self {
        let path = path.trim_matches('/').to_lowercase();
        let path = path.strip_suffix(".git").unwrap_or(&path).trim_end_matches('/').to_owned();
        Self { host: host.clone(), web_port: None, path }
    }

    /// Likewise with both for patterns. Only `**` can take in another `**`.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self == other
            || self.covers(&Self { path: other.path.replace("**", "*/*"), ..other.clone() })
                && (!other.path.contains("**") || self.path.ends_with("**"))
    }

    /// Takes this one for a pattern: `*` stays within a segment, and `**` does not.
    pub fn covers(&self, other: &Self) -> bool {
        let mode = gix_glob::wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        (self.host == other.host || (self.host.is_loopback() && other.host.is_loopback()))
            && gix_glob::wildmatch(self.path.as_str().into(), other.path.as_str().into(), mode)
    }
}

/// In any form that a remote's URL has, or as `HOST/PATH`.
impl FromStr for Repository {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = || ParseError::Repository { text: text.into() };
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let is_like_scp = |(before, after): &(&str, &str)| {
            let is_port = after.split('/').next().is_some_and(|port| port.parse::<u16>().is_ok());
            scheme.is_empty() && !before.contains('/') && (before.contains('@') || !is_port)
        };
        let (authority, path) =
            rest.split_once(':').filter(is_like_scp).or_else(|| rest.split_once('/')).ok_or_else(refuse)?;
        let (host, port) =
            HostName::with_port(authority.rsplit('@').next().unwrap_or_default()).map_err(|_| refuse())?;
        let path = percent_decode_str(path).decode_utf8_lossy();
        let repository = Self { web_port: port.filter(|_| !scheme.contains("ssh")), ..Self::at(&host, &path) };
        Some(repository).filter(|found| !found.path.is_empty() && scheme != "file").ok_or_else(refuse)
    }
}

impl Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_url_names_the_same_repository() {
        let name = |text: &str| text.parse::<Repository>().map(|found| found.to_string());
        for text in [
            "forge.test/acme/tool",
            "forge.test:3000/acme/tool",
            "https://me:pw@Forge.test:8443/Acme/tool.git/",
            "git@forge.test:acme/tool.git",
            "forge.test:acme/tool",
            "ssh://git@forge.test:2222/acme/tool/.git",
        ] {
            assert_eq!(name(text).as_deref(), Ok("forge.test/acme/tool"), "{text}");
        }
        for text in ["https://forge.test/My%20Team/tool", "git@forge.test:My%20Team/tool", "forge.test/my team/tool"] {
            assert_eq!(name(text).as_deref(), Ok("forge.test/my team/tool"), "{text}");
        }
        for text in ["", "forge.test", "forge.test/", "/srv/tool.git", "../tool", "file:///srv/tool"] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
