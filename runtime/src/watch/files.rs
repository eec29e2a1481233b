//! Tells the watcher which files the command tries to use. The walls alone decide whether it can.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::call::{Answer, Call};
use super::file_calls::{Does, FileCall, WRITING};
use super::{Copies, Intent, Watcher};

/// Those of a longer command are left unread.
const MOST_ARGUMENTS: usize = 64;

pub fn answer(call: &Call, shape: &FileCall, copies: &Copies, watcher: &impl Watcher) -> nix::Result<Answer> {
    // The kernel has the right error for a path that cannot be read.
    let Ok(path) = call.path(shape.path) else { return Ok(Answer::Continue) };
    let intent = match shape.does {
        Does::Look => Intent::Look,
        Does::Open { flags } if WRITING.iter().all(|bit| call.argument(flags) as i32 & bit == 0) => Intent::Read,
        Does::Open { .. } | Does::Write => Intent::Write,
        Does::Rename { from } => {
            let is_plain = call.number() != libc::SYS_renameat2 || call.argument(4) as u32 == 0;
            let is_its_lock = |from: &[u8]| from.strip_suffix(b".lock") == Some(path.as_os_str().as_bytes());
            if is_plain
                && call.path(from).is_ok_and(|from| is_its_lock(from.as_os_str().as_bytes()))
                && let Some(replaced) = copies.replace_from_lock(call, &path)
            {
                return replaced.map(|()| Answer::Done);
            }
            Intent::Write
        }
        Does::Run { arguments } => {
            if let Ok((arguments, directory)) = command(call, arguments) {
                watcher.runs(&arguments, &directory);
            }
            Intent::Run
        }
    };
    watcher.uses(&path, intent);
    Ok(Answer::Continue)
}

fn command(call: &Call, index: usize) -> nix::Result<(Vec<OsString>, std::path::PathBuf)> {
    let mut arguments = Vec::new();
    for place in (0..MOST_ARGUMENTS).map(|count| call.argument(index).wrapping_add(8 * count as u64)) {
        match call.read(place, 8)?.first_chunk().copied().map_or(0, u64::from_ne_bytes) {
            0 => break,
            // One that is too long for a path is of no interest.
            address => arguments.push(call.text(address).unwrap_or_default()),
        }
    }
    Ok((arguments, call.absolute(None, ".".as_ref())?))
}
