//! Running sessions, through the commands that enter and change them and through their control socket.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod client;
mod exec;
mod finding;
mod kills;
mod lifecycle;
mod protocol;
mod reach;
mod reviewer;
mod terminal;
