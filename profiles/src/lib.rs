//! The profile format and its merging. Internal to Stockade: no interface here is stable.
//!
//! A profile is a TOML file that says what a session may reach. `load` finds the files, `document` merges
//! them, `format` is the result, and `check` tests its keys against each other. `widening` compares two profiles, and
//! `ceiling` bounds one by another. Each other module is one table or one value.

mod agent;
mod budget;
mod builtin;
mod ceiling;
mod ceiling_settings;
mod check;
mod command_rule;
mod company;
mod conditions;
mod credentials;
mod document;
mod dotenv;
mod error;
mod flags;
mod format;
mod host;
mod host_flag;
mod host_name;
mod identity;
mod limits;
mod load;
mod mcp;
mod one_or_more;
mod otlp;
mod parse_error;
mod pattern;
mod protocol;
mod published;
mod repository;
mod review;
mod route;
mod server;
mod text;
mod values;
pub mod widening;

pub use agent::{Agent, Desk};
pub use budget::{Budget, Measure};
pub use builtin::{BUILT_IN, BuiltIn};
pub use ceiling::Ceiling;
pub use ceiling_settings::{CeilingSettings, SessionMode};
pub use command_rule::{CommandRule, CommandVerdict};
pub use company::{CompanyProfiles, ServerProfiles, TEAM_PREFIX};
pub use conditions::Conditions;
pub use credentials::{
    Aws, Azure, Credential, CredentialKind, Ecr, Gcp, GithubApp, Kubernetes, Login, LoginAgent, NeedsLocalIdentity,
    OctoSts, Oidc, PermissionLevel, SecretError, SecretSource, SendAs, Ssh, Static, TokenExchange, Vault,
};
pub use dotenv::{DOTENV_FILES, Dotenv, DotenvEntry, DotenvKey, LoginUrl};
pub use error::{BoxError, Error};
pub use flags::Flags;
pub use format::{DecisionPointSettings, Files, Git, OnProtected, Profile, Tool, schema};
pub use host::{Access, Address, Host, Hosts};
pub use host_flag::{HostAccess, HostFlag, HostOptions};
pub use host_name::{HostName, HostPattern};
pub use identity::{IdentitySettings, IdentitySource};
pub use limits::Limits;
pub use load::{Learner, ListedGrants, LoadRequest, Loaded, NoTools, Origin};
pub use mcp::Mcp;
pub use one_or_more::OneOrMore;
pub use otlp::OtlpSettings;
pub use parse_error::{ParseError, PatternError, RouteError};
pub use pattern::Patterns;
pub use protocol::Protocol;
pub use published::Published;
pub use repository::{Repository, RepositoryParts};
pub use review::{AuthorityEntry, Review, ReviewerSettings};
pub use route::{ResourceKind, Route, RouteMatch, Segment, Verb};
pub use server::ServerSettings;
pub use text::read_text;
pub use values::{Environment, ServiceUrl, Size, Span, VariableName};
