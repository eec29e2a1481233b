//! Derives the operations of a call from its protocol: git, a forge's API, a cloud, a cluster, a registry, MCP or a
//! database.
//!
//! A protocol on HTTP is one module and one entry of [`HTTP_PROTOCOLS`]. Nothing here reads or sends: a module returns
//! the [`RequiredInput`] that it lacks, and is asked again once the gate has fetched that.

mod aws;
mod azure;
mod batch;
mod class;
pub mod docker;
mod forge;
mod forge_detection;
pub mod git;
mod google;
mod kubernetes;
mod locks;
pub mod mcp;
pub mod mysql;
mod oci;
pub mod redis;
mod service;
pub mod sql;
mod tables;

use std::borrow::Cow;
use std::io::Read;

use http::{HeaderMap, Method};
use profiles::Protocol;
use serde_json::Value;

pub use self::service::Service;
use crate::network::request_path::PathReading;
use crate::{Bounds, Call, Finding, Http, Operation, SizeLimit};

const MAX_INFLATED: usize = 16 << 20;

type Operations = Result<Vec<Operation>, RequiredInput>;

/// `None` for a request of another protocol. With no operations, it is a plain one.
type Derived = Result<Option<Vec<Operation>>, RequiredInput>;

/// The protocols that are recognised with no word in the profile. Fallbacks come last.
const HTTP_PROTOCOLS: &[HttpProtocol] =
    &[git::PROTOCOL, aws::PROTOCOL, google::PROTOCOL, azure::PROTOCOL, oci::PROTOCOL, forge::PROTOCOL];

struct HttpProtocol {
    derive: fn(&Subject<'_>) -> Derived,
    /// For a request that `derive` has recognised: whether no fallback need look at it.
    is_exclusive: fn(&Subject<'_>) -> bool,
    /// It takes any write on its hosts for its own, and so would misread the requests of other protocols.
    is_fallback: bool,
}

/// One HTTP request, with all that the gate has fetched for it so far.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub call: &'a Call<'a>,
    pub http: &'a Http,
    pub headers: &'a HeaderMap,
    pub body: Option<&'a [u8]>,
    /// Once [`RequiredInput::BodyStart`] has been fetched.
    pub body_start: Option<&'a [u8]>,
    pub answers: &'a [(Lookup, LookupReply)],
    /// Once [`RequiredInput::RegisteredTools`] has been fetched.
    pub registered_tools: Option<&'a mcp::ToolDefinitions>,
    pub bounds: &'a Bounds,
    pub memory: &'a dyn Memory,
    /// The host's credential is AWS's, so the gate signs the request again.
    pub has_aws_credential: bool,
    /// A reviewer will see its operations, so their evidence and their state are worth further reads.
    pub is_for_review: bool,
    /// If an MCP server has given this URL for its messages.
    pub announced: Option<&'a mcp::Announced>,
}

#[derive(Debug)]
pub enum RequiredInput {
    Body,
    /// Its first 64 KiB or more. The rest streams.
    BodyStart,
    LookupReply(Lookup),
    /// The server's approved definitions, once each of `tools` that is new has been added to them.
    /// If they cannot be had, the request is refused as malformed.
    RegisteredTools {
        server: String,
        tools: Vec<Value>,
    },
    Refusal(Finding),
    /// The server has refused a dry run of this very request. The client gets that reply, which is JSON.
    Rejection {
        status: u16,
        body: Vec<u8>,
    },
}

/// A read on the same host, as the same client.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub method: Method,
    /// A path and a query.
    pub target: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

/// With no reply, its status is 0.
#[derive(Default)]
pub struct LookupReply {
    pub status: u16,
    pub etag: Option<String>,
    pub body: Vec<u8>,
}

/// What the gate has learnt before this call.
pub trait Memory {
    /// The version that this session gave the resource, if it was absent until then.
    fn made(&self, resource: &str) -> Option<String>;
}

impl Subject<'_> {
    pub fn operations(&self) -> Result<Vec<Operation>, RequiredInput> {
        match self.call.grant {
            Some((_, host)) if host.protocol == Some(Protocol::Mcp) && !self.is_read() => {
                mcp::over_http::derive(self, &host.mcp)
            }
            Some((_, host)) if host.protocol == Some(Protocol::Kubernetes) => kubernetes::derive(self, host),
            _ => Ok(self.service_operations()?.unwrap_or_default()),
        }
    }

    /// A client can make a request look like two protocols, so the operations of each that recognises it count.
    fn service_operations(&self) -> Derived {
        let mut operations: Option<Vec<_>> = None;
        let mut is_claimed = false;
        for protocol in HTTP_PROTOCOLS {
            if !(is_claimed && protocol.is_fallback)
                && let Some(derived) = (protocol.derive)(self)?
            {
                is_claimed |= (protocol.is_exclusive)(self);
                operations.get_or_insert_default().extend(derived);
            }
        }
        Ok(operations)
    }

