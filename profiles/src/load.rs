//! From names, files and flags to one checked profile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use toml::Table;

use crate::document::{Folders, LEARNED, MergedToml};
use crate::error::{BoxError, nearest};
use crate::{BUILT_IN, BuiltIn, Error, Flags, HostPattern, Profile, Published, Tool, check, read_text};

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
    pub workspace: &'a Path,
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
    /// Every profile that was merged, in order.
    pub origins: Vec<Origin>,
    /// Each file among them, with the text that was read.
    pub texts: Vec<(PathBuf, &'static str)>,
    document: MergedToml,
    /// As it was before the flags were merged, if there were any.
    without_flags: Option<MergedToml>,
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
        let mut loader = self.loader();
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

        loader.merge_flag(&self.flags.others)?;
        loader.finish(named)
    }

    /// Merges `profiles` into `earlier`, and puts `flags` in place of its own. No other file is read again, so an edit
    /// that was made meanwhile changes nothing.
    pub fn amend(&self, earlier: &Loaded) -> Result<Loaded, Error> {
        let mut loader = Loader {
            document: earlier.without_flags.as_ref().unwrap_or(&earlier.document).clone(),
            merged: earlier.origins.clone(),
            texts: earlier.texts.clone(),
            ..self.loader()
        };
        let mut named = earlier.named.clone();
        for name in self.profiles {
            loader.forget_if_edited(name);
            let origin = loader.add(name, self.directory, COMMAND_LINE)?;
            if !named.iter().any(|known| same(known, &origin)) {
                named.push(origin);
            }
        }
        loader.finish(named)
    }

    /// Those of `profiles`, with those of all that they extend.
    pub fn grants_listed(&self) -> Result<ListedGrants, Error> {
        let mut loader = self.loader();
        self.profiles.iter().try_for_each(|name| loader.add(name, self.directory, COMMAND_LINE).map(drop))?;
        let Profile { hosts, files, network, .. } = loader.document.profile()?;
        let hosts = hosts.iter().map(|(pattern, _)| pattern.clone()).collect();
        Ok(ListedGrants { hosts, read: files.read, write: files.write, publish: network.publish })
    }

    fn loader(&self) -> Loader<'_> {
        Loader {
            document: MergedToml::default(),
            merged: Vec::new(),
            open: Vec::new(),
            texts: Vec::new(),
            learned: Vec::new(),
            request: self,
        }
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
    /// Merges the flags, and checks the result.
    fn finish(mut self, named: Vec<Origin>) -> Result<Loaded, Error> {
        let flags = self.request.flags.as_profiles()?;
        let without_flags = (!flags.is_empty()).then(|| self.document.clone());
        flags.iter().try_for_each(|flag| self.merge_flag(flag))?;
        let Self { document, merged: origins, texts, request, .. } = self;
        let mut profile = document.profile()?;
        profile.locate(request.workspace, request.home);
        Flags::parse_hosts(&request.flags.hosts)?.iter().for_each(|flag| profile.hosts.assume_environment(flag));
        check::check(&profile).map_err(|error| Error::new(document.place(&error.keys()), &error.problem))?;
        Flags::parse_hosts(&request.flags.revoked_hosts)?.iter().for_each(|flag| profile.hosts.revoke(flag));
        Ok(Loaded { profile, named, origins, texts, document, without_flags })
    }

    fn merge_flag(&mut self, flag: &Table) -> Result<(), Error> {
        let folders = Folders { base: self.request.directory, home: self.request.home };
        let layer = self.document.read(COMMAND_LINE, interned(flag.to_string()), false, &folders)?;
        self.document.merge(layer);
        Ok(())
    }

    /// A file that is named again after an edit is merged again.
    fn forget_if_edited(&mut self, name: &str) {
        let folders = Folders { base: self.request.directory, home: self.request.home };
        let Some(path) = folders.resolve(name).ok().filter(|_| BuiltIn::named(name).is_none()) else { return };
        let now = read_text(Path::new(&path)).ok();
        let file = Origin::File(path.into());
        let is_it = |known: &PathBuf| same(&Origin::File(known.clone()), &file);
        if self.texts.iter().any(|(known, text)| is_it(known) && now.as_deref() != Some(text)) {
            self.texts.retain(|(known, _)| !is_it(known));
            self.merged.retain(|known| !same(known, &file));
        }
    }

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
            Some(profile) => profile.in_users_region().map_or(profile.text, interned),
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

/// A document borrows its texts for good, and a running session merges all its flags again at each grant.
fn interned(text: String) -> &'static str {
    static TEXTS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = texts.get(text.as_str()).copied().unwrap_or_else(|| text.leak());
    texts.insert(kept);
    kept
}
