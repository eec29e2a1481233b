//! The paths that a command line names. To watch every read is slow, so these stand in for them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use runtime::Exec;

/// What stands around a path in a script or an option.
const SEPARATORS: &[u8] = b" \t\n\"'`()<>|;&=,:";

/// A linker's line has thousands, and the command waits meanwhile.
const MAX_MENTIONS: usize = 64;

/// They name a file without reading it.
const NOT_READERS: &[&str] =
    &["[", "chmod", "du", "echo", "find", "git", "ls", "mv", "printf", "rm", "stat", "test", "touch"];
const SHELLS: &[&str] = &["bash", "dash", "sh", "zsh"];

/// Each with whether the command seems to read it.
pub fn mentions(Exec { program, arguments, directory, .. }: &Exec, home: &Path) -> Vec<(PathBuf, bool)> {
    let is_among = |names: &[&str]| program.file_name().is_some_and(|own| names.iter().any(|name| own == *name));
    let (reads, is_shell, mut found) = (!is_among(NOT_READERS), is_among(SHELLS), Vec::new());
    for argument in arguments.iter().skip(1).map(|argument| argument.as_bytes()) {
        let mut start = 0;
        for word in argument.split(|byte| SEPARATORS.contains(byte)) {
            // What a shell starts has a command line of its own.
            let before = argument[..start].trim_ascii_end();
            let is_by_the_shell =
                before == b"." || [&b"<"[..], b" .", b";.", b"source"].iter().any(|end| before.ends_with(end));
            if word.len() < argument.len() && (word.contains(&b'/') || word.starts_with(b".")) {
                found.push((word, reads && (!is_shell || is_by_the_shell)));
            }
            start += word.len() + 1;
        }
        found.push((argument, reads));
    }
    let whole = |word: &[u8]| {
        let in_home = word.strip_prefix(b"~/").or_else(|| word.strip_prefix(b"$HOME/"));
        in_home.map_or(directory.as_path(), |_| home).join(OsStr::from_bytes(in_home.unwrap_or(word)))
    };
    found.into_iter().take(MAX_MENTIONS).map(|(word, is_read)| (whole(word), is_read)).collect()
}
