//! Writes a key file so that it is never seen half-written, or by another user.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Fails with `AlreadyExists` rather than replace a file.
pub fn create_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    draft(path, contents)?.persist_noclobber(path).map(drop).map_err(Into::into)
}

pub fn replace_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    draft(path, contents)?.persist(path).map(drop).map_err(Into::into)
}

fn draft(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(contents)?;
    file.as_file().sync_data()?;
    Ok(file)
}
