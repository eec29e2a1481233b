//! Brings this very program into a container, whatever C library the image has or lacks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result};
use containers::OwnBinary;
use runtime::CONTAINER_FOLDER;

use super::layout::{SHOWN, bind};
use crate::backends::session_folder::SessionFolder;

/// The flags that mount it, and the words that start it there.
pub fn mount(folder: &SessionFolder) -> Result<(Vec<String>, Vec<String>)> {
    let OwnBinary { files, words } = find()?;
    let flag = |(file, inside): &(PathBuf, PathBuf)| {
        // Nothing can be made there once the folder is mounted.
        folder.write(Path::new(SHOWN).join(inside.strip_prefix(CONTAINER_FOLDER)?), b"")?;
        bind(file, inside, false)
    };
    Ok((files.iter().map(flag).collect::<Result<_>>()?, words))
}

pub fn find() -> Result<OwnBinary> {
    let mut files = Vec::new();
    let mut add = |file: &Path| {
        let inside = Path::new(CONTAINER_FOLDER).join("bin").join(file.file_name().unwrap_or_default());
        files.push((file.to_owned(), inside.clone()));
        inside.to_string_lossy().into_owned()
    };
    let mut words = vec![add(&env::current_exe().context("cannot find Stockade's own binary")?)];

    // A binary that is not static takes its loader and libraries along.
    let is_loader =
        |library: &PathBuf| library.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
    let (loader, libraries): (Vec<_>, Vec<_>) = libraries()?.into_iter().partition(is_loader);
    if let Some(loader) = loader.first() {
        let libraries = Vec::from_iter(libraries.iter().map(|library| add(library)));
        words.splice(..0, [add(loader), "--preload".into(), libraries.join(":")]);
    }
    Ok(OwnBinary { files, words })
}

fn libraries() -> Result<BTreeSet<PathBuf>> {
    let maps = fs::read_to_string("/proc/self/maps").context("cannot find Stockade's own libraries")?;
    let files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_needed = |name: &str| {
        ["ld-", "libc.", "libc-", "libm.", "libm-", "libgcc_s", "libdl", "libpthread", "librt"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    Ok(files
        .filter(|file| file.file_name().and_then(|name| name.to_str()).is_some_and(is_needed))
        .map(Into::into)
        .collect())
}
