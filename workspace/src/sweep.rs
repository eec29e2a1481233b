//! A mount can seal only what exists, and the watch can be raced. This takes away what the host would obey.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use crate::git::copy::harmless_part;
use crate::place::{self, Place};
use crate::read::read;
use crate::{Error, Journal, Survey, Workspace, failed, resolve};

const MARK: &str = ".quarantined-";

/// The new name of each thing that was taken away.
pub type Swept = Vec<Result<PathBuf, Error>>;

/// After a crash, what has changed later than `until` is left alone.
pub fn sweep(journal: &mut Journal, workspace: &Workspace, home: &Path, memory: &Path, until: Option<i64>) -> Swept {
    let (header, mut swept) = (journal.header.clone(), Swept::new());
    let is_in_time = |path: &Path| place::status(path).is_ok_and(|status| status.is_some()) && !is_later(path, until);
    let is_still_absent = |path: &Path| resolve(path).is_ok_and(|way| !way.exists && way.links.is_empty());
    for absent in header.absent_seals.iter().map(Path::new).filter(|path| !is_still_absent(path)) {
        // Whatever stands there, or a link on the way.
        let is_planted = |path: &&Path| {
            place::status(path).is_ok_and(|status| status.is_some_and(|status| *path == absent || status.is_symlink()))
        };
        swept.extend(
            absent.ancestors().find(is_planted).filter(|path| is_in_time(path)).map(|path| quarantine(path, journal)),
        );
    }
    if journal.is_empty() {
        return swept;
    }

    let (classes, scope) = (header.files(), header.scope());
    let is_new = |path: &&PathBuf| {
        scope.roots.iter().any(|root| path.starts_with(root))
            && !header.known_seals.iter().any(|known| path.starts_with(known))
            && is_in_time(path)
    };
    // A config can name hooks, so the configs go first.
    let mut run = || {
        let mut survey = Survey::of(workspace, &classes, home, memory)?;
        let risky: Vec<_> = survey
            .git_configs
            .iter()
            .filter(is_new)
            .filter_map(|path| Some((path.clone(), harmless_part(path)?)))
            .collect();
        for (path, harmless) in &risky {
            swept.push(
                quarantine(path, journal)
                    .and_then(|aside| replace(path, &aside, harmless).map(|()| aside).map_err(failed("write", path))),
            );
        }
        if !risky.is_empty() {
            survey = Survey::of(workspace, &classes, home, memory)?;
        }
        for path in survey.sealed.iter().filter(is_new) {
            let is_named = scope.relative(path).is_some_and(|relative| classes.sealed.reaches(relative, path.is_dir()));
            let planted = match path.file_name().and_then(OsStr::to_str) {
                _ if is_named => vec![path.clone()],
                Some("hooks") => place::children(path)
                    .unwrap_or(vec![path.clone()])
                    .into_iter()
                    .filter(|hook| is_hook(hook))
                    .collect(),
                Some("commondir") if !is_a_worktrees(path) => vec![path.clone()],
                _ => Vec::new(),
            };
            swept.extend(planted.iter().filter(|path| is_in_time(path)).map(|path| quarantine(path, journal)));
        }
        Ok(())
    };
    let failure = run().err();
    swept.extend(failure.map(Err));
    swept
}

pub(crate) fn is_later(path: &Path, until: Option<i64>) -> bool {
    until.is_some_and(|until| {
        place::status(path).is_ok_and(|status| status.is_some_and(|status| status.ctime() > until))
    })
}

pub(crate) fn is_hook(path: &Path) -> bool {
    path.file_name().map(OsStr::to_string_lossy).is_some_and(|name| !name.ends_with(".sample") && !name.contains(MARK))
}

fn is_a_worktrees(commondir: &Path) -> bool {
    commondir.ancestors().nth(2).is_some_and(|list| list.ends_with("worktrees"))
        && read(commondir, 16).is_ok_and(|way| way == b"../..\n")
}

/// Renames it so that nothing obeys it.
pub fn quarantine(path: &Path, journal: &mut Journal) -> Result<PathBuf, Error> {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(format!("{MARK}{}", journal.id));
    let aside = path.with_file_name(&name);
    // It must go even if that cannot be undone.
    let _ = journal.save_move(path, &aside, |_| false);
    journal.restored.extend([path.to_owned(), aside.clone()]);
    let renamed = Place::at(path, |place| fs::rename(place.path(), place.beside(&name)));
    renamed.map(|()| aside).map_err(failed("quarantine what the session made at", path))
}

fn replace(path: &Path, old: &Path, content: &[u8]) -> io::Result<()> {
    let (owner, mut file) = (place::status(old)?, Place::at(path, |place| File::create_new(place.path()))?);
    fchown(&file, owner.as_ref().map(MetadataExt::uid), owner.as_ref().map(MetadataExt::gid))?;
    file.write_all(content)
}
