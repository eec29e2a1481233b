//! The tests of the walls once more, with each script run by `stockade exec` in a session that has no command.
//!
//! `Machine::session` makes that difference. The modules of `tests/walls` that are left out are about the start and
//! the end of a session, or about the first command's terminal.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../walls/files.rs"]
mod files;
#[path = "../walls/git.rs"]
mod git;
#[path = "../walls/git_settings.rs"]
mod git_settings;
#[path = "../walls/large.rs"]
mod large;
#[path = "../walls/leaks.rs"]
mod leaks;
#[path = "../walls/limits.rs"]
mod limits;
#[path = "../walls/linux.rs"]
mod linux;
#[path = "../walls/masks.rs"]
mod masks;
#[path = "../walls/privileges.rs"]
mod privileges;
#[path = "../walls/sockets.rs"]
mod sockets;
