//! The gate, seen from a command inside and from the servers that it reaches.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod any_host;
mod clients;
mod heads;
mod hosts;
mod http;
mod keys;
mod names;
mod ports;
mod proxy;
mod rules;
mod site;
mod tls;
