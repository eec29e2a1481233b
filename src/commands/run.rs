//! `stockade run`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;
use session::run::{SessionRequest, advice};

use super::GrantChoice;
use super::mode::ModeChoice;

// What `run`, `learn` and `mcp` all take. A doc comment would replace their own in the help.
#[derive(Args)]
pub struct SandboxOptions {
    #[command(flatten)]
    grants: GrantChoice,
    /// Show a file or folder, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Make a file, folder, device or socket writable
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    #[command(flatten)]
    mode: ModeChoice,
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    confinement: SandboxOptions,
    /// Offer a port of the session on the host's 127.0.0.1
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<String>,
    /// Work on an overlay. Nothing reaches the workspace until `stockade apply`
    #[arg(long)]
    staged: bool,
    /// The command and its arguments. An image may have its own
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl SandboxOptions {
    pub fn request(self, command: Vec<OsString>) -> Result<SessionRequest> {
        let Self { grants, read, write, mode } = self;
        let (flags, mode) = (profiles::Flags { read, write, ..grants.flags() }, mode.mode()?);
        Ok(SessionRequest { profiles: grants.profile.names()?, flags, mode, command, learns: false, is_staged: false })
    }
}

impl Arguments {
    pub fn request(self) -> Result<SessionRequest> {
        let mut request = self.confinement.request(self.command)?;
        (request.flags.publish, request.is_staged) = (self.publish, self.staged);
        Ok(request)
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let ended = session::run::run(&arguments.request()?, |_, _| ())?;
    if ended.status != 0 {
        advice::explain_failure(&ended);
    }
    if ended.interrupted {
        runtime::interrupt_job();
    }
    Ok(ended.status)
}
