//! The APIs of GitHub, Gitea and GitLab. Each road to a ref gets the verdict of the same push.
//!
//! A table for each forge classes its paths, `graphql` does so for mutations, and `project` derives the operations.

mod document;
mod github;
mod gitlab;
mod graphql;
mod input;
mod project;
mod secrets;
mod stack;

use base64::prelude::{BASE64_STANDARD, Engine};
use profiles::ResourceKind::{Data, Host, IamPolicy, Secret};
use profiles::Verb;

use self::input::Input;
use self::project::Project;
use super::{Derived, RequiredInput, Subject, lists};
use crate::Operation;

#[derive(Clone, Copy, PartialEq)]
enum Forge {
    Github,
    Gitea,
    Gitlab,
}

type Deeds = Result<Vec<Operation>, RequiredInput>;

#[derive(Clone, Copy)]
enum Meaning {
    /// It says something, and changes no code, setting or permission.
    Free,
    Control,
    Deploy,
    Destroy,
    /// It gets what the wildcards of its path stood for.
    Road(fn(&Project<'_>, &[String], &Input) -> Deeds),
}

/// Methods or `*`, a path in which `*` is one segment and `**` any number, and what that means. The first match counts.
type Table = &'static [(&'static str, &'static str, Meaning)];

fn has_label(subject: &Subject<'_>, labels: &str) -> bool {
    subject.call.host.as_str().split('.').any(|label| lists(labels, label))
}

fn is_forge(subject: &Subject<'_>) -> bool {
    let (host, port) = (subject.call.host, subject.call.port);
    has_label(subject, "github gitlab gitea forgejo codeberg")
        || subject.bounds.has_repository_on(host, port)
        || subject.bounds.has_repository_on(&project::web_host(host), port)
}

/// Whether it surely goes to a forge's API. `/repos/` alone is also where plain git servers keep repositories.
pub(super) fn is_api(subject: &Subject<'_>) -> bool {
    let (host, outline) = (subject.call.host, subject.http.path.outline());
    let roots = ["/api/v4/projects/", "/api/v1/repos/", "/api/v3/repos/", "/api/v3/repositories/"];
    roots.iter().any(|root| outline.contains(root))
        || (["/api/v1/", "/api/v3/", "/api/v4/"].iter().any(|root| outline.starts_with(root)) && is_forge(subject))
        || (project::web_host(host) != *host && has_label(subject, "github ghe"))
}

pub(super) fn derive(subject: &Subject<'_>) -> Derived {
    let (host, outline, is_forge) = (subject.call.host, subject.http.path.outline(), is_forge(subject));
    let starts = |start: &str| outline.starts_with(start);
    let api = match () {
        () if starts("/api/v4/") && (is_forge || starts("/api/v4/projects/")) => Some((Forge::Gitlab, "/api/v4")),
        () if starts("/api/v1/") && (is_forge || starts("/api/v1/repos/")) => Some((Forge::Gitea, "/api/v1")),
        () if starts("/api/v3/") && (is_forge || starts("/api/v3/repos/")) => Some((Forge::Github, "/api/v3")),
        () if starts("/repos/") || (is_forge && host.as_str().starts_with("api.")) => Some((Forge::Github, "")),
        () => None,
    };
    // GitLab takes a format after a dot, and may be served beneath a folder of its host.
    let bare = outline.rsplit_once("/graphql.").filter(|(_, format)| format.matches('/').count() == 1);
    let endpoint = bare.map_or_else(|| outline.clone(), |(start, _)| format!("{start}/graphql/"));
    let is_beneath = is_forge && api.is_none() && endpoint.matches('/').count() == 4;
    if (["/graphql/", "/api/graphql/"].contains(&endpoint.as_str())
        || (is_beneath && endpoint.ends_with("/api/graphql/")))
        && let Some(operations) = graphql::derive(subject, is_forge)?
    {
        return Ok(Some(operations));
    }
    let Some((forge, root)) = api.or(is_forge.then_some((Forge::Github, "/-"))) else { return Ok(None) };
    let is_in_api = api.is_some() || ["/api/", "/manage/"].iter().any(|part| outline.contains(part));
    let mut operations = if subject.is_read() { Vec::new() } else { writes(subject, forge, root, api.is_some())? };
    // A plain file server may have a folder called `repos`.
    let may_hold_secrets = is_forge || is_api(subject) || subject.call.credential().is_some();
    if is_in_api && may_hold_secrets && secrets::are_returned_by(subject) {
        operations.push(Operation::new(forge.name(), &subject.http.method, Verb::Read, Secret, subject.url()));
    }
    Ok(Some(operations).filter(|operations| !operations.is_empty()))
}

fn writes(subject: &Subject<'_>, forge: Forge, root: &str, is_api: bool) -> Deeds {
    let segments = subject.http.path.plain_segments().unwrap_or_default();
    let path = segments.get(root.matches('/').count()..).filter(|_| is_api).unwrap_or_default();
    let (project, rest, table) = match (forge, path) {
        (Forge::Gitlab, ["projects", id, rest @ ..]) => (gitlab::project(subject, id)?, rest, gitlab::IN_PROJECT),
        (Forge::Github | Forge::Gitea, ["repos", owner, name, rest @ ..]) => {
            (Some(Project::new(subject, forge, root, &format!("{owner}/{name}"))), rest, github::IN_REPOSITORY)
        }
        (Forge::Github | Forge::Gitea, ["repositories", id, rest @ ..]) => {
            (github::by_id(subject, forge, root, id)?, rest, github::IN_REPOSITORY)
        }
        _ => (None, path, ELSEWHERE),
    };
    let method = subject.http.method.as_str();
    let found = table.iter().filter(|(methods, ..)| *methods == "*" || lists(methods, method));
    let (meaning, captures) =
        found.filter_map(|(_, pattern, meaning)| Some((*meaning, captures(pattern, rest)?))).next().unzip();
    let is_placed = project.is_some() || rest.len() == path.len();
    let operations = match (meaning.filter(|_| is_placed), &project) {
        (Some(Meaning::Road(road)), Some(project)) => {
            road(project, &captures.unwrap_or_default(), &Input::of(subject, forge)?)?
        }
        // Rails lets a form give a POST another method.
        (Some(Meaning::Free), _) if forge == Forge::Gitlab && method == "POST" => {
            Input::of(subject, forge)?;
            vec![forge.plain(method, subject.url(), Some(Meaning::Free))]
        }
        (meaning, _) => vec![forge.plain(method, subject.url(), meaning)],
    };
    Ok(project.iter().fold(operations, |operations, project| project.bound(operations)))
}

/// What belongs to no one repository.
#[rustfmt::skip]
const ELSEWHERE: Table = &[
    ("POST", "markdown/**", Meaning::Free), ("*", "notifications/**", Meaning::Free),
    ("*", "user/keys/**", Meaning::Control), ("*", "user/gpg_keys/**", Meaning::Control),
    ("*", "user/hooks/**", Meaning::Control), ("*", "user/actions/secrets/**", Meaning::Control),
    ("DELETE", "orgs/*", Meaning::Destroy), ("DELETE", "groups/*", Meaning::Destroy),
    ("DELETE", "packages/**", Meaning::Destroy), ("DELETE", "admin/users/*", Meaning::Destroy),
    ("*", "orgs/*/members/**", Meaning::Control), ("*", "orgs/*/memberships/**", Meaning::Control),
    ("*", "orgs/*/teams/**", Meaning::Control), ("*", "orgs/*/hooks/**", Meaning::Control),
    ("*", "orgs/*/rulesets/**", Meaning::Control), ("*", "orgs/*/actions/secrets/**", Meaning::Control),
    ("*", "teams/**", Meaning::Control), ("*", "groups/*/members/**", Meaning::Control),
    ("*", "groups/*/variables/**", Meaning::Control), ("*", "groups/*/hooks/**", Meaning::Control),
];

impl Forge {
    fn name(self) -> &'static str {
        match self {
            Self::Github => "github",
            Self::Gitea => "gitea",
            Self::Gitlab => "gitlab",
        }
    }

    fn plain(self, operation_name: &str, resource: String, meaning: Option<Meaning>) -> Operation {
        let operation = |verb, kind| Operation::new(self.name(), operation_name, verb, kind, resource);
        match meaning {
            Some(Meaning::Free) => operation(Verb::Write, Data).reversible(),
            Some(Meaning::Control) => operation(Verb::Write, IamPolicy),
            Some(Meaning::Deploy) => operation(Verb::Deploy, Data),
            Some(Meaning::Destroy) => operation(Verb::Delete, Data),
            Some(Meaning::Road(_)) | None => {
                operation(if operation_name == "DELETE" { Verb::Delete } else { Verb::Write }, Host).unknown()
            }
        }
    }
}

fn captures(pattern: &str, mut path: &[&str]) -> Option<Vec<String>> {
    let (parts, mut captures) = (pattern.split_terminator('/').collect::<Vec<_>>(), Vec::new());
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
