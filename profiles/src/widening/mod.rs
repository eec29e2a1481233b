//! All that one profile allows and another does not, by their meaning. `profile diff` prints this, and a ceiling bounds it.
//!
//! The list is sound: what cannot be proved to allow no more is in it, marked as uncertain. Cedar rules are compared
//! in `policy`.

mod ceilings;
mod files;
mod hosts;
mod routes;
mod settings;

use std::path::{Path, PathBuf};

use toml::Table;

pub use self::ceilings::between_ceilings;
pub use self::hosts::{HostChange, HostWidening, changed_entries, dropped_entries};
pub use self::settings::LimitKey;
use crate::Profile;
use crate::pattern::spans;
use crate::values::VariablePattern;

/// One side of a comparison.
pub struct Version<'a> {
    pub profile: &'a Profile,
    /// The same, as it was merged.
    pub table: &'a Table,
}

pub struct Widening {
    /// Where it stands in the newer profile.
    pub keys: Vec<String>,
    /// It completes "A session may now ...".
    pub what: String,
    pub example: String,
    /// False if this could only not be ruled out.
    pub is_certain: bool,
    pub kind: WideningKind,
}

/// By the key of a ceiling that bounds it.
pub enum WideningKind {
    /// The path is real.
    Path {
        path: PathBuf,
        writes: bool,
    },
    Host(Box<HostWidening>),
    Unmasked(String),
    Variable(VariablePattern),
    DotenvKey(VariablePattern),
    /// A new one, by its kind.
    Credential(&'static str),
    Image(String),
    Published(u16),
    Asks(String),
    AllowedCommand(String),
    Audit,
    Limit(LimitKey),
    /// No ceiling bounds it.
    Convenience,
    /// A restriction of the older profile is changed or gone. No ceiling permits that.
    Lifted,
}

impl Widening {
    pub fn new(keys: &[&str], kind: WideningKind, what: impl Into<String>, example: impl Into<String>) -> Self {
        let keys = keys.iter().map(|&key| key.to_owned()).collect();
        Self { keys, what: what.into(), example: example.into(), is_certain: true, kind }
    }

    pub fn uncertain(self) -> Self {
        Self { is_certain: false, ..self }
    }

    pub(crate) fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

impl Version<'_> {
    fn value(&self, keys: &[&str]) -> Option<&toml::Value> {
        let (first, rest) = keys.split_first()?;
        rest.iter().try_fold(self.table.get(*first)?, |value, key| value.get(key))
    }
}

pub fn between(old: &Version<'_>, new: &Version<'_>, workspace: &Path) -> Vec<Widening> {
    let mut found = hosts::between(&old.profile.hosts, &new.profile.hosts);
    if new.profile.may_reach_unlisted_hosts() {
        found.extend(hosts::no_longer_listed(&old.profile.hosts, &new.profile.hosts));
    }
    found.extend(files::between(&old.profile.files, &new.profile.files, workspace));
    found.extend(settings::between(old, new));
    found
}

/// With no links in it. Of a path that is not there, its nearest folder that is there is resolved.
pub(crate) fn real(path: &Path) -> PathBuf {
    let resolve = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().find_map(resolve).map_or_else(|| path.to_owned(), |real| real.components().collect())
}
