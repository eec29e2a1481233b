//! The files that a reviewed command names. Its approval counts only while they are as the reviewer could see them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runtime::CallingProcess;

use crate::output::{bulleted, plain};

/// Past either of these, a file is known by its inode and the time of its last change.
const MAX_HASHED: u64 = 256 << 20;
const MAX_ENTRIES: usize = 20_000;
const MAX_LISTED: usize = 20;
/// After one of these an argument goes on with a path, as in `--values=a.yaml` or `@body.json`.
const PATH_MARKS: [&str; 4] = ["=", "@", "file://", "fileb://"];

pub struct NamedFiles<'a> {
    caller: &'a CallingProcess,
    /// Within a named folder, what to leave out, by its name and whether it is a folder.
    is_skipped: &'a dyn Fn(&Path, bool) -> bool,
    /// By the path as it was named.
    digests: BTreeMap<PathBuf, String>,
    bytes_left: u64,
    entries_left: usize,
}

impl<'a> NamedFiles<'a> {
    pub fn new(caller: &'a CallingProcess, is_skipped: &'a dyn Fn(&Path, bool) -> bool) -> Self {
        Self { caller, is_skipped, digests: BTreeMap::new(), bytes_left: MAX_HASHED, entries_left: MAX_ENTRIES }
    }

    pub fn add_arguments(&mut self, directory: &Path, arguments: &[impl AsRef<OsStr>]) {
        for word in arguments
            .iter()
            .map(|word| word.as_ref().as_bytes())
            .filter(|word| word.len() < nix::libc::PATH_MAX as usize)
        {
            let after = |mark: &str| {
                word.windows(mark.len()).rposition(|part| part == mark.as_bytes()).map(|at| &word[at + mark.len()..])
            };
            // As in `-fpod.yaml`.
            let joined = word.strip_prefix(b"-").and_then(|rest| rest.get(1..));
            let lists = [word].into_iter().chain(PATH_MARKS.into_iter().filter_map(after)).chain(joined);
            for name in lists.flat_map(|list| [list].into_iter().chain(list.split(|byte| *byte == b','))) {
                self.add(directory, Path::new(OsStr::from_bytes(name)));
            }
        }
    }

    /// A device or a pipe is nothing that can be bound.
    pub fn add(&mut self, directory: &Path, named: &Path) {
        // A lone slash is more often a value, such as a URL's path, than the whole tree.
        if named.as_os_str().is_empty() || named == Path::new("/") || self.digests.contains_key(named) {
            return;
        }
        let path = directory.join(named);
        let is_changing = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
        if let Some(digest) = (!is_changing).then(|| self.digest(&path).ok()).flatten() {
            self.digests.insert(named.into(), digest);
        }
    }

    fn digest(&mut self, path: &Path) -> io::Result<String> {
        let file = self.caller.open(path)?;
        let status = file.metadata()?;
        if status.is_dir() {
            return self.digest_of_folder(path, &file);
        }
        let Some(left) = self.bytes_left.checked_sub(status.len()) else {
            return Ok(stamp(&status));
        };
        self.bytes_left = left;
        let mut bytes = Vec::new();
        file.take(status.len()).read_to_end(&mut bytes).map(|_| ledger::digest(&bytes))
    }

    fn digest_of_folder(&mut self, path: &Path, folder: &File) -> io::Result<String> {
        let mut entries =
            fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()))?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let mut listing = Vec::new();
        for entry in entries {
            let (name, status) = (PathBuf::from(entry.file_name()), entry.metadata()?);
            if (self.is_skipped)(&name, status.is_dir()) {
                continue;
            }
            self.entries_left = self.entries_left.saturating_sub(1);
            // A link may lead back to this folder.
            let is_read = self.entries_left > 0 && !(status.is_symlink() && entry.path().is_dir());
            let digest = is_read.then(|| self.digest(&path.join(&name)).ok()).flatten();
            let digest = digest.unwrap_or_else(|| stamp(&status));
            listing.extend([name.as_os_str().as_bytes(), b"\0", digest.as_bytes(), b"\0"].concat());
        }
        Ok(ledger::digest(&listing))
    }

    /// `None` if it names none.
    pub fn state_digest(&self) -> Option<String> {
        (!self.digests.is_empty()).then(|| ledger::digest(format!("{:?}", self.digests).as_bytes()))
    }

    pub fn describe(&self) -> String {
        let names = self.digests.keys().map(|path| plain(&path.to_string_lossy()));
        if self.digests.is_empty() {
            String::new()
        } else {
            format!("An approval counts while these stay as they are:\n{}", bulleted(names, MAX_LISTED))
        }
    }
}

/// Unlike the time of modification, a session cannot set this back.
fn stamp(status: &fs::Metadata) -> String {
    format!("{} {} {} {}", status.ino(), status.len(), status.ctime(), status.ctime_nsec())
}
