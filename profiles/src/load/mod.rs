//! From names, files and flags to one checked profile.

mod loader;

use std::path::{Path, PathBuf};

use toml::Table;

use self::loader::{COMMAND_LINE, Loader, LoaderState};
use crate::document::MergedToml;
use crate::error::BoxError;
use crate::{Ceiling, CompanyProfiles, Error, Flags, HostPattern, Profile, Published, TEAM_PREFIX, Tool};

pub struct LoadRequest<'a> {
    /// Built-in names or files, merged in order after `default`.
    pub profiles: &'a [String],
    /// A profile that is in no file, merged after those: the variable that holds it, and its text.
    pub inline: Option<(&'a str, &'a str)>,
    /// Merged last.
    pub flags: &'a Flags,
    pub company: &'a CompanyProfiles,
    pub learner: &'a dyn Learner,
    pub directory: &'a Path,
    pub workspace: &'a Path,
    pub home: &'a Path,
}

/// Gives a tool's registries as the text of a profile, or `None` if the tool is not installed.
pub trait Learner {
    fn registries(&self, tool: Tool) -> Result<Option<String>, BoxError>;

    /// None of the tools that one profile names is installed.
    fn missing(&self, profile: &str, tools: &[Tool]);
}

/// For a profile that is read for what it says, on any machine.
pub struct NoTools;

impl Learner for NoTools {
    fn registries(&self, _: Tool) -> Result<Option<String>, BoxError> {
        Ok(None)
    }

    fn missing(&self, _: &str, _: &[Tool]) {}
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    BuiltIn(&'static str),
    File(PathBuf),
    /// One that the team's server offers.
    Team(String),
}

impl Origin {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => {
                one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
            }
            _ => self == other,
        }
    }

    /// `builds` for `ci/builds.toml`.
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(name) => (*name).to_owned(),
            Self::Team(name) => format!("{TEAM_PREFIX}{name}"),
            Self::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }
}

#[derive(Default)]
pub struct ListedGrants {
    pub hosts: Vec<HostPattern>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub publish: Vec<Published>,
}

#[derive(Clone)]
pub struct Loaded {
    pub profile: Profile,
    /// The profiles that were asked for by name, or else `default`.
    pub named: Vec<Origin>,
    /// Every profile that was merged, in order, but for the managed ones.
    pub origins: Vec<Origin>,
    /// Each file among them, with the text that was read.
    pub texts: Vec<(PathBuf, &'static str)>,
    pub ceilings: Vec<Ceiling>,
    /// The machine's managed file, and each that it extends or names.
    pub managed_files: Vec<PathBuf>,
    /// The profiles of the team's server that were left out, since that was not known. With any, nothing is checked.
    pub unresolved: Vec<String>,
    pub(crate) document: MergedToml,
    /// As it was before the flags were merged.
    pub(crate) without_flags: LoaderState,
}

impl Loaded {
    /// Where the value at `keys` was written, for an error that is found later.
    pub fn place(&self, keys: &[&str]) -> String {
        self.document.place(keys)
    }

    /// Where the user, and no built-in profile, wrote the value at `keys`, or an entry of it that is `wanted`.
    pub fn own_place(&self, keys: &[&str], wanted: impl Fn(&str) -> bool) -> Option<String> {
        self.document.own_place(keys, wanted)
    }

    pub fn table(&self) -> Table {
        self.document.table()
    }
}

impl LoadRequest<'_> {
    pub fn load(&self) -> Result<Loaded, Error> {
        let (loader, named) = self.merge()?;
        loader.finish(named, true)
    }

    /// Only to learn which server it names, since that server's profiles may complete it.
    pub fn load_unchecked(&self) -> Result<Loaded, Error> {
        let (loader, named) = self.merge()?;
        loader.finish(named, false)
    }

    fn merge(&self) -> Result<(Loader<'_>, Vec<Origin>), Error> {
        let mut loader = Loader::new(self, LoaderState::default());
        let default = loader.add("default", self.directory, COMMAND_LINE)?;
        loader.add_managed()?;
        let named = self.profiles.iter().map(|name| loader.add(name, self.directory, COMMAND_LINE));
        let mut named = named.collect::<Result<Vec<_>, _>>()?;
        if let Some((variable, text)) = self.inline {
            named.push(loader.merge(
                Origin::BuiltIn("environment"),
                variable,
                text.to_owned().leak(),
                self.directory,
            )?);
        }
        named.retain(|origin| *origin != default);
        if named.is_empty() {
            named.push(default);
        }
        loader.merge_flag(&self.flags.others)?;
        Ok((loader, named))
    }

    /// Merges `profiles` into `earlier`, and puts `flags` in place of its own. No other file is read again, so an edit
    /// that was made meanwhile changes nothing.
    pub fn amend(&self, earlier: &Loaded) -> Result<Loaded, Error> {
        let mut loader = Loader::new(self, earlier.without_flags.clone());
        let mut named = earlier.named.clone();
        for name in self.profiles {
            loader.forget_if_edited(name);
            let origin = loader.add(name, self.directory, COMMAND_LINE)?;
            if !named.iter().any(|known| known.is_same(&origin)) {
                named.push(origin);
            }
        }
        loader.finish(named, true)
    }

    /// Those of `profiles`, with those of all that they extend.
    pub fn grants_listed(&self) -> Result<ListedGrants, Error> {
        let mut loader = Loader::new(self, LoaderState::default());
        self.profiles.iter().try_for_each(|name| loader.add(name, self.directory, COMMAND_LINE).map(drop))?;
        let Profile { hosts, files, network, .. } = loader.profile()?;
        let hosts = hosts.iter().map(|(pattern, _)| pattern.clone()).collect();
        Ok(ListedGrants { hosts, read: files.read, write: files.write, publish: network.publish })
    }
}
