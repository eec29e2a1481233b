//! Derives an [`Action`] from a real call, and decides it. No I/O.
//! Internal to Stockade: no interface here is stable.

mod action;
mod authority;
mod cedar;
mod command;
mod fields;
mod grants;
mod local;
mod network;
mod remedy;
mod request_path;
mod routing;
mod rules;
mod secrets;

pub use action::{Action, word};
pub use authority::{Authority, Proof, Reviewer};
pub use command::{Command, Hazard, Manager, Pin};
pub use fields::Fields;
pub use grants::grants_of;
pub use local::Local;
pub use network::{AwsCall, Call, Finding, Http};
pub use remedy::Addition;
pub use request_path::RequestPath;
pub use rules::{Actor, BUILT_IN_RULES, Decision, RuleFile, Rules, SCHEMA, Verdict};
