//! The profile, as users write it. The comments on its keys are published in the JSON Schema.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::dotenv::Dotenv;
use crate::values::VariablePattern;
use crate::{
    Agent, CeilingSettings, CommandRule, Credential, Desk, HostPattern, Hosts, IdentitySettings, Limits, Mcp,
    OtlpSettings, Patterns, Published, Repository, Review, SecretSource, ServerSettings, ServiceUrl, VariableName,
};

pub const VERSION: u32 = 1;

/// What a Stockade session may reach. Paths are relative to the file that names them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "Stockade profile")]
pub struct Profile {
    /// The version of the format: 1.
    #[schemars(range(min = 1, max = 1), extend("default" = 1))]
    pub version: u32,
    /// Built-in names or files to merge first.
    pub extends: Vec<String>,
    /// Tools whose package registries may be read. Each is asked once which those are.
    pub registries: Vec<Tool>,
    /// Agents that get your own settings, less their secrets, and whose history follows the workspace.
    pub agents: Vec<Agent>,
    pub files: Files,
    pub env: Env,
    pub dotenv: Dotenv,
    pub desk: Desk,
    /// Run in a container of this image, as with `--image`.
    pub image: Option<String>,
    /// With this table, the session has a Docker API for containers of its own.
    pub containers: Option<Containers>,
    /// By `NAME`, `*.NAME` or an address, with `:PORT` for any port but 443 and 80. `*` reads any public host.
    #[schemars(skip_serializing_if = "crate::values::unpublished")]
    pub hosts: Hosts,
    pub network: Network,
    pub identity: IdentitySettings,
    pub credentials: BTreeMap<String, Credential>,
    pub git: Git,
    /// For the server of `stockade mcp`. One that is reached over HTTP has this table under its host.
    pub mcp: Mcp,
    /// Rules for commands, beside the built-in ones. Of those that match, the strictest counts.
    pub commands: Vec<CommandRule>,
    pub policy: PolicySettings,
    pub review: Review,
    /// The team's service. Its people then decide, its rules apply too, and it gets the log.
    pub server: Option<ServerSettings>,
    /// An OpenTelemetry collector that gets the log.
    pub otlp: Option<OtlpSettings>,
    pub limits: Limits,
    /// The most that later profiles, flags and live grants may add.
    pub ceiling: Option<CeilingSettings>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Containers {
    /// The images that may be used, such as "postgres:*". By default, any that the engine has.
    pub images: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Cargo,
    Npm,
    Yarn,
    Pip,
    Uv,
    Go,
    Maven,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Files {
    /// Files and folders to show read-only.
    pub read: Vec<PathBuf>,
    /// Likewise, for those that not every machine has.
    pub read_if_present: Vec<PathBuf>,
    /// Files and folders to make writable.
    pub write: Vec<PathBuf>,
    /// Read-only files that exist only inside, by their path, with their text.
    pub provide: BTreeMap<PathBuf, String>,
    /// Gitignore patterns of workspace files to hide, unless git tracks them.
    pub secret: Patterns,
    /// Gitignore patterns of workspace files to make read-only.
    pub sealed: Patterns,
    /// Gitignore patterns of workspace folders that are neither journalled nor searched for secrets.
    pub scratch: Patterns,
    /// Gitignore patterns of workspace files whose finished change needs review.
    pub guarded: Patterns,
    /// Gitignore patterns of build products, which may be destroyed unasked. A folder counts only if git ignores it.
    pub generated: Patterns,
    /// Under a ceiling: `guarded` as the managed profile has it.
    #[serde(skip)]
    pub managed_guards: Option<Patterns>,
}

impl Files {
    /// Whether a sealed path is only guarded while git tracks it. A later profile's guard lifts no seal of a ceiling.
    pub fn guards_instead(&self, path: &Path, is_folder: bool) -> bool {
        [&self.guarded].into_iter().chain(&self.managed_guards).all(|guards| guards.reaches(path, is_folder))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Git {
    /// Patterns of branch names, such as `release/*`. No push or API call may change those.
    pub protected: Patterns,
    /// When given, patterns of the only branches that may be pushed.
    pub branches: Patterns,
    /// The repositories that may be changed, like `github.com/acme/*`. By default, the workspace's remotes.
    pub repositories: Option<Vec<Repository>>,
    /// What to do when the session edits or commits on one of those. By default `warn`.
    pub on_protected: OnProtected,
    /// Sign commits and tags as your own git settings say, with the key kept outside.
    pub sign: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnProtected {
    Allow,
    #[default]
    Warn,
    Deny,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Env {
    /// Variables to take from the host. A final `*` matches any ending.
    pub pass: Vec<VariablePattern>,
    /// Variables to set.
    pub set: BTreeMap<VariableName, String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
#[schemars(rename = "Policy")]
pub struct PolicySettings {
    /// Files of Cedar rules to add to the built-in ones.
    pub files: Vec<PathBuf>,
    /// An AuthZEN decision point. It is asked about all that the rules do not deny, and can only narrow.
    pub authzen: Option<DecisionPointSettings>,
    /// Record what the rules would have refused or asked about, and let it pass, as with `--audit`.
    pub audit: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `endpoint`")]
#[schemars(rename = "DecisionPoint")]
pub struct DecisionPointSettings {
    /// Its URL, before `/access/v1/evaluation`.
    pub endpoint: ServiceUrl,
    /// A PEM file of the authorities to trust for it, instead of the system's.
    pub ca: Option<PathBuf>,
    /// Where its bearer token is.
    pub token: Option<SecretSource>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Network {
    /// Ports of the session to offer on the host's 127.0.0.1: `PORT`, or `"HOST_PORT:PORT"`.
    pub publish: Vec<Published>,
    /// A PEM file of authorities to trust beside the system's, such as that of a company's proxy.
    pub ca: Option<PathBuf>,
    /// Hosts that a program calls by itself and works without. Unless they are listed, they are refused with no question.
    pub telemetry: Vec<HostPattern>,
}

impl Profile {
    /// Whether any request could leave a session.
    pub fn has_network(&self) -> bool {
        self.hosts.iter().next().is_some() || self.may_reach_unlisted_hosts()
    }

    pub fn may_reach_unlisted_hosts(&self) -> bool {
        self.policy.audit || self.review.ask.iter().any(|rule| rule == "unlisted-host")
    }

    /// Each host of an optional credential that is `absent` gets a fallback of its own, or stays a plain grant.
    pub fn hosts_without(&self, absent: &[String]) -> Hosts {
        let mut hosts = self.hosts.clone();
        hosts.rebind(absent);
        hosts
    }

    /// Says where the files are that the credentials name without a path.
    pub(crate) fn locate(&mut self, workspace: &Path, home: &Path) {
        for credential in self.credentials.values_mut() {
            match credential {
                Credential::Login(login) => login.file = login.agent.file(home),
                Credential::Static(crate::Static { from: SecretSource::Dotenv(key), .. }) => {
                    key.workspace = workspace.into()
                }
                _ => {}
            }
        }
    }

    /// The files other than profiles that a session obeys: rules and authorities.
    pub fn named_files(&self) -> impl Iterator<Item = &PathBuf> {
        let of_credentials = self.credentials.values().filter_map(|credential| credential.ca());
        let of_hosts = self.hosts.iter().filter_map(|(_, host)| host.ca.as_ref());
        let of_decision_point = self.policy.authzen.iter().filter_map(|point| point.ca.as_ref());
        let of_server = self.server.iter().filter_map(|server| server.ca.as_ref());
        of_hosts
            .chain(of_credentials)
            .chain(of_decision_point)
            .chain(of_server)
            .chain(self.otlp.iter().filter_map(|otlp| otlp.ca.as_ref()))
            .chain(&self.network.ca)
            .chain(&self.policy.files)
    }

    /// The scripts and other files that the commands for stored keys and automatic reviewers name.
    pub fn paths_in_commands(&self) -> impl Iterator<Item = &Path> {
        let of_reviewers = self.review.reviewers.values().flat_map(|reviewer| reviewer.command.iter().flatten());
        let of_reviewers = of_reviewers.map(Path::new).filter(|word| word.is_absolute());
        self.secret_sources().flat_map(SecretSource::paths_in_command).chain(of_reviewers)
    }

    /// Where on the host each stored key is.
    pub fn secret_sources(&self) -> impl Iterator<Item = &SecretSource> {
        self.credentials
            .values()
            .filter_map(|credential| credential.stored_key())
            .chain(self.policy.authzen.iter().filter_map(|point| point.token.as_ref()))
            .chain(self.otlp.iter().flat_map(|otlp| otlp.headers.values()))
    }
}

pub fn schema() -> serde_json::Value {
    schemars::schema_for!(Profile).to_value()
}
