//! Remembers where the session has run `git push`, so that the gate can ask that repository for commits.
//! The gate checks all that it gets, so a wrong guess here costs it only time.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use broker::SessionGit;
use runtime::{CommandSpec, Prober};

use super::lock;

const MAX_REMEMBERED: usize = 4;

/// It must give each object as it is stored, and fetch none.
const SETTINGS: [(&str, &str); 2] = [("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_NO_LAZY_FETCH", "1")];

pub struct Pushers {
    prober: Arc<Prober>,
    /// Newest first. Each is git, with the flags that come before a subcommand.
    recent: Mutex<VecDeque<CommandSpec>>,
    in_workspace: CommandSpec,
}

impl Pushers {
    pub fn new(prober: Arc<Prober>, session: &CommandSpec) -> Self {
        let in_workspace = CommandSpec { program: "git".into(), arguments: Vec::new(), ..session.clone() };
        Self { prober, recent: Mutex::default(), in_workspace }
    }

    pub fn note(&self, git: CommandSpec) {
        let mut recent = lock(&self.recent);
        recent.retain(|known| (&known.directory, &known.arguments) != (&git.directory, &git.arguments));
        recent.push_front(git);
        recent.truncate(MAX_REMEMBERED);
    }
}

impl SessionGit for Pushers {
    fn run(&self, repository: usize, arguments: &[&str], input: &[u8]) -> Option<Vec<u8>> {
        let mut git = lock(&self.recent).iter().chain([&self.in_workspace]).nth(repository)?.clone();
        git.arguments.extend(arguments.iter().map(OsString::from));
        git.environment.splice(..0, SETTINGS.map(|(name, value)| (name.into(), value.into())));
        Some(self.prober.run(&git, input).map(|(_, output)| output).unwrap_or_default())
    }
}
