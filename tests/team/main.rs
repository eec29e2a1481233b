//! `stockade serve`, with real sessions, a real browser and a real PostgreSQL.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../aws/minio.rs"]
#[allow(dead_code)]
mod minio;
#[path = "../review/scene.rs"]
#[allow(dead_code)]
mod scene;
#[path = "../support/mod.rs"]
mod support;

mod authzen;
mod browser;
mod ceiling;
mod client;
mod console;
mod deciding;
mod encryption;
mod feed;
mod issuer;
mod orders;
mod records;
mod replicas;
mod roles;
mod rules;
mod service;
mod team;
mod upgrade;
mod webhook;
