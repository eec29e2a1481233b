//! Loads a session's profile again, to see what it grants today.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ledger::Origin;
use profiles::{BuiltIn, Flags, Loaded, read_text};

use crate::context::Context;
use crate::context::trusted::TrustRecord;
use crate::output::quietly;

/// Most sessions propose nothing, so the files are examined only when one does.
#[derive(Clone)]
pub struct Source {
    origin: Origin,
    texts: Vec<(PathBuf, &'static str)>,
    named_files: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

impl Source {
    pub fn of(context: &Context, profiles: &[String], flags: &Flags, loaded: &Loaded) -> Self {
        // A session can move every folder of the workspace but its top.
        let whole = |path: &String| match path.starts_with('~') {
            true => path.clone(),
            false => without_leading_parents(&context.directory, Path::new(path)).to_string_lossy().into_owned(),
        };
        let origin = Origin {
            directory: context.workspace.root.clone(),
            profiles: profiles
                .iter()
                .map(|name| BuiltIn::named(name).map_or_else(|| whole(name), |_| name.clone()))
                .collect(),
            hosts: flags.hosts.clone(),
            revoked_hosts: flags.revoked_hosts.clone(),
            write: flags.write.iter().map(whole).collect(),
            exposed: BTreeMap::new(),
        };
        let (texts, named_files) = (loaded.texts.clone(), loaded.profile.named_files().cloned().collect());
        Self { origin, texts, named_files, writable: loaded.profile.files.write.clone() }
    }

    pub fn workspace(&self) -> &Path {
        &self.origin.directory
    }

    pub fn origin(&self) -> Result<Origin> {
        if self.texts.is_empty() && self.named_files.is_empty() {
            return Ok(self.origin.clone());
        }
        let context = Context::at(self.origin.directory.clone())?;
        let is_exposed = |path: &&PathBuf| context.is_exposed(path, &self.writable);
        let entry = |path: &PathBuf, text: &str| {
            (path.canonicalize().unwrap_or_else(|_| path.clone()), ledger::digest(text.as_bytes()))
        };
        let texts = self.texts.iter().filter(|(path, _)| is_exposed(&path));
        let mut exposed: BTreeMap<_, _> = texts.map(|(path, text)| entry(path, text)).collect();
        for path in self.named_files.iter().filter(is_exposed) {
            exposed.extend([entry(path, &read_text(path)?)]);
        }
        Ok(Origin { exposed, ..self.origin.clone() })
    }
}

/// `folder` is real, so its parents are what `..` means.
fn without_leading_parents(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix(".."), folder.parent()) {
        (Ok(rest), Some(parent)) => without_leading_parents(parent, rest),
        _ => folder.join(path),
    }
}

/// A file that a session could write counts only as it was then, or as the user has trusted it since, as `--save` does.
/// The host would otherwise obey that session.
pub fn reload(then: &Origin) -> Result<(Context, Loaded, Source)> {
    let mut context = Context::at(then.directory.clone())?;
    ensure!(context.workspace.root == then.directory && then.directory.is_dir(), "its workspace is gone");
    let flags = Flags {
        hosts: then.hosts.clone(),
        revoked_hosts: then.revoked_hosts.clone(),
        write: then.write.clone(),
        ..Flags::default()
    };
    let loaded = quietly(|| context.load(&then.profiles, &flags))?;
    context.admit_git_folders(&loaded);
    let source = Source::of(&context, &then.profiles, &flags, &loaded);
    let trusted = TrustRecord::read(&context)?;
    for (path, digest) in source.origin()?.exposed {
        ensure!(
            then.exposed.get(&path) == Some(&digest)
                || trusted.as_ref().is_some_and(|trusted| trusted.has(&path, &digest)),
            "{} has changed, and a session could have changed it",
            path.display()
        );
    }
    Ok((context, loaded, source))
}
