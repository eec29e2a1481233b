//! Git: what a push does to each ref, proved from the commits themselves.
//!
//! `wire` reads the updates, `history` and `changes` examine their commits, and `refs` names what each does.
//! Commits come through `objects`, from wherever they can be had: an object's id proves its content.

mod changes;
mod history;
mod objects;
mod pack;
mod push;
pub(super) mod refs;
pub mod wire;

use profiles::{Repository, ResourceKind, Verb};

pub use self::objects::{Object, Sources, read_batch};
pub use self::pack::Pack;
pub use self::push::judge;
use super::{Derived, Subject, malformed};
use crate::{Bounds, Call, Deed};

const RECEIVE: &str = "git-receive-pack";

/// The steps of a push over HTTP, and of LFS. The gate goes on to [`judge`] a call that [`Call::is_push`].
pub(super) fn derive(subject: &Subject<'_>) -> Derived {
    let (outline, http) = (subject.http.path.outline(), subject.http);
    let names_push = |text: &str| text.to_lowercase().contains("receive-pack");
    let is_push = !subject.is_read()
        && (outline.contains(RECEIVE) || names_push(subject.header("content-type")?) && outline.contains("git-"));
    let starts_push = outline.ends_with("/info/refs/") && subject.query().any(|(_, value)| names_push(&value));
    let is_lfs = !subject.is_read() && (outline.contains("/info/lfs/") || outline.contains("/gitlab-lfs/"));
    if !is_push && !starts_push && !is_lfs {
        let is_fetch = http.verb() == Verb::Read && !subject.is_read();
        return Ok(is_fetch.then(Vec::new));
    }
    let path = http.path.plain_segments().ok_or_else(|| malformed("its path can be read in two ways"))?.join("/");
    let ends: &[&str] = if is_lfs { &["/info/lfs/", "/gitlab-lfs/"] } else { &["/info/refs", "/git-receive-pack"] };
    let (name, rest) =
        ends.iter().find_map(|end| path.split_once(end)).ok_or_else(|| malformed("git has no such path"))?;
    let repository = Repository::at(subject.call.host, name);
    let deed = match (http.method.as_str(), rest, is_lfs) {
        ("GET" | "HEAD", "", false) if !is_push => opening(&repository, subject.bounds),
        ("POST", "", false) if http.query.is_none() && path.ends_with(RECEIVE) => {
            Deed { operation: RECEIVE.into(), ..opening(&repository, subject.bounds) }
        }
        (.., false) => return Err(malformed("git sends no such request")),
        (.., true) => large_files(subject, &repository, rest)?,
    };
    Ok(Some(vec![deed]))
}

/// Git shows the text of a refusal at this first step of a push. Nothing is changed yet.
pub fn opening(repository: &Repository, bounds: &Bounds) -> Deed {
    let deed = Deed::new("git", "open for a push", Verb::Write, ResourceKind::Ref, repository.to_string());
    refs::within(deed.reversible().at_tier(0), repository, bounds)
}

pub fn fetching(repository: &Repository) -> Deed {
    Deed::new("git", "fetch", Verb::Read, ResourceKind::Ref, repository.to_string())
}

/// Over SSH, only git's own two commands are passed on.
pub fn other_command(resource: String) -> Deed {
    Deed::new("git", "run", Verb::Execute, ResourceKind::Command, resource)
}

fn large_files(subject: &Subject<'_>, repository: &Repository, rest: &str) -> Result<Deed, super::Need> {
    let deed = |operation, verb| Deed::new("git", operation, verb, ResourceKind::Data, repository.to_string());
    let is_download = || {
        Ok::<_, super::Need>(crate::strict_json::field(&subject.json()?, "operation").map_err(malformed)? == "download")
    };
    let write = match (subject.http.method.as_str(), &rest.split('/').collect::<Vec<_>>()[..]) {
        ("POST", ["objects", "batch"]) if is_download()? => return Ok(deed("lfs download", Verb::Read)),
        ("POST", ["locks", "verify"]) => return Ok(deed("lfs locks", Verb::Read)),
        ("POST", ["objects", "batch"] | ["verify"] | ["objects", _, "verify"]) | ("PUT", ["objects", ..]) => {
            deed("lfs upload", Verb::Write).reversible()
        }
        ("POST", ["locks"] | ["locks", _, "unlock"]) => deed("lfs lock", Verb::Write).reversible(),
        _ => deed("lfs", Verb::Write).unknown(),
    };
    Ok(refs::within(write, repository, subject.bounds))
}

impl Call<'_> {
    /// Its body holds updates that are yet to be judged.
    pub fn is_push(&self) -> bool {
        self.deeds.iter().any(|deed| deed.protocol == "git" && deed.operation == RECEIVE)
    }
}
