//! Derives an [`Action`] from a real call, and decides it. No I/O.
//! Internal to Stockade: no interface here is stable.

mod action;
mod authority;
mod bounds;
mod cedar;
mod command;
mod decision;
mod described;
pub mod fast_path;
mod fields;
mod finding;
mod grants;
mod local_call;
mod mask;
mod network;
mod operation;
mod protocols;
mod remedy;
mod request_path;
mod routing;
mod rule_depth;
mod rule_id;
mod rules;
mod strict_json;

pub use action::{Action, Actor, word};
pub use authority::{Authority, Proof, Reviewer};
pub use bounds::Bounds;
pub use command::{Command, Hazard, Manager, Pin};
pub use decision::{Decision, Other, Verdict};
pub use described::Described;
pub use fields::Fields;
pub use finding::{Finding, OperationFinding, SizeLimit, WatchFinding};
pub use grants::grants_of;
pub use local_call::LocalCall;
pub use mask::{holds_a_secret, mask, mask_words, maskable_start, masked_start};
pub use network::{Call, Http};
pub use operation::{Operation, PostAction};
pub use protocols::{Lookup, LookupReply, Memory, RequiredInput, Subject, git, mcp, sql};
pub use remedy::Addition;
pub use request_path::{PathError, RequestPath};
pub use rule_id::RuleId;
pub use rules::{BUILT_IN_RULES, RuleFile, Rules, SCHEMA};
