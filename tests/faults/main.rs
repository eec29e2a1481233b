//! Crowds, kills and a failing machine. Each fault fails closed, and work goes on after it.
//! `scripts/faults` runs these at full length, against the release binary.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../review/scene.rs"]
#[allow(dead_code)]
mod scene;
#[path = "../support/mod.rs"]
mod support;

mod clock;
mod crowd;
mod floods;
mod kills;
mod peers;
mod site;
mod soak;

/// The number in this variable, or else the quick one.
fn scaled(variable: &str, quick: usize) -> usize {
    std::env::var(variable).map_or(quick, |text| text.parse().unwrap())
}
