//! `stockade contained`: what `--image` runs inside a container. It is no interface for users.

use anyhow::{Context as _, Result};
use clap::Subcommand;
use session::backends::container::describe_own;
use session::output::print;

#[derive(Subcommand)]
pub enum Arguments {
    Init,
    Describe,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments {
        Arguments::Init => runtime::init_of_container(runtime::confine::fully).context("cannot reach the supervisor"),
        Arguments::Describe => Ok(print(describe_own()?)?),
    }
}
