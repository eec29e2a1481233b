//! Derives an [`Action`] from a real call, and decides it. No I/O.
//! Internal to Stockade: no interface here is stable.

mod action;
mod cedar;
mod network;
mod remedy;
mod request_path;
mod rules;
mod secrets;

pub use action::{Action, Kind, word};
pub use network::{AwsCall, Call, Finding, Http};
pub use remedy::Addition;
pub use request_path::RequestPath;
pub use rules::{Actor, BUILT_IN_RULES, Decision, RuleFile, Rules, SCHEMA, Verdict};
