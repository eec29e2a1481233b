//! Derives an [`Action`] from a real call, and decides it. No I/O.
//! Internal to Stockade: no interface here is stable.

mod action;
mod authority;
mod bounds;
mod cedar;
mod command;
mod decision;
mod described;
mod fields;
mod grants;
mod local;
mod mask;
mod network;
mod operation;
mod protocols;
mod remedy;
mod request_path;
mod routing;
mod rule_depth;
mod rules;
mod strict_json;

pub use action::{Action, Actor, word};
pub use authority::{Authority, Proof, Reviewer};
pub use bounds::Bounds;
pub use command::{Command, Hazard, Manager, Pin};
pub use decision::{Decision, Other, Verdict};
pub use described::Described;
pub use fields::Fields;
pub use grants::grants_of;
pub use local::Local;
pub use mask::{holds_a_secret, mask, mask_words, maskable_start, masked_start};
pub use network::{Call, Finding, Http};
pub use operation::{Operation, PostAction};
pub use protocols::{Answer, Lookup, Memory, RequiredInput, Subject, git, mcp, sql};
pub use remedy::Addition;
pub use request_path::RequestPath;
pub use rules::{BUILT_IN_RULES, RuleFile, Rules, SCHEMA};
