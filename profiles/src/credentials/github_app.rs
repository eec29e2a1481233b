//! `kind = "github-app"`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, SecretSource, is_word};
use crate::error::{Found, require};
use crate::{OneOrMore, ServiceUrl, VariableName};

const MAX_REPOSITORIES: usize = 500;

/// Only to catch a slip. GitHub adds others often, so one that is unlike these passes.
#[rustfmt::skip]
const USUAL_PERMISSIONS: &[&str] = &[
    "actions", "administration", "checks", "contents", "deployments", "discussions", "environments", "issues", "members",
    "metadata", "packages", "pages", "pull_requests", "secrets", "security_events", "statuses", "workflows",
];

/// An installation token of a GitHub App.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GithubApp {
    /// The app's client id, or its number.
    pub app: Id,
    /// Where the app's private key is.
    pub key: SecretSource,
    /// Each as `OWNER/NAME`, all of one owner.
    pub repositories: Vec<String>,
    /// Such as `{ contents = "read" }`.
    pub permissions: BTreeMap<String, Level>,
    /// The installation's number. By default it is looked up by the first repository.
    pub installation: Option<Id>,
    /// By default `https://api.github.com`.
    endpoint: Option<ServiceUrl>,
    /// A PEM file of the authorities to trust for the token service, instead of the system's.
    ca: Option<PathBuf>,
    /// The variable, or a list of variables, that holds a stand-in inside.
    #[serde(default)]
    placeholder: OneOrMore<VariableName>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "this is not an id\nWrite a number, or a string in quotes.")]
pub enum Id {
    Number(u64),
    Text(String),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Read,
    Write,
    Admin,
}

impl GithubApp {
    pub fn endpoint(&self) -> &str {
        self.endpoint.as_ref().map_or("https://api.github.com", ServiceUrl::as_str)
    }

    /// Without their owner.
    pub fn repository_names(&self) -> Vec<&str> {
        self.repositories.iter().filter_map(|repository| repository.rsplit('/').next()).collect()
    }
}

impl Kind for GithubApp {
    fn name(&self) -> &'static str {
        "github-app"
    }

    fn check(&self) -> Found {
        let unlimited = |key| format!("with no `{key}`, GitHub would grant all that the app has\nName at least one.");
        require(!self.repositories.is_empty(), "repositories", &unlimited("repositories"))?;
        require(!self.permissions.is_empty(), "permissions", &unlimited("permissions"))?;
        let advice = format!("GitHub takes {MAX_REPOSITORIES} repositories for one token\nName fewer.");
        require(self.repositories.len() <= MAX_REPOSITORIES, "repositories", &advice)?;

        // An installation has one owner, so beside its number a bare name will do.
        let is_named = |repository: &String| {
            repository.splitn(2, '/').all(|part| is_word(part, "-_."))
                && (repository.contains('/') || self.installation.is_some())
                && !repository.ends_with(".git")
        };
        let advice = "this is not a list of repositories\nWrite each like \"team/tool\", with no URL or wildcard.";
        require(self.repositories.iter().all(is_named), "repositories", advice)?;
        let mut owners = self.repositories.iter().filter_map(|repository| Some(repository.split_once('/')?.0));
        let first = owners.next().unwrap_or_default();
        let advice = "one token covers one owner's repositories\nKeep those of one owner.";
        require(owners.all(|owner| owner.eq_ignore_ascii_case(first)), "repositories", advice)?;

        // GitHub ignores a name that it does not know, and what is left may be nothing.
        let advice = "this is not the name of a permission\nWrite it as GitHub's API does, like pull_requests.";
        let is_permission = |name: &String| is_word(name, "_") && *name == name.to_lowercase();
        require(self.permissions.keys().all(is_permission), "permissions", advice)?;
        for name in self.permissions.keys() {
            if let Some(meant) = USUAL_PERMISSIONS.iter().find(|usual| strsim::damerau_levenshtein(name, usual) == 1) {
                require(false, "permissions", &format!("GitHub has no permission `{name}`\nDid you mean `{meant}`?"))?;
            }
        }
        require(is_word(&self.app.to_string(), "."), "app", "this is not an app's id\nGive its client id.")?;
        let is_number = self.installation.as_ref().is_none_or(|id| id.to_string().parse::<u64>().is_ok());
        require(is_number, "installation", "this is not a number\nLeave it out, to have it looked up.")
    }

    fn summary(&self) -> String {
        format!("a GitHub token for {}, minted with {},", self.repositories.join(", "), self.key)
    }

    fn ca(&self) -> Option<&PathBuf> {
        self.ca.as_ref()
    }

    fn stored_key(&self) -> Option<&SecretSource> {
        Some(&self.key)
    }

    fn placeholder(&self) -> &[VariableName] {
        &self.placeholder
    }
}
