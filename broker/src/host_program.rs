//! Runs a program of the host while a session has the terminal.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};

const MAX_OUTPUT: u64 = 32 << 20;
const MAX_COMPLAINT: u64 = 2000;

/// Returns its output. It cannot read the user's keys, which are the session's. A failure quotes its last complaint.
pub fn run_host_program(mut command: Command, input: &[u8], time_limit: Duration) -> io::Result<Vec<u8>> {
    // Files, so that a helper that it leaves running holds nothing up.
    let in_memory = || io::Result::Ok(File::from(memfd_create("stream", MemfdFlags::CLOEXEC)?));
    let (mut given, mut output, mut errors) = (in_memory()?, in_memory()?, in_memory()?);
    given.write_all(input).and_then(|()| given.rewind())?;
    command.stdin(given).stdout(output.try_clone()?).stderr(Stdio::from(errors.try_clone()?));
    let mut child = command.process_group(0).spawn()?;
    let (group, (sender, ended)) = (Pid::from_raw(child.id() as i32), mpsc::channel());
    std::thread::Builder::new().name("host-program".into()).spawn(move || sender.send(child.wait()))?;
    let Ok(status) = ended.recv_timeout(time_limit) else {
        killpg(group, Signal::SIGKILL)?;
        return Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("it gave no answer in {} seconds", time_limit.as_secs()),
        ));
    };
    let (status, mut bytes) = (status?, Vec::new());
    if !status.success() {
        errors.rewind().and_then(|()| errors.take(MAX_COMPLAINT).read_to_end(&mut bytes))?;
        let said = String::from_utf8_lossy(&bytes);
        let last = said.lines().rfind(|line| !line.trim().is_empty());
        return Err(io::Error::other(
            last.map_or_else(|| format!("it ended with {status}"), |line| ledger::masked_start(line, 300)),
        ));
    }
    output.rewind().and_then(|()| output.take(MAX_OUTPUT + 1).read_to_end(&mut bytes))?;
    (bytes.len() as u64 <= MAX_OUTPUT).then_some(bytes).ok_or_else(|| io::Error::other("it printed more than 32 MiB"))
}

/// For one that may outlast the session.
pub fn start_host_program(mut command: Command) -> io::Result<()> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
    std::thread::Builder::new().name("host-program".into()).spawn(move || child.wait()).map(drop)
}
