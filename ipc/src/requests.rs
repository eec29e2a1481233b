//! All that the gate can ask of the supervisor, and the replies. `broker::monitor` checks and answers each.

use std::time::Duration;

use ledger::{Form, Payload, ProposalState, Statement};
use policy::{Action, Operation, Verdict};
use profiles::HostName;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::values::{Base64, NetworkCall, WholePayload};

/// Each comment ends with the type of the reply.
#[derive(Serialize, Deserialize)]
pub enum GateRequest {
    /// Decides a call, records that, and holds it for review if need be. `Result<IssuedPermit, Refusal>`
    Authorize { call: NetworkCall, on_review: OnReview },
    /// The same for a message to the MCP server of `stockade mcp`. `Result<Option<ApprovedCall>, Refusal>`
    AuthorizeTool { operation: Operation, on_review: OnReview },
    /// Asks the rules, and permits nothing. [`RuleCheck`]
    Check { call: NetworkCall, records_denial: bool },
    /// Whether a rule tests this request's body. `bool`
    NeedsBody { call: NetworkCall },
    /// Records a denial, whatever the rules say. `misuse` says how it misused [`crate::INTERNAL_HOST`]. `Refusal`
    Refuse { call: NetworkCall, misuse: Option<String> },
    /// The client of an `Authorize` that is under way no longer waits. No reply.
    HangUp { request: u64, presence: Presence },

    /// A connection to a host that has a live permit. [`Connected`], with the socket.
    Connect { host: HostName, port: u16, is_plain_http: bool },
    /// The gate has closed that socket, so the supervisor can close its own copy. No reply.
    Disconnect { connection: ConnectionId },
    /// Logs in over SSH, and starts the git command that was permitted. [`Connected`], with a socket that yields [`SshOutput`].
    StartGitOverSsh { permit: PermitId, user: String, command: String, version: Option<u8> },
    /// The credential of a permit's host. [`LiveCredential`]
    Credential { permit: PermitId },
    /// Who may vouch for a host's certificate, and the certificate to present to it. [`RootCertificates`]
    TrustRoots { host: HostName, port: u16 },
    /// Signs a TLS handshake with the client certificate's key, for a host that has a live permit. [`Base64`]
    SignHandshake { host: HostName, port: u16, scheme: u16, message: Base64 },

    /// What came of an approval. `()`
    Settle { permit: PermitId, state: ProposalState, note: String },
    /// Ends a permit, and records its outcome. No reply.
    Finish { permit: PermitId, outcome: CallOutcome },
    /// A problem that the user should hear of. No reply.
    Report { problem: String },

    /// One of this workspace's proposals, after adding the agent's words to it. `Option<ProposalStatus>`
    Proposal { id: String, statement: Option<Statement> },
    /// Registers an MCP server's new tools. The approved definitions, as a `BTreeMap<String, Value>`
    RegisterTools { server: String, tools: Vec<Value> },
    /// Has git, inside the walls, read a repository that a push may come from. `bool`, with a socket if that exists.
    ReadGit { repository: usize, query: GitQuery },
    /// A file with no name, for a large push. `()`, with the file.
    TemporaryFile,
    /// A call of the Docker API. `()`, with a socket that takes an archive or a command's input. It yields a line with an
    /// [`EngineReplyHead`], and then the body.
    CallEngine(EngineCall),
}

#[derive(Serialize, Deserialize)]
pub struct EngineCall {
    pub method: String,
    /// This and the query are decoded.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// Unless it is an archive.
    pub body: String,
    /// The client wants the connection for a command's streams.
    pub upgrades: bool,
}

