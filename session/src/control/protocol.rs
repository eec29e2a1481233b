//! The messages of the control protocol. Their JSON form is a promise: it may only gain calls, types and fields.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use runtime::WindowSize;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

pub const VERSION: u64 = 1;

/// A client's first line, but for its `version`. The braces make serde refuse unknown fields.
#[derive(Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case", deny_unknown_fields)]
pub enum ControlCall {
    Status {},
    Exec(ExecRequest),
    Signal {
        command: u64,
        signal: i32,
    },
    ReadFile {
        path: OsText,
    },
    WriteFile {
        path: OsText,
    },
    Attach {
        terminal: TerminalSize,
    },
    Pause {},
    Resume {},
    Stop {},
    Checkpoint {
        message: Option<String>,
    },
    Settle {
        #[serde(default)]
        pause: bool,
    },
    Allow(GrantRequest),
    Revoke(GrantRequest),
    Events {
        from: Option<u64>,
    },
    Proposal {
        proposal: String,
    },
    Decide {
        proposal: String,
        digest: String,
        reviewer: String,
        decision: ReviewChoice,
        comment: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExecRequest {
    pub command: Vec<OsText>,
    pub directory: Option<OsText>,
    #[serde(default)]
    pub environment: BTreeMap<String, OsText>,
    pub timeout_ms: Option<u64>,
    #[serde(default)]
    pub merge_output: bool,
    pub terminal: Option<TerminalSize>,
}

/// Each entry is spelled as for the flag.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GrantRequest {
    pub hosts: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub publish: Vec<String>,
    pub profiles: Vec<String>,
    pub save: bool,
    /// Where a relative path starts.
    pub directory: Option<OsText>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReviewChoice {
    Approve,
    Reject,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// A client's further lines.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum FromClient {
    Input { data: Data },
    Eof {},
    Resize(TerminalSize),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromSession {
    Started {
        command: u64,
    },
    Stdout {
        data: Data,
    },
    Stderr {
        data: Data,
    },
    Note {
        text: String,
    },
    /// A call of the session waits for review.
    Held {
        text: String,
    },
    Record {
        record: Value,
    },
    /// An object.
    Result(Value),
    Error(ControlError),
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct CommandResult {
    pub status: u8,
    pub signal: Option<i32>,
    pub timed_out: bool,
}

/// The part of a result that is for the user.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct ControlError {
    pub code: ErrorCode,
    /// The cause, and on a further line the next step.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    Version,
    Invalid,
    TooLarge,
    Busy,
    Paused,
    Ending,
    Refused,
    Unsupported,
    NotFound,
    File,
    #[serde(other)]
    Failed,
}

impl ErrorCode {
    pub fn because(self, message: impl std::fmt::Display) -> ControlError {
        ControlError { code: self, message: format!("{message:#}"), errno: None }
    }
}

impl ControlError {
    pub fn ending() -> Self {
        ErrorCode::Ending.because("the session is ending\nStart another with `stockade run`.")
    }
}

impl From<std::io::Error> for ControlError {
    fn from(cause: std::io::Error) -> Self {
        ErrorCode::Failed.because(format!(
            "the session cannot carry the call out: {cause}\nCheck the limits in `ulimit -a`, and try again."
        ))
    }
}

impl From<runtime::Error> for ControlError {
    fn from(error: runtime::Error) -> Self {
        ErrorCode::Failed.because(error)
    }
}

impl ControlCall {
    /// The version is read first, since a newer client may say anything in the rest.
    pub fn parse(line: &[u8]) -> Result<Self, ControlError> {
        let mut fields: serde_json::Map<String, Value> = serde_json::from_slice(line).map_err(invalid)?;
        match fields.remove("version").as_ref().and_then(Value::as_u64) {
            Some(VERSION) => serde_json::from_value(fields.into()).map_err(invalid),
            Some(newer) if newer > VERSION => Err(ErrorCode::Version.because(format!(
                "the client speaks version {newer} of the control protocol, and this session only version {VERSION}\n\
                 Use a client as old as Stockade {}, or start the session with a newer Stockade.",
                env!("CARGO_PKG_VERSION")
            ))),
            _ => Err(invalid(format!("it lacks \"version\": {VERSION}"))),
        }
    }

    pub fn to_json(&self) -> serde_json::Result<Value> {
        let mut call = serde_json::to_value(self)?;
        call["version"] = VERSION.into();
        Ok(call)
    }
}

impl FromClient {
    pub fn parse(line: &[u8]) -> Result<Self, ControlError> {
        serde_json::from_slice(line).map_err(invalid)
    }
}

fn invalid(cause: impl std::fmt::Display) -> ControlError {
    let cause = cause.to_string();
    ErrorCode::Invalid.because(format!(
        "the session cannot read this message: {cause:.500}\nCompare it with the control protocol in Stockade's manual."
    ))
}

impl From<TerminalSize> for WindowSize {
    fn from(size: TerminalSize) -> Self {
        Self::new(size.rows, size.columns)
    }
}

impl From<WindowSize> for TerminalSize {
    fn from(size: WindowSize) -> Self {
        Self { rows: size.rows.get(), columns: size.columns.get() }
    }
}

/// Bytes, as Base64.
pub struct Data(pub Vec<u8>);

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

/// An argument, a value or a path, which need not be UTF-8.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "SpelledText", try_from = "SpelledText")]
pub struct OsText(pub OsString);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string, or an object with `base64`")]
enum SpelledText {
    Text(String),
    Bytes { base64: Data },
}

#[derive(Debug, thiserror::Error)]
#[error("an argument, a value or a path cannot hold a NUL byte")]
struct NulByte;

impl From<OsText> for SpelledText {
    fn from(OsText(text): OsText) -> Self {
        text.into_string().map_or_else(|bytes| Self::Bytes { base64: Data(bytes.into_vec()) }, Self::Text)
    }
}

impl TryFrom<SpelledText> for OsText {
    type Error = NulByte;

    fn try_from(spelled: SpelledText) -> Result<Self, NulByte> {
        let text = match spelled {
            SpelledText::Text(text) => OsString::from(text),
            SpelledText::Bytes { base64 } => OsString::from_vec(base64.0),
        };
        if text.as_bytes().contains(&0) { Err(NulByte) } else { Ok(Self(text)) }
    }
}

impl From<PathBuf> for OsText {
    fn from(path: PathBuf) -> Self {
        Self(path.into())
    }
}
