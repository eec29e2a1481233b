//! The session's end of one connection: lines in, within the limit, and lines out.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;

use super::protocol::{ControlError, ErrorCode, FromSession};

const MAX_LINE: usize = 1 << 20;

pub struct Connection {
    pub socket: UnixStream,
    /// Read, and not yet taken.
    received: Vec<u8>,
    /// The client has said all that it will.
    pub is_at_end: bool,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new(), is_at_end: false }
    }

    /// Waits for the next line. `None` when there will be none.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>, ControlError> {
        loop {
            match self.take_line()? {
                None if !self.is_at_end => self.read().map_err(|_| {
                    ErrorCode::Invalid.because("no whole line arrived in time\nEnd each message with a line feed.")
                })?,
                line => return Ok(line),
            }
        }
    }

    /// The next of the lines that have already been read.
    pub fn take_line(&mut self) -> Result<Option<Vec<u8>>, ControlError> {
        let end = self.received.iter().position(|byte| *byte == b'\n');
        if end.unwrap_or(self.received.len()) > MAX_LINE {
            return Err(ErrorCode::TooLarge
                .because("a message is over the limit of 1 MiB\nSend long text as input, in pieces."));
        }
        let last = (self.is_at_end && !self.received.is_empty()).then_some(self.received.len());
        Ok(end.map(|end| end + 1).or(last).map(|length| self.received.drain(..length).collect()))
    }

    /// Reads once.
    pub fn read(&mut self) -> io::Result<()> {
        let mut buffer = [0; 32 << 10];
        match self.socket.read(&mut buffer) {
            Ok(count @ 1..) => self.received.extend(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => self.is_at_end = true,
        }
        Ok(())
    }

    pub fn send(&self, message: &FromSession) -> io::Result<()> {
        (&self.socket).write_all(&line(message)?)
    }
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
