//! The main job through the binary: an identity, a credential minted from it, and requests signed again.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../../examples/demo-cloud/sigv4.rs"]
mod sigv4;
#[path = "../support/mod.rs"]
mod support;

mod clients;
mod demo;
mod identity;
mod minio;
mod minting;
mod mock;
mod operations;
mod s3;
mod signing;

use minio::write_profile;

const PROFILE: &[&str] = &["-p", "builds.toml"];
