//! The profile format and its merging. Internal to Stockade: no interface here is stable.

mod builtin;
mod check;
mod credential;
mod document;
mod error;
mod flags;
mod format;
mod host;
mod host_name;
mod load;
mod pattern;
mod published;
mod route;
mod text;
mod values;

pub use builtin::{BUILT_IN, BuiltIn};
pub use credential::{Aws, Credential, SecretSource, SendAs, Static};
pub use error::Error;
pub use flags::Flags;
pub use format::{Files, Limits, Profile, Tool, schema};
pub use host::{Access, Address, Environment, Host, Hosts};
pub use host_name::{HostName, HostPattern};
pub use load::{Learner, Loaded, Origin, Request};
pub use pattern::Patterns;
pub use published::Published;
pub use route::{Route, RouteMatch, Segment, Verb};
pub use text::read_text;
pub use values::{ServiceUrl, Size, Span, VariableName, VariableNames};
