//! Has init run a program that can read all that the session can, and change nothing.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError};

use crate::CommandSpec;
use crate::channel::Channel;
use crate::sys::file::in_memory;

const MAX_OUTPUT: u64 = 256 << 20;

pub struct Prober(pub(super) Mutex<Channel>);

impl Prober {
    /// Its exit code and its output. One that cannot start, is killed or takes over a minute is an error.
    pub fn run(&self, command: &CommandSpec, input: &[u8]) -> io::Result<(i32, Vec<u8>)> {
        let ((output, written), (mut status, told)) = (io::pipe()?, io::pipe()?);
        let input = in_memory(input)?;
        let requests = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        requests.send(command, &[input.as_fd(), written.as_fd(), told.as_fd()])?;
        drop((requests, written, told));

        let (mut bytes, mut raw) = (Vec::new(), [0; 4]);
        if output.take(MAX_OUTPUT).read_to_end(&mut bytes)? as u64 == MAX_OUTPUT {
            return Err(io::Error::other("its output is too large"));
        }
        let code = status.read_exact(&mut raw).ok().and_then(|()| ExitStatus::from_raw(i32::from_ne_bytes(raw)).code());
        Ok((code.ok_or_else(|| io::Error::other("it could not start, or took over a minute"))?, bytes))
    }
}
