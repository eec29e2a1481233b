//! The profile format and its merging. Internal to Stockade: no interface here is stable.

mod builtin;
mod check;
mod command_rule;
mod conditions;
mod credentials;
mod document;
mod error;
mod flags;
mod format;
mod host;
mod host_name;
mod identity;
mod load;
mod mcp;
mod one_or_more;
mod pattern;
mod published;
mod repository;
mod review;
mod route;
mod server;
mod text;
mod values;

pub use builtin::{BUILT_IN, BuiltIn};
pub use command_rule::{CommandRule, CommandVerdict};
pub use conditions::Conditions;
pub use credentials::{
    Aws, Azure, Credential, Gcp, GithubApp, Kind, Level, OctoSts, Oidc, SecretSource, SendAs, Ssh, Static,
    TokenExchange, Vault,
};
pub use error::Error;
pub use flags::Flags;
pub use format::{DecisionPoint, Files, Git, Limits, OnProtected, Profile, Tool, schema};
pub use host::{Access, Address, Host, Hosts, Protocol};
pub use host_name::{HostName, HostPattern};
pub use identity::{Identity, IdentitySource};
pub use load::{Learner, Loaded, Origin, Request};
pub use mcp::Mcp;
pub use one_or_more::OneOrMore;
pub use pattern::Patterns;
pub use published::Published;
pub use repository::{Repository, RepositoryParts};
pub use review::{Authority, Review, Reviewer};
pub use route::{ResourceKind, Route, RouteMatch, Segment, Verb};
pub use server::Server;
pub use text::read_text;
pub use values::{Environment, ServiceUrl, Size, Span, VariableName};
