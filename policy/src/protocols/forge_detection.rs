//! Tells whether a request goes to a forge, such as GitHub, GitLab or Gitea. Both `git` and `forge` need to know.
//!
//! The two tests for a forge's API err in opposite directions, and each is used where its error is the safe one.

use profiles::HostName;

use super::{Subject, contains_word};

const API_ROOTS: [&str; 3] = ["/api/v1/", "/api/v3/", "/api/v4/"];

/// GitHub serves its API from hosts of its own.
pub fn web_host(host: &HostName) -> HostName {
    let parent = ["api.", "uploads."].iter().find_map(|start| host.as_str().strip_prefix(start)?.parse().ok());
    parent.unwrap_or_else(|| host.clone())
}

fn has_label(subject: &Subject<'_>, labels: &str) -> bool {
    subject.call.host.as_str().split('.').any(|label| contains_word(labels, label))
}

pub fn is_forge(subject: &Subject<'_>) -> bool {
    let (host, port) = (subject.call.host, subject.call.port);
    has_label(subject, "github gitlab gitea forgejo codeberg")
        || subject.bounds.has_repository_on(host, port)
        || subject.bounds.has_repository_on(&web_host(host), port)
}

/// If so, git's reader may leave it alone. `/repos/` alone is also where plain git servers keep repositories.
pub fn is_surely_api(subject: &Subject<'_>) -> bool {
    let host = subject.call.host;
    let normalized = subject.http.path.normalized();
    let roots = ["/api/v4/projects/", "/api/v1/repos/", "/api/v3/repos/", "/api/v3/repositories/"];
    roots.iter().any(|root| normalized.contains(root))
        || (API_ROOTS.iter().any(|root| normalized.starts_with(root)) && is_forge(subject))
        || (web_host(host) != *host && has_label(subject, "github ghe"))
}

/// Whatever its host is. If so, the forge's reader sees it even where git's has claimed it.
pub fn may_be_api(subject: &Subject<'_>) -> bool {
    let normalized = subject.http.path.normalized();
    let is_under = |roots: &[&str]| roots.iter().any(|root| normalized.starts_with(root));
    is_under(&API_ROOTS) || (subject.call.host.as_str().starts_with("api.") && is_under(&["/repos/", "/repositories/"]))
}
