//! The tests of the walls once more, with each script run by `stockade exec` in a session that has no command.
//!
//! `Machine::session` makes that difference. The modules of `tests/walls` that are left out are about the start and
//! the end of a session, or about the first command's terminal.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../walls"]
mod walls {
    mod files;
    mod git;
    mod git_settings;
    mod large;
    mod leaks;
    mod linux;
    mod masks;
    mod privileges;
}
