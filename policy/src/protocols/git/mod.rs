//! Git: what a push does to each ref, proved from the commits themselves.
//!
//! `wire` reads the updates, `history` and `changes` examine their commits, and `refs` names what each does.
//! Commits come through `objects`, from wherever they can be had: an object's id proves its content.

mod changes;
mod history;
mod objects;
mod options;
mod pack;
mod push;
pub(super) mod refs;
pub mod signing;
mod ssh_command;
pub mod wire;

use std::io::Read;

use http::header::LOCATION;
use http::{Response, Uri};
use profiles::{Repository, ResourceKind, Verb};

pub use self::objects::{SourceError, Sources, read_batch};
pub use self::pack::{Object, Pack};
pub use self::push::{PushError, push_operations};
pub use self::ssh_command::{Service, SshCommand, SshPath};
use super::forge_detection::{is_surely_api, may_be_api};
use super::{Derived, HttpProtocol, RequiredInput, Subject, contains_word, malformed};
pub use crate::bounds::{BranchPatterns, ssh_config};
use crate::{Bounds, Call, Operation, RequestPath};

const RECEIVE: &str = "git-receive-pack";
const OPENING: &str = "open for a push";

/// The keys of LFS's two requests that only read.
const BATCH_KEYS: &str = "operation transfers ref objects hash_algo";
const VERIFY_KEYS: &str = "ref cursor limit";

pub(super) const PROTOCOL: HttpProtocol =
    HttpProtocol { derive, is_exclusive: |subject| !may_be_api(subject), is_fallback: false };

/// The steps of a push over HTTP, and of LFS. The gate goes on to [`push_operations`] a call that [`Call::is_push`].
fn derive(subject: &Subject<'_>) -> Derived {
    let normalized = subject.http.path.normalized();
    let http = subject.http;
    let names_push = |text: &str| text.to_lowercase().contains("receive-pack");
    // A file or a branch may have any name, so in a forge's API a path that ends like git's is not git's.
    if is_surely_api(subject) && (subject.is_read() || !names_push(subject.header("content-type")?)) {
        return Ok(None);
    }
    let is_push = !subject.is_read()
        && (normalized.contains(RECEIVE) || names_push(subject.header("content-type")?) && normalized.contains("git-"));
    let starts_push = normalized.ends_with("/info/refs/") && subject.query().any(|(_, value)| names_push(&value));
    let is_lfs = !subject.is_read() && (normalized.contains("/info/lfs/") || normalized.contains("/gitlab-lfs/"));
    if !is_push && !starts_push && !is_lfs {
        let is_fetch = http.verb() == Verb::Read && !subject.is_read();
        if is_fetch && !starts_with_packet(subject)? {
            return Err(malformed("it is sent as a git fetch, and its body is not in git's packet lines"));
        }
        return Ok(is_fetch.then(Vec::new));
    }
    let path = http.path.plain_segments().ok_or_else(|| malformed("its path can be read in two ways"))?.join("/");
    let ends: &[&str] = if is_lfs { &["/info/lfs/", "/gitlab-lfs/"] } else { &["/info/refs", "/git-receive-pack"] };
    let (name, rest) =
        ends.iter().find_map(|end| path.split_once(end)).ok_or_else(|| malformed("git has no such path"))?;
    let repository = Repository::at(subject.call.host, name);
    let operation = match (http.method.as_str(), rest, is_lfs) {
        ("GET" | "HEAD", "", false) if !is_push => opening(&repository, subject.bounds),
        ("POST", "", false) if http.query.is_none() && path.ends_with(RECEIVE) => {
            Operation { name: RECEIVE.into(), ..opening(&repository, subject.bounds) }
        }
        (.., false) => return Err(malformed("git sends no such request")),
        (.., true) => large_files(subject, &repository, rest)?,
    };
    Ok(Some(vec![operation]))
}

/// Git compresses a long list of wants.
fn starts_with_packet(subject: &Subject<'_>) -> Result<bool, RequiredInput> {
    let mut body = subject.body.ok_or(RequiredInput::Body)?;
    let mut prefix = [0; 4];
    let read = match subject.header("content-encoding")? {
        "" | "identity" => body.read_exact(&mut prefix),
        "gzip" | "x-gzip" => flate2::read::GzDecoder::new(body).read_exact(&mut prefix),
        _ => return Err(malformed("send a fetch uncompressed or with gzip, as git does")),
    };
    Ok(read.is_ok() && wire::length(&prefix).is_ok())
}

