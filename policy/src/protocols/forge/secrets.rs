//! The calls of a forge's REST API whose reply holds a credential, or a secret that it stores.

use super::captures;
use crate::protocols::{Subject, contains_word};

/// Methods, and a path as in a [`super::EndpointTable`]. `GET` stands for any read.
type Calls = &'static [(&'static str, &'static str)];

/// Beneath a repository, an organisation or the root. A webhook's address and headers often are its credential.
#[rustfmt::skip]
const OF_GITHUB_AND_GITEA: Calls = &[
    ("GET", "secret-scanning/alerts"), ("GET PATCH", "secret-scanning/alerts/*"),
    ("GET", "hooks/**"), ("GET", "hook/**"), ("GET", "actions/runners/downloads"),
    ("GET", "actions/runners/registration-token"), ("GET", "runners/registration-token"),
    ("GET PUT PATCH", "authorizations/**"), ("GET", "tokens"), ("PATCH", "applications/*/token"),
    ("POST PATCH", "applications/oauth2/**"), ("POST", "app-manifests/*/conversions"),
];

/// Beneath a project, a group or the root.
#[rustfmt::skip]
const OF_GITLAB: Calls = &[
    ("GET", "variables/**"), ("GET", "*/variables/**"), ("GET", "*/*/variables/**"), ("GET", "pipeline_schedules/*"),
    ("GET PUT", "triggers/**"), ("GET", "secure_files/**"), ("GET", "terraform/state/**"),
    ("GET", "hooks/**"), ("GET", "integrations/*/**"), ("GET", "services/*/**"),
    ("GET POST", "error_tracking/client_keys"), ("GET PUT", "application/settings"),
    ("POST", "applications"), ("POST", "applications/*/renew-secret"), ("POST", "code_suggestions/direct_access"),
];

/// The settings of a GitHub Enterprise Server, outside its REST API.
const MANAGEMENT: &[&str] = &["/manage/v1/config/settings/", "/setup/api/settings/"];

/// The GraphQL fields of GitHub and GitLab that hold one.
pub const FIELDS: &str = "tempCloneToken recoveryCodes ciVariables manualVariables variables pipelineTriggers token
    secretToken verificationToken ephemeralAuthenticationToken";

pub fn are_returned_by(subject: &Subject<'_>) -> bool {
    let method = if subject.is_read() { "GET" } else { subject.http.method.as_str() };
    let normalized = subject.http.path.normalized();
    if MANAGEMENT.contains(&normalized.as_str()) {
        return true;
    }
    let is_listed = |calls: Calls, path: &[&str]| {
        calls.iter().any(|(methods, pattern)| contains_word(methods, method) && captures(pattern, path).is_some())
    };
    let loose: Vec<_> = normalized.split('/').filter(|segment| !segment.is_empty()).collect();
    let (version, loose) = beneath_root(&loose);
    if version != Some("v4") {
        let path = match loose {
            ["repos", _, _, rest @ ..] | ["repositories" | "orgs" | "organizations" | "enterprises", _, rest @ ..] => {
                rest
            }
            ["user" | "admin" | "app", rest @ ..] => rest,
            path => path,
        };
        // A server of a company's may be older than this parameter, and ignore it.
        let hidden: Vec<_> = subject.query().filter(|(name, _)| name.contains("hide_secret")).collect();
        let is_hidden = version.is_none()
            && method == "GET"
            && path.first() == Some(&"secret-scanning")
            && !subject.http.query.as_deref().unwrap_or_default().contains(';')
            && matches!(&hidden[..], [(name, value)] if name == "hide_secret" && value == "true");
        return is_listed(OF_GITHUB_AND_GITEA, path) && !is_hidden;
    }
    // GitLab takes a format after a dot, as in `variables.json`.
    let is_secret = |path: &[&str]| {
        let bare = path.split_last().and_then(|(last, start)| Some([start, &[last.rsplit_once('.')?.0]].concat()));
        // A file or a branch may have any name.
        path.first() != Some(&"repository")
            && (is_listed(OF_GITLAB, path) || bare.is_some_and(|bare| is_listed(OF_GITLAB, &bare)))
    };
    // A project's name is one segment, with its slashes encoded. If that is unclear, it may end anywhere.
    let Some(strict) = subject.http.path.plain_segments() else {
        return (0..loose.len()).any(|start| is_secret(&loose[start..]));
    };
    let strict: Vec<_> = strict.iter().map(|segment| segment.to_lowercase()).collect();
    let strict: Vec<_> = strict.iter().map(String::as_str).collect();
    let is_secret_in_scope = |path: &[&str]| match path {
        ["projects" | "groups", _, rest @ ..] | ["admin", rest @ ..] => is_secret(rest),
        path => is_secret(path),
    };
    // A proxy may decode `7%2Fvariables` before GitLab sees it. No project's name survives that.
    let is_named = matches!(loose, ["projects", id, ..] if !id.bytes().all(|byte| byte.is_ascii_digit()));
    is_secret_in_scope(beneath_root(&strict).1) || (!is_named && is_secret_in_scope(loose))
}

/// The API's version, and what follows it. A forge may be served beneath a folder of its host.
fn beneath_root<'p>(path: &'p [&'p str]) -> (Option<&'p str>, &'p [&'p str]) {
    let is_root = |pair: &[&str]| matches!(pair, ["api", "v1" | "v3" | "v4"]);
    let is_at_top =
        matches!(path.first(), Some(&("repos" | "repositories" | "orgs" | "organizations" | "enterprises")));
    match path.windows(2).position(is_root).filter(|at| *at <= 2 && !is_at_top) {
        Some(at) => (Some(path[at + 1]), &path[at + 2..]),
        None => (None, path),
    }
}
