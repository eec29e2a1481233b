//! What the profile and the workspace say about repositories.

use std::path::Path;

use profiles::{HostName, Patterns, Profile, Repository};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Bounds {
    repositories: Vec<Repository>,
    /// With no list in the profile, `repositories` are the remotes.
    is_listed: bool,
    remotes: Vec<Repository>,
    protected: Patterns,
    branches: Patterns,
    pub(crate) guarded: Patterns,
    pub(crate) secret: Patterns,
}

impl Bounds {
    pub fn new(profile: &Profile, remote_urls: &[String]) -> Self {
        let (git, files) = (profile.git.clone(), &profile.files);
        let remotes: Vec<Repository> = remote_urls.iter().filter_map(|url| url.parse().ok()).collect();
        Self {
            is_listed: git.repositories.is_some(),
            repositories: git.repositories.unwrap_or_else(|| remotes.clone()),
            remotes,
            protected: git.protected,
            branches: git.branches,
            guarded: files.guarded.clone(),
            secret: files.secret.clone(),
        }
    }

    /// Equal for bounds that judge alike.
    pub fn summary(&self) -> Value {
        let repositories: Vec<_> = self.repositories.iter().map(ToString::to_string).collect();
        let patterns = [&self.protected, &self.branches, &self.guarded, &self.secret].map(Patterns::texts);
        json!([repositories, patterns])
    }

    /// What to do, if it may not be changed.
    pub(crate) fn bars(&self, repository: &Repository) -> Option<String> {
        let known = if self.is_listed { "that list" } else { "the workspace's remotes, which that list replaces" };
        (!self.repositories.iter().any(|listed| listed.covers(repository))).then(|| {
            format!(
                "If it is meant, put this in the profile, along with {known}:\n[git]\nrepositories = [\"{repository}\"]"
            )
        })
    }

    pub(crate) fn has_repository_on(&self, host: &HostName, port: u16) -> bool {
        let is_there = |known: &Repository| {
            known.host == *host && known.web_port.map_or([80, 443].contains(&port), |own| own == port)
        };
        self.repositories.iter().chain(&self.remotes).any(is_there)
    }

    /// Some servers keep their refs where letter case does not count.
    pub fn protects(&self, branch: &str) -> bool {
        [branch, &branch.to_lowercase()].iter().any(|name| self.protected.matches(Path::new(name), false))
    }

    /// The patterns that it should fit, if it fits none.
    pub(crate) fn excludes_branch(&self, branch: &str) -> Option<String> {
        let (patterns, name) = (self.branches.texts(), Path::new(branch));
        (!patterns.is_empty() && !self.branches.matches(name, false) && !self.branches.holds(name))
            .then(|| patterns.join(", "))
    }
}