    fn body(&self) -> Result<&[u8], RequiredInput> {
        let is_plain = self.headers.get_all("content-encoding").iter().all(|coding| coding == "identity");
        if is_plain {
            self.body.ok_or(RequiredInput::Body)
        } else {
            Err(malformed("the gate must read its body, so send the body uncompressed"))
        }
    }

    /// For the clouds, whose SDKs compress with gzip.
    fn inflated_body(&self) -> Result<Cow<'_, [u8]>, RequiredInput> {
        if self.header("content-encoding")? != "gzip" {
            return self.body().map(Cow::Borrowed);
        }
        let mut bytes = Vec::new();
        let inflater = flate2::read::MultiGzDecoder::new(self.body.ok_or(RequiredInput::Body)?);
        let inflated = inflater.take(MAX_INFLATED as u64 + 1).read_to_end(&mut bytes);
        match inflated.map_err(|cause| malformed(format!("its gzip cannot be read: {cause}")))? {
            ..=MAX_INFLATED => Ok(bytes.into()),
            _ => Err(RequiredInput::Refusal(Finding::TooLarge(SizeLimit::ProtocolBody))),
        }
    }

    /// Its body as JSON. An empty one gives no parameters.
    fn parameters(&self) -> Result<Value, RequiredInput> {
        match self.inflated_body()?.trim_ascii() {
            [] => Ok(serde_json::Map::new().into()),
            body => crate::strict_json::parse(body).map_err(malformed),
        }
    }

    /// Null if its body is no JSON that every server reads alike.
    fn parameters_if_readable(&self) -> Result<Value, RequiredInput> {
        match self.parameters() {
            Err(RequiredInput::Refusal(_)) => Ok(Value::Null),
            parameters => parameters,
        }
    }

    /// Whether its body is worth reading where that cannot change its class. Any other streams.
    fn is_small_json(&self) -> bool {
        let length = self.header("content-length").ok().and_then(|length| length.parse::<usize>().ok());
        self.body.is_some()
            || (length.is_some_and(|length| length <= 1 << 20)
                && self.header("content-type").is_ok_and(|kind| kind.contains("json")))
    }

    fn json(&self) -> Result<Value, RequiredInput> {
        crate::strict_json::parse(self.body()?).map_err(malformed)
    }

    fn ask(&self, lookup: Lookup) -> Result<&LookupReply, RequiredInput> {
        self.answers
            .iter()
            .find(|(asked, _)| *asked == lookup)
            .map(|(_, answer)| answer)
            .ok_or(RequiredInput::LookupReply(lookup))
    }

    /// Empty if it is absent.
    fn header(&self, name: &str) -> Result<&str, RequiredInput> {
        match self.headers.get_all(name).iter().collect::<Vec<_>>()[..] {
            [] => Ok(""),
            [only] => only.to_str().map_err(|_| malformed(format!("its {name} header is not ASCII"))),
            _ => Err(malformed(format!("it has several {name} headers"))),
        }
    }

    fn query(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.http.query.as_deref().unwrap_or_default().as_bytes())
    }

    /// In lower case, and empty if it is absent.
    fn query_value(&self, name: &str) -> Result<String, RequiredInput> {
        let mut values = self.query().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        match (values.next(), values.next()) {
            (first, None) => Ok(first.map(|(_, value)| value.trim().to_lowercase()).unwrap_or_default()),
            _ => Err(malformed(format!("it gives {name} twice"))),
        }
    }

    /// Its path and its query, as they were sent.
    fn target(&self) -> String {
        let query = self.http.query.as_ref().map(|query| format!("?{query}"));
        format!("{}{}", self.http.path.raw(), query.unwrap_or_default())
    }

    fn is_read(&self) -> bool {
        ["GET", "HEAD", "OPTIONS"].contains(&self.http.method.as_str()) && !self.http.upgrades
    }

    fn url(&self) -> String {
        self.call.origin() + &self.http.path.canonical(PathReading::Strict)
    }
}

impl Lookup {
    fn get(target: String) -> Self {
        Self { method: Method::GET, target, headers: vec![("accept", "application/json".into())], body: Vec::new() }
    }

    fn post(target: String, body: &Value) -> Self {
        let headers = vec![("content-type", "application/json".into())];
        Self { method: Method::POST, target, headers, body: body.to_string().into() }
    }
}

impl LookupReply {
    /// Null unless the read succeeded.
    fn json(&self) -> Value {
        serde_json::from_slice(&self.body).ok().filter(|_| self.status == 200).unwrap_or_default()
    }
}

fn malformed(problem: impl ToString) -> RequiredInput {
    RequiredInput::Refusal(Finding::Malformed(problem.to_string()))
}

/// Whether a list of words, with white space between them, has this one in any case.
fn contains_word(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}