/// A server answers the first step of a push to a renamed repository with its new address, and git pushes there.
pub fn record_redirect<B>(call: &Call<'_>, response: &Response<B>, bounds: &Bounds) {
    let repository_at = |path: &RequestPath| {
        Some(Repository::at(call.host, path.plain_segments()?.join("/").strip_suffix("/info/refs")?))
    };
    let rename = || {
        // With any other parameter, the session might choose where the server sends it.
        let http = call.http.as_ref().filter(|http| http.query.as_deref() == Some("service=git-receive-pack"))?;
        let location = response.headers().get(LOCATION)?.to_str().ok()?;
        let target = location.strip_prefix(&call.origin()).unwrap_or(location);
        let target: Uri = Some(target).filter(|path| path.starts_with('/') && !path.starts_with("//"))?.parse().ok()?;
        Some((repository_at(&http.path)?, repository_at(&RequestPath::parse(target.path()).ok()?)?))
    };
    if response.status().is_redirection()
        && call.operations.iter().any(|operation| operation.protocol == "git" && operation.name == OPENING)
        && let Some((old, new)) = rename()
    {
        bounds.record_rename(&old, new);
    }
}

/// Git shows the text of a refusal at this first step of a push. Nothing is changed yet.
pub fn opening(repository: &Repository, bounds: &Bounds) -> Operation {
    let operation = Operation::new("git", OPENING, Verb::Write, ResourceKind::Ref, repository.to_string());
    refs::within(operation.reversible().at_tier(0), repository, bounds)
}

pub fn fetching(repository: &Repository) -> Operation {
    Operation::new("git", "fetch", Verb::Read, ResourceKind::Ref, repository.to_string())
}

/// Over SSH, only git's own two commands are passed on.
pub fn other_command(resource: String) -> Operation {
    Operation::new("git", "run", Verb::Execute, ResourceKind::Command, resource)
}

fn large_files(subject: &Subject<'_>, repository: &Repository, rest: &str) -> Result<Operation, RequiredInput> {
    let operation =
        |operation_name, verb| Operation::new("git", operation_name, verb, ResourceKind::Data, repository.to_string());
    let is_download = || {
        Ok::<_, RequiredInput>(
            crate::strict_json::field(&subject.json()?, "operation").map_err(malformed)? == "download",
        )
    };
    // A server that is not LFS's could find a write in any other key or parameter.
    let has_only = |keys: &str| {
        let is_plain = subject.http.query.is_none() && subject.header("content-type")?.contains("json");
        let is_known = |fields: &serde_json::Map<_, _>| fields.keys().all(|key| contains_word(keys, key));
        Ok::<_, RequiredInput>(is_plain && subject.json()?.as_object().is_some_and(is_known))
    };
    let write = match (subject.http.method.as_str(), &rest.split('/').collect::<Vec<_>>()[..]) {
        ("POST", ["objects", "batch"]) if has_only(BATCH_KEYS)? && is_download()? => {
            return Ok(operation("lfs download", Verb::Read));
        }
        ("POST", ["locks", "verify"]) if has_only(VERIFY_KEYS)? => return Ok(operation("lfs locks", Verb::Read)),
        ("POST", ["objects", "batch"] | ["verify"] | ["objects", _, "verify"]) | ("PUT", ["objects", ..]) => {
            operation("lfs upload", Verb::Write).reversible()
        }
        ("POST", ["locks"] | ["locks", _, "unlock"]) => operation("lfs lock", Verb::Write).reversible(),
        _ => operation("lfs", Verb::Write).unknown(),
    };
    Ok(refs::within(write, repository, subject.bounds))
}

impl Call<'_> {
    /// Its body holds updates that are yet to be judged.
    pub fn is_push(&self) -> bool {
        self.operations.iter().any(|operation| operation.protocol == "git" && operation.name == RECEIVE)
    }
}
