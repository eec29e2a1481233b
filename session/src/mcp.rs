//! `stockade mcp`: puts the gate between an MCP client and the standard streams of a server that runs in a session.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use broker::GateHandle;
use nix::unistd::{dup2_stdin, dup2_stdout};
use profiles::Mcp;

/// The client's own input and output, and then the far ends of the pipes that the server gets in their place.
pub struct Pipes([OwnedFd; 4]);

impl Pipes {
    /// A session that starts after this inherits the pipes, and never the client's streams.
    pub fn interpose() -> io::Result<Self> {
        let from_client = io::stdin().as_fd().try_clone_to_owned()?;
        let to_client = io::stdout().as_fd().try_clone_to_owned()?;
        let (input, to_server) = io::pipe()?;
        let (from_server, output) = io::pipe()?;
        dup2_stdin(input).and_then(|()| dup2_stdout(output))?;
        Ok(Self([from_client, to_client, to_server.into(), from_server.into()]))
    }

    /// For when the sandbox has its copies.
    pub fn hand_over(self, gate: &GateHandle, name: String, settings: Mcp) -> Result<()> {
        // The server's output must end with the server.
        dup2_stdout(File::options().write(true).open("/dev/null")?)?;
        Ok(gate.relay_mcp(name, settings, self.0)?)
    }
}
