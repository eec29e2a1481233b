//! The whole interface between the gate and the supervisor. Internal to Stockade: no interface here is stable.
//!
//! The gate is a confined process that parses what the sandbox and servers send, so the supervisor treats it as hostile.
//! The two share one Unix socket. [`GateRequest`] lists all that the gate can ask for, and [`GateOrder`] all that it is told.
//! Descriptors travel only from the supervisor to the gate.

mod busy_poll;
mod config;
pub mod frame;
mod internal_host;
mod orders;
mod requests;
mod values;

pub use busy_poll::BusyPoll;
pub use config::{
    AuthScheme, CredentialInfo, GateConfig, GateGrants, PLACEHOLDER, PLACEHOLDER_KEY_ID, SessionKeys, TokenIssuer,
};
pub use internal_host::{INTERNAL_HOST, INTERNAL_USAGE, MAX_STATEMENT, StatementError, check_statement};
pub use orders::{ContainerNames, Entrance, GateOrder, Inspection, PushState, TargetState};
pub use requests::{
    ApprovedCall, CallDraft, CallOutcome, ClientCertificate, Connected, ConnectionId, CredentialSecret, EngineCall,
    EngineReplyHead, GateRequest, GitQuery, IssuedPermit, LiveCredential, OnReview, PermitId, Presence, ProposalStatus,
    RootCertificates, RuleCheck, SshOutput,
};
pub use values::{Base64, NetworkCall, Refusal, RemoteError, WholePayload};
