//! The gate is this same program, started again under a hidden subcommand.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

pub const GATE_COMMAND: &str = "gate-process";

/// A fresh image has none of the supervisor's memory. This path is the running file, even if that has been replaced.
pub fn launcher() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stockade").arg(GATE_COMMAND);
    command
}

/// All that the subcommand does.
pub fn serve_as_gate() -> Result<()> {
    let socket = runtime::confine::gate::take_socket()?;
    let prepared = gate::prepare()?;
    runtime::confine::gate::confine()?;
    Ok(gate::run(prepared, io::stdin(), socket)?)
}
