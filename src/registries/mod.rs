//! Learns where each package tool downloads from.

use profiles::{Learner, Tool};

use crate::context::Context;

pub struct Registries<'a>(pub &'a Context);

impl Learner for Registries<'_> {
    fn registries(&self, _: Tool) -> Result<Option<String>, String> {
        Ok(None)
    }

    fn missing(&self, _: &str, _: &[Tool]) {}
}