#[derive(Serialize, Deserialize)]
pub struct EngineReplyHead {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PermitId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

/// What to do if a rule asks for review.
#[derive(Serialize, Deserialize)]
pub enum OnReview {
    /// Say so, since a proposal is costly to prepare.
    Return,
    Propose(Box<CallDraft>),
    /// It answers a question that a tool asked about the approved call of this proposal.
    Resume(String),
}

#[derive(Serialize, Deserialize)]
pub struct CallDraft {
    pub form: Form,
    pub payload: WholePayload,
    pub statement: Option<Statement>,
    /// What makes it the same call as another, where its bytes differ between tries.
    pub dedup_key: Option<String>,
    /// Likewise, where its URL differs.
    pub dedup_url: Option<String>,
    /// The changed definition of a tool that an approval would accept, with its server's name.
    pub definition: Option<(String, Value)>,
}

impl CallDraft {
    pub fn new(form: Form, payload: Payload) -> Self {
        Self { form, payload: payload.into(), statement: None, dedup_key: None, dedup_url: None, definition: None }
    }

    /// For what a client does on a connection that it holds open.
    pub fn held(form: Form, url: String, body: Vec<u8>) -> Self {
        Self::new(form, Payload { url, body, needs_client: true, ..Payload::default() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    Waiting,
    /// It has finished sending, which looks the same as leaving. It is not held, but gets an approval that stands.
    HalfClosed,
    /// An approval is kept for its retry.
    Gone,
}

#[derive(Serialize, Deserialize)]
pub struct IssuedPermit {
    pub id: PermitId,
    /// No later grants than these decided it.
    pub grants_version: u64,
    /// While this stays the same, the gate's copy of the host's credential is current.
    pub credential_version: Option<u64>,
    pub approved: Option<ApprovedCall>,
}

/// What a reviewer approved. This is sent, and not the client's retry.
#[derive(Serialize, Deserialize)]
pub struct ApprovedCall {
    pub proposal: String,
    pub form: Form,
    pub method: Option<String>,
    /// With the headers that have the server check its state once more, and drop a repeat.
    pub payload: WholePayload,
    /// For the server's reply.
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct RuleCheck {
    pub verdict: Verdict,
    /// It changes whenever the rules do.
    pub rules_version: u64,
    /// If a denial was recorded.
    pub refusal: Option<crate::values::Refusal>,
}

#[derive(Serialize, Deserialize)]
pub struct Connected {
    pub id: ConnectionId,
    /// The supervisor hands each request of this connection to a parent proxy, whose password the gate lacks.
    pub is_relayed: bool,
}

impl Connected {
    /// It marks a reply that the relay made itself, and holds a `DialError` in JSON.
    pub const RELAY_FAILED: &str = "stockade-relay-failed";
}

/// Each piece of a git command's output has one of these bytes, and its length in four more.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum SshOutput {
    Stdout = 1,
    Stderr = 2,
    ExitStatus = 3,
}

#[derive(Serialize, Deserialize)]
pub struct LiveCredential {
    pub version: u64,
    pub secret: CredentialSecret,
    /// What must not come back in a reply: its parts, and those of the values before it.
    pub texts: Vec<String>,
}

/// No variant holds a private key.
#[derive(Serialize, Deserialize)]
pub enum CredentialSecret {
    /// With a user's name, it is that user's password.
    Token {
        value: String,
        user: Option<String>,
    },
    Aws {
        key_id: String,
        key: String,
        session_token: Option<String>,
    },
    /// The host's client certificate says who the session is.
    Certificate,
}

#[derive(Serialize, Deserialize)]
pub struct RootCertificates {
    pub authorities: Vec<Base64>,
    pub pinned: Vec<Base64>,
    pub client: Option<ClientCertificate>,
}

/// Without its key.
#[derive(Serialize, Deserialize)]
pub struct ClientCertificate {
    pub chain: Vec<Base64>,
    /// The signature schemes of TLS that its key can make, with the best first.
    pub schemes: Vec<u16>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CallOutcome {
    pub status: Option<u16>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub tokens: Option<u64>,
    pub tokens_estimated: bool,
    /// The start of the reply to an approved call.
    pub excerpt: Option<String>,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ProposalStatus {
    pub state: ProposalState,
    pub action: Action,
    pub note: Option<String>,
    /// Why the statement was not added.
    pub statement_error: Option<String>,
}

/// Object ids are in hex.
#[derive(Serialize, Deserialize)]
pub enum GitQuery {
    Objects { ids: Vec<String> },
    Ancestors { tips: Vec<String>, max_count: usize },
}
