//! The APIs of GitHub, Gitea and GitLab. A call that changes a ref gets the verdict of a push that does the same.
//!
//! A table for each forge classes its paths, `graphql` does so for mutations, and `repository` derives the operations.

mod document;
mod github;
mod gitlab;
mod graphql;
mod input;
mod repository;
mod secrets;

use base64::prelude::{BASE64_STANDARD, Engine};
use profiles::ResourceKind::{Data, Host, IamPolicy, Secret};
use profiles::Verb;

use self::input::Input;
use self::repository::ForgeRepository;
use super::class::Class;
use super::forge_detection::{is_forge, is_surely_api};
use super::{Derived, HttpProtocol, Operations, Subject, contains_word, tables};
use crate::Operation;

#[derive(Clone, Copy, PartialEq)]
enum Forge {
    Github,
    Gitea,
    Gitlab,
}

#[derive(Clone, Copy)]
enum EndpointClass {
    /// It says something, and changes no code, setting or permission.
    Free,
    Control,
    Deploy,
    Destroy,
    /// It gets what the wildcards of its path stood for.
    Ref(fn(&ForgeRepository<'_>, &[String], &Input) -> Operations),
}

/// Methods or `*`, a path in which `*` is one segment and `**` any number, and what that means. The first match counts.
type EndpointTable = &'static [(&'static str, &'static str, EndpointClass)];

pub(super) const PROTOCOL: HttpProtocol = HttpProtocol { derive, is_exclusive: |_| false, is_fallback: true };

fn derive(subject: &Subject<'_>) -> Derived {
    let host = subject.call.host;
    let normalized = subject.http.path.normalized();
    let is_forge = is_forge(subject);
    let starts = |start: &str| normalized.starts_with(start);
    let api = match () {
        () if starts("/api/v4/") && (is_forge || starts("/api/v4/projects/")) => Some((Forge::Gitlab, "/api/v4")),
        () if starts("/api/v1/") && (is_forge || starts("/api/v1/repos/")) => Some((Forge::Gitea, "/api/v1")),
        () if starts("/api/v3/") && (is_forge || starts("/api/v3/repos/")) => Some((Forge::Github, "/api/v3")),
        () if starts("/repos/") || (is_forge && host.as_str().starts_with("api.")) => Some((Forge::Github, "")),
        () => None,
    };
    // GitLab takes a format after a dot, and may be served beneath a folder of its host.
    let bare = normalized.rsplit_once("/graphql.").filter(|(_, format)| format.matches('/').count() == 1);
    let endpoint = bare.map_or_else(|| normalized.clone(), |(start, _)| format!("{start}/graphql/"));
    let is_beneath = is_forge && api.is_none() && endpoint.matches('/').count() == 4;
    if (["/graphql/", "/api/graphql/"].contains(&endpoint.as_str())
        || (is_beneath && endpoint.ends_with("/api/graphql/")))
        && let Some(operations) = graphql::derive(subject, is_forge)?
    {
        return Ok(Some(operations));
    }
    let Some((forge, root)) = api.or(is_forge.then_some((Forge::Github, "/-"))) else { return Ok(None) };
    let is_in_api = api.is_some() || ["/api/", "/manage/"].iter().any(|part| normalized.contains(part));
    let mut operations = if subject.is_read() { Vec::new() } else { writes(subject, forge, root, api.is_some())? };
    // A plain file server may have a folder called `repos`.
    let may_hold_secrets = is_forge || is_surely_api(subject) || subject.call.credential().is_some();
    if is_in_api && may_hold_secrets && secrets::are_returned_by(subject) {
        operations.push(Operation::new(forge.name(), &subject.http.method, Verb::Read, Secret, subject.url()));
    }
    Ok(Some(operations).filter(|operations| !operations.is_empty()))
}

fn writes(subject: &Subject<'_>, forge: Forge, root: &str, is_api: bool) -> Operations {
    let segments = subject.http.path.plain_segments().unwrap_or_default();
    let path = segments.get(root.matches('/').count()..).filter(|_| is_api).unwrap_or_default();
    let (project, rest, table) = match (forge, path) {
        (Forge::Gitlab, ["projects", id, rest @ ..]) => (gitlab::project(subject, id)?, rest, gitlab::IN_PROJECT),
        (Forge::Github | Forge::Gitea, ["repos", owner, name, rest @ ..]) => {
            (Some(ForgeRepository::new(subject, forge, root, &format!("{owner}/{name}"))), rest, github::IN_REPOSITORY)
        }
        (Forge::Github | Forge::Gitea, ["repositories", id, rest @ ..]) => {
            (github::by_id(subject, forge, root, id)?, rest, github::IN_REPOSITORY)
        }
        _ => (None, path, ELSEWHERE),
    };
    let method = subject.http.method.as_str();
    let found = table.iter().filter(|(methods, ..)| *methods == "*" || contains_word(methods, method));
    let (class, captures) =
        found.filter_map(|(_, pattern, class)| Some((*class, captures(pattern, rest)?))).next().unzip();
    let is_placed = project.is_some() || rest.len() == path.len();
    let operations = match (class.filter(|_| is_placed), &project) {
        (Some(EndpointClass::Ref(derive_ref)), Some(project)) => {
            derive_ref(project, &captures.unwrap_or_default(), &Input::of(subject, forge)?)?
        }
        // Rails lets a form give a POST another method.
        (Some(EndpointClass::Free), _) if forge == Forge::Gitlab && method == "POST" => {
            Input::of(subject, forge)?;
            vec![forge.plain(method, subject.url(), Some(EndpointClass::Free))]
        }
        (None, _) if let Some(class) = modelled(subject, forge, root) => {
            vec![class.operation(forge.name(), method, subject.url())]
        }
        (class, _) => vec![forge.plain(method, subject.url(), class)],
    };
    Ok(match project {
        Some(project) => project.bound(operations),
        None => operations,
    })
}

/// What GitHub's own description says of a write that the tables here do not class.
fn modelled(subject: &Subject<'_>, forge: Forge, root: &str) -> Option<Class> {
    let table = tables::section(tables::GITHUB, "github").filter(|_| forge == Forge::Github && root != "/-")?;
    let class = table.route(subject, root.matches('/').count())?.class;
    Some(class).filter(|class| *class != Class::Unknown)
}

/// What belongs to no one repository.
#[rustfmt::skip]
const ELSEWHERE: EndpointTable = &[
    ("POST", "markdown/**", EndpointClass::Free), ("*", "notifications/**", EndpointClass::Free),
    ("*", "user/keys/**", EndpointClass::Control), ("*", "user/gpg_keys/**", EndpointClass::Control),
    ("*", "user/hooks/**", EndpointClass::Control), ("*", "user/actions/secrets/**", EndpointClass::Control),
    ("DELETE", "orgs/*", EndpointClass::Destroy), ("DELETE", "groups/*", EndpointClass::Destroy),
    ("DELETE", "packages/**", EndpointClass::Destroy), ("DELETE", "admin/users/*", EndpointClass::Destroy),
    ("*", "orgs/*/members/**", EndpointClass::Control), ("*", "orgs/*/memberships/**", EndpointClass::Control),
    ("*", "orgs/*/teams/**", EndpointClass::Control), ("*", "orgs/*/hooks/**", EndpointClass::Control),
    ("*", "orgs/*/rulesets/**", EndpointClass::Control), ("*", "orgs/*/actions/secrets/**", EndpointClass::Control),
    ("*", "teams/**", EndpointClass::Control), ("*", "groups/*/members/**", EndpointClass::Control),
    ("*", "groups/*/variables/**", EndpointClass::Control), ("*", "groups/*/hooks/**", EndpointClass::Control),
];

impl Forge {
    fn name(self) -> &'static str {
        match self {
            Self::Github => "github",
            Self::Gitea => "gitea",
            Self::Gitlab => "gitlab",
        }
    }

    fn plain(self, operation_name: &str, resource: String, class: Option<EndpointClass>) -> Operation {
        let operation = |verb, kind| Operation::new(self.name(), operation_name, verb, kind, resource);
        match class {
            Some(EndpointClass::Free) => operation(Verb::Write, Data).reversible(),
            Some(EndpointClass::Control) => operation(Verb::Write, IamPolicy),
            Some(EndpointClass::Deploy) => operation(Verb::Deploy, Data),
            Some(EndpointClass::Destroy) => operation(Verb::Delete, Data),
            Some(EndpointClass::Ref(_)) | None => {
                operation(if operation_name == "DELETE" { Verb::Delete } else { Verb::Write }, Host).unknown()
            }
        }
    }
}

fn captures(pattern: &str, mut path: &[&str]) -> Option<Vec<String>> {
    let parts = pattern.split_terminator('/').collect::<Vec<_>>();
    let mut captures = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let width = if *part == "**" { path.len().checked_sub(parts.len() - index - 1)? } else { 1 };
        let (taken, rest) = path.split_at_checked(width)?;
        match *part {
            "*" | "**" => captures.push(taken.join("/")),
            _ if taken == [*part] => {}
            _ => return None,
        }
        path = rest;
    }
    path.is_empty().then_some(captures)
}

/// A file's new content, for the reviewer.
fn decoded(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.replace('\n', "")).ok()?).ok()
}
