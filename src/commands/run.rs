//! `stockade run`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use super::GrantChoice;
use crate::session::{self, Request, advice};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    grants: GrantChoice,
    /// Show a file or folder, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Make a file, folder, device or socket writable
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Offer a port of the session on the host's 127.0.0.1
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<String>,
    /// Work on an overlay. Nothing reaches the workspace until `stockade apply`
    #[arg(long)]
    staged: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn request(self) -> Request {
        let Self { grants, read, write, publish, staged, command } = self;
        let flags = profiles::Flags { read, write, publish, ..grants.flags() };
        Request { profiles: grants.profile.profiles, flags, command, learns: false, is_staged: staged }
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let ended = session::run(arguments.request(), |_, _, _| ())?;
    if ended.status != 0 {
        advice::tell(&ended);
    }
    if ended.interrupted {
        runtime::interrupt_job();
    }
    Ok(ended.status)
}
