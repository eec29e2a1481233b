//! The SDKs, as a user gets them: each is packaged, installed outside the checkout, and run against the binary.
//!
//! The tests of each function are in the SDK's own language, in `python/` and `typescript/`.
#![allow(clippy::unwrap_used, clippy::panic)]

mod python;
mod scene;
#[path = "../support/mod.rs"]
mod support;
mod typescript;
