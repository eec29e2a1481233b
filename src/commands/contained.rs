//! `stockade contained`: what Stockade runs inside a container. It is no interface for users.

use std::ffi::OsString;

use anyhow::{Context as _, Result};
use clap::Subcommand;
use session::backends::container::{describe_own, refresh_home};
use session::output::print;

#[derive(Subcommand)]
pub enum Arguments {
    // For `--image`.
    Init,
    Describe,
    Cover,
    RefreshHome,
    // For a session's own containers.
    Helper,
    Enter {
        #[arg(long)]
        further: bool,
        token: String,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    match arguments {
        Arguments::Init => {
            runtime::init_of_container(runtime::confine::fully).context("cannot reach the supervisor")?
        }
        Arguments::Describe => print(describe_own()?)?,
        Arguments::Cover => runtime::containers::restore_covers()?,
        Arguments::RefreshHome => refresh_home()?,
        Arguments::Helper => runtime::containers::serve_as_helper()?,
        Arguments::Enter { further, token, command } => {
            return runtime::containers::run_as_shim(token, *further, command).context("cannot set this container up");
        }
    }
    Ok(0)
}
