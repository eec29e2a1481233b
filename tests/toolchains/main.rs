//! Real package tools against registries on loopback, and what Stockade learns from them.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod cargo;
mod go;
mod homes;
mod learning;
mod maven;
mod npm;
mod offline;
mod python;
mod registry;
