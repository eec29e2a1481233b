//! Running sessions, through the commands that enter and change them and through their control socket.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod client;
mod exec;
mod finding;
mod hosts;
mod kills;
mod lifecycle;
mod log;
mod paths;
mod ports;
mod protocol;
mod reach;
mod reviewer;
mod save;
mod shell;
mod site;
mod terminal;
