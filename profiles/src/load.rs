//! From names, files and flags to one checked profile.

use std::path::{Path, PathBuf};

use toml::Table;

use crate::document::{Folders, LEARNED, MergedToml};
use crate::error::{BoxError, nearest};
use crate::{BUILT_IN, BuiltIn, Error, Flags, Profile, Tool, check, read_text};

const MAX_PROFILES: usize = 64;
const COMMAND_LINE: &str = "the command line";

pub struct LoadRequest<'a> {
    /// Built-in names or files, merged in order after `default`.
    pub profiles: &'a [String],
    /// A profile that is in no file, merged after those: the variable that holds it, and its text.
    pub inline: Option<(&'a str, &'a str)>,
    /// Merged last.
    pub flags: &'a Flags,
    pub learner: &'a dyn Learner,
    pub directory: &'a Path,
    pub home: &'a Path,
}

/// Gives a tool's registries as the text of a profile, or `None` if the tool is not installed.
pub trait Learner {
    fn registries(&self, tool: Tool) -> Result<Option<String>, BoxError>;

    /// None of the tools that one profile names is installed.
    fn missing(&self, profile: &str, tools: &[Tool]);
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    BuiltIn(&'static str),
    File(PathBuf),
}

impl Origin {
    /// `builds` for `ci/builds.toml`.
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(name) => (*name).to_owned(),
            Self::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }
}

pub struct Loaded {
    pub profile: Profile,
    /// The profiles that were asked for by name, or else `default`.
    pub named: Vec<Origin>,
    /// Every profile that was merged, in order.
    pub origins: Vec<Origin>,
    /// Each file among them, with the text that was read.
    pub texts: Vec<(PathBuf, &'static str)>,
    document: MergedToml,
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
        let mut loader = Loader {
            document: MergedToml::default(),
            merged: Vec::new(),
            open: Vec::new(),
            texts: Vec::new(),
            learned: Vec::new(),
            request: self,
        };
        let default = loader.add("default", self.directory, COMMAND_LINE)?;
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

        let Loader { mut document, merged: origins, texts, .. } = loader;
        for flag in self.flags.as_profiles()? {
            let folders = Folders { base: self.directory, home: self.home };
            let layer = document.read(COMMAND_LINE, flag.to_string().leak(), false, &folders)?;
            document.merge(layer);
        }
        let profile = document.profile()?;
        check::check(&profile).map_err(|error| Error::new(document.place(&error.keys()), &error.problem))?;
        Ok(Loaded { profile, named, origins, texts, document })
    }
}

struct Loader<'a> {
    document: MergedToml,
    merged: Vec<Origin>,
    /// The chain of `extends` that is being followed.
    open: Vec<Origin>,
    texts: Vec<(PathBuf, &'static str)>,
    /// Each tool that was asked, and whether it is installed.
    learned: Vec<(Tool, bool)>,
    request: &'a LoadRequest<'a>,
}

impl Loader<'_> {
    /// Merges `name` after all that it extends, unless it is there already.
    fn add(&mut self, name: &str, base: &Path, named_at: &str) -> Result<Origin, Error> {
        let built_in = BuiltIn::named(name);
        let home = self.request.home;
        let path = Folders { base, home }.resolve(name).map_err(|problem| Error::new(named_at, problem))?;
        let path = Path::new(&path);
        let origin = built_in.map_or_else(|| Origin::File(path.to_owned()), |profile| Origin::BuiltIn(profile.name));
        if self.merged.iter().any(|known| same(known, &origin)) {
            return Ok(origin);
        }
        if self.open.iter().any(|known| same(known, &origin)) {
            return Err(Error::new(named_at, format!("{name} extends itself\nBreak the circle of `extends`.")));
        }
        if self.open.len() + self.merged.len() >= MAX_PROFILES {
            return Err(Error::new(
                named_at,
                format!("more than {MAX_PROFILES} profiles are merged\nJoin some of them."),
            ));
        }
        // A profile is loaded once, and its text is needed for error messages until the process ends.
        let text = match built_in {
            Some(profile) => profile.text,
            None => read_text(path).map_err(|cause| unreadable(name, path, &cause, named_at))?.leak(),
        };
        let folder = path.parent().unwrap_or(base);
        let shown = if named_at == COMMAND_LINE || built_in.is_some() { name.into() } else { path.to_string_lossy() };
        self.texts.extend(built_in.is_none().then(|| (path.to_owned(), text)));
        self.merge(origin, &shown, text, folder)
    }

    fn merge(&mut self, origin: Origin, shown: &str, text: &'static str, folder: &Path) -> Result<Origin, Error> {
        let folders = Folders { base: folder, home: self.request.home };
        let layer = self.document.read(shown, text, true, &folders)?;
        self.open.push(origin.clone());
        for (parent, place) in &layer.extends {
            self.add(parent, folder, place)?;
        }
        self.open.pop();
        self.add_registries(&layer.registries, shown, &folders)?;
        self.document.merge(layer);
        self.merged.push(origin.clone());
        Ok(origin)
    }

    /// Before the profile that asks for them, so that it can add to their hosts.
    fn add_registries(&mut self, tools: &[Tool], profile: &str, folders: &Folders<'_>) -> Result<(), Error> {
        for &tool in tools {
            if self.learned.iter().any(|(known, _)| *known == tool) {
                continue;
            }
            let text = self.request.learner.registries(tool).map_err(|problem| Error::new(profile, problem))?;
            self.learned.push((tool, text.is_some()));
            if let Some(text) = text {
                let layer = self.document.read(&format!("{LEARNED} {profile}"), text.leak(), false, folders)?;
                self.document.merge(layer);
            }
        }
        if !tools.is_empty() && !tools.iter().any(|&tool| self.learned.contains(&(tool, true))) {
            self.request.learner.missing(profile, tools);
        }
        Ok(())
    }
}

fn same(one: &Origin, other: &Origin) -> bool {
    match (one, other) {
        (Origin::File(one), Origin::File(other)) => {
            one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
        }
        _ => one == other,
    }
}

fn unreadable(name: &str, path: &Path, cause: &std::io::Error, named_at: &str) -> Error {
    let next = match nearest(name, BUILT_IN.iter().map(|profile| profile.name)) {
        _ if path.is_file() => "Mend that file, or name another.".to_owned(),
        _ if path.with_added_extension("toml").is_file() => format!("Did you mean {name}.toml?"),
        Some(near) => format!("Did you mean the built-in `{near}`?"),
        None => "Name a file, or one of the built-in profiles in `stockade profile list`.".to_owned(),
    };
    Error::new(named_at, format!("cannot read the profile {}: {cause}\n{next}", path.display()))
}
