//! The workspace's own `stockade.toml`. A repository or a session may have written it, so it counts
//! only while it, and every file that it brings in, is as the user last saw it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, anyhow, ensure};
use profiles::{Loaded, read_text};
use serde::{Deserialize, Serialize};
use toml::Table;

use crate::context::Context;

pub const FILE: &str = "stockade.toml";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct TrustRecord {
    version: u32,
    /// The digest of each file's text.
    files: BTreeMap<PathBuf, String>,
    /// What the profile took away. An edit ends its grants, and must not end these too.
    pub restrictions: Table,
}

impl TrustRecord {
    /// `added` is what `loaded` has beyond the default.
    pub fn of(context: &Context, loaded: &Loaded, added: Table) -> Result<Self> {
        let mut files: BTreeMap<_, _> = loaded.texts.iter().map(|(path, text)| (path.clone(), digest(text))).collect();
        let scripts = loaded.profile.paths_in_commands().filter(|path| context.sandbox_could_write(path));
        for path in loaded.profile.named_files().map(PathBuf::as_path).chain(scripts) {
            files.insert(path.to_owned(), digest_now(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(Self { version: VERSION, files, restrictions: restrictions(added) })
    }

    /// The workspace's own. Failing that, one that another worktree of its repository has for the very same files.
    pub fn read(context: &Context) -> Result<Option<Self>> {
        let root = &context.workspace.root;
        let own = Self::read_of(context, root)?;
        let siblings = context.workspace.siblings();
        if siblings.is_empty()
            || !root.join(FILE).is_file()
            || own.as_ref().is_some_and(|own| own.changed_file().is_none())
        {
            return Ok(own);
        }
        let moved = |other: &PathBuf| {
            let record = Self::read_of(context, other).ok()??;
            let here = |path: PathBuf| path.strip_prefix(other).map_or_else(|_| path.clone(), |rest| root.join(rest));
            Some(Self {
                files: record.files.into_iter().map(|(path, digest)| (here(path), digest)).collect(),
                ..record
            })
        };
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            siblings.iter().filter_map(moved).partition(|record| record.changed_file().is_none());
        // From here, a name such as `../base.toml` may lead to another file.
        let names_the_same = |record: &Self| {
            let loaded =
                context.load_only(&[root.join(FILE).to_string_lossy().into_owned()], &profiles::Flags::default());
            loaded
                .and_then(|loaded| Self::of(context, &loaded, Table::new()))
                .is_ok_and(|now| now.files == record.files)
        };
        Ok(unchanged.into_iter().find(names_the_same).or(own).or(changed.into_iter().next()))
    }

    fn read_of(context: &Context, work_tree: &Path) -> Result<Option<Self>> {
        let path = record(context, work_tree);
        let damaged = |cause: &dyn std::fmt::Display| {
            anyhow!("cannot read {}: {cause}\nRun `stockade trust` again.", path.display())
        };
        let trusted: Self = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => {
                serde_json::from_slice(&bytes.map_err(|cause| damaged(&cause))?).map_err(|cause| damaged(&cause))?
            }
        };
        ensure!(trusted.version == VERSION, damaged(&"it is from a newer Stockade"));
        Ok(Some(trusted))
    }

    pub fn save(&self, context: &Context) -> Result<()> {
        context.state.create(&context.state.of_workspace(&context.workspace.root))?;
        let path = record(context, &context.workspace.root);
        ledger::replace_private(&path, &serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// In every worktree of the repository. Returns whether there was anything to revoke.
    pub fn revoke(context: &Context) -> Result<bool> {
        let remove = |work_tree: &PathBuf| match fs::remove_file(record(context, work_tree)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed
                .map(|()| true)
                .with_context(|| format!("cannot remove {}", record(context, work_tree).display())),
        };
        context
            .workspace
            .siblings()
            .iter()
            .chain([&context.workspace.root])
            .try_fold(false, |any, work_tree| Ok(remove(work_tree)? || any))
    }

    /// The same, for a profile that is about to be written to `path`.
    pub fn with_text(mut self, path: &Path, text: &str) -> Self {
        self.files.insert(path.to_owned(), digest(text));
        self
    }

    pub fn has_text(&self, path: &Path, text: &str) -> bool {
        self.files.get(path) == Some(&digest(text))
    }

    /// The files that `earlier` does not have with the same content.
    pub fn files_beyond<'r>(&'r self, earlier: Option<&'r Self>) -> impl Iterator<Item = &'r Path> {
        let is_new = move |(path, digest): &(&PathBuf, &String)| {
            earlier.is_none_or(|earlier| earlier.files.get(*path) != Some(digest))
        };
        self.files.iter().filter(is_new).map(|(path, _)| path.as_path())
    }

    pub fn names(&self, path: &Path) -> bool {
        self.files.contains_key(path)
    }

    /// Whether `path` is the workspace's own profile, as the user has trusted or saved it. No session made that.
    pub fn is_own_and_trusted(context: &Context, path: &Path) -> bool {
        path == context.workspace.root.join(FILE)
            && path.symlink_metadata().is_ok_and(|status| status.is_file())
            && Self::read(context).ok().flatten().is_some_and(|trusted| trusted.binds(path))
    }

    pub fn changed_file(&self) -> Option<&Path> {
        let has_changed = |(path, digest): &(&PathBuf, &String)| digest_now(path).ok().as_ref() != Some(digest);
        self.files.iter().find(has_changed).map(|(path, _)| path.as_path())
    }

    /// Whether the user has trusted this very content of `path`.
    pub fn binds(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|known| digest_now(path).is_ok_and(|now| now == *known))
    }

    pub fn has(&self, path: &Path, digest: &str) -> bool {
        self.files.get(path).is_some_and(|known| known == digest)
    }

    /// A file can change between being checked and being loaded.
    pub fn vouches_for(&self, loaded: &Loaded) -> bool {
        loaded.texts.iter().all(|(path, text)| self.files.get(path).is_none_or(|known| *known == digest(text)))
    }
}

fn record(context: &Context, work_tree: &Path) -> PathBuf {
    context.state.of_workspace(work_tree).join("trust.json")
}

fn digest(text: &str) -> String {
    ledger::digest(text.as_bytes())
}

fn digest_now(path: &Path) -> io::Result<String> {
    // A planted pipe would never end.
    if path.metadata()?.is_file() {
        read_text(path).map(|text| digest(&text))
    } else {
        Err(io::Error::other("it is not a file"))
    }
}

fn restrictions(mut profile: Table) -> Table {
    profile
        .retain(|key, _| ["files", "limits", "policy", "review", "git", "commands", "server", "otlp"].contains(&key));
    if let Some(git) = profile.get_mut("git").and_then(toml::Value::as_table_mut) {
        git.remove("sign");
    }
    if let Some(rules) = profile.get_mut("commands").and_then(toml::Value::as_array_mut) {
        rules.retain(|rule| rule.get("verdict").and_then(toml::Value::as_str) != Some("allow"));
    }
    if let Some(policy) = profile.get_mut("policy").and_then(toml::Value::as_table_mut) {
        policy.remove("audit");
    }
    if let Some(review) = profile.get_mut("review").and_then(toml::Value::as_table_mut) {
        review.remove("ask");
    }
    if let Some(files) = profile.get_mut("files").and_then(toml::Value::as_table_mut) {
        files.retain(|key, _| ["secret", "sealed", "guarded"].contains(&key));
        for patterns in files.iter_mut().filter_map(|(_, patterns)| patterns.as_array_mut()) {
            patterns.retain(|pattern| pattern.as_str().is_some_and(|pattern| !pattern.starts_with('!')));
        }
    }
    profile
}
