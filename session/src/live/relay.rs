//! Carries a command's streams to and from its client. Neither is read faster than the other takes it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use runtime::{ExitReason, Notes, RunningCommand, WindowSize};

use crate::control::{Connection, ControlError, Data, ErrorCode, FromClient, FromSession, line};
use crate::output::framed;

const CHUNK: usize = 64 << 10;
/// A pipe holds at most 1 MiB. What comes beyond that was written after the command's end.
const LAST_CHUNKS: usize = 16;
const END_OF_FILE_KEY: u8 = 4;

/// The supervisor's ends of a command's standard streams. Each is `None` once it is closed.
pub struct CommandStreams {
    pub input: Option<File>,
    pub outputs: [Option<File>; 2],
    /// The input and the first output are then its master.
    pub is_terminal: bool,
}

/// The outputs of a command that has ended, which what it left in the background may still write to.
#[derive(Default)]
pub struct Leftovers([Option<File>; 2]);

pub struct StreamRelay<'a> {
    connection: &'a mut Connection,
    command: &'a RunningCommand,
    streams: CommandStreams,
    /// Of calls that are held, with the last that was passed on.
    holds: Option<(&'a Notes, String)>,
    for_command: Vec<u8>,
    for_client: Vec<u8>,
    input_has_ended: bool,
    is_within_a_line: bool,
}

impl<'a> StreamRelay<'a> {
    pub fn new(
        connection: &'a mut Connection,
        command: &'a RunningCommand,
        streams: CommandStreams,
        holds: Option<&'a Notes>,
    ) -> io::Result<Self> {
        for stream in streams.outputs.iter().chain([&streams.input]).flatten() {
            fcntl(stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self {
            connection,
            command,
            streams,
            holds: holds.map(|notes| (notes, String::new())),
            for_command: Vec::new(),
            for_client: Vec::new(),
            input_has_ended: false,
            is_within_a_line: false,
        })
    }

    /// Returns how the command ended, and whether that was for its `deadline`. On an error it is still running.
    pub fn run(
        mut self,
        deadline: Option<Instant>,
        leftovers: &mut Leftovers,
    ) -> Result<(ExitReason, bool), ControlError> {
        self.connection.socket.set_nonblocking(true)?;
        let timed_out = self.until_the_end(deadline);
        self.connection.socket.set_nonblocking(false)?;
        if timed_out.is_err() {
            // Before its input closes, which it would take for the real end.
            self.command.signal(Signal::SIGKILL as i32);
        }
        let reason = self.command.wait();
        for _ in 0..LAST_CHUNKS * if self.streams.is_terminal { 16 } else { 1 } {
            if ![self.read_output(0)?, self.read_output(1)?].contains(&true) {
                break;
            }
        }
        if !self.streams.is_terminal {
            leftovers.0 = self.streams.outputs;
        }
        self.connection.socket.write_all(&self.for_client)?;
        Ok((reason?, timed_out?))
    }

    fn until_the_end(&mut self, mut deadline: Option<Instant>) -> Result<bool, ControlError> {
        let mut timed_out = false;
        loop {
            self.take_messages()?;
            let [client, end, output, errors, _, held] = self.wait(deadline);
            if !end.is_empty() {
                return Ok(timed_out);
            }
            if client.intersects(PollFlags::POLLHUP | PollFlags::POLLERR) {
                return Err(ErrorCode::Failed.because("the client has gone"));
            }
            if client.contains(PollFlags::POLLIN) {
                let _ = self.connection.read();
            }
            for (index, _) in [output, errors].iter().enumerate().filter(|(_, events)| !events.is_empty()) {
                self.read_output(index)?;
            }
            if !held.is_empty() {
                self.tell_of_holds()?;
            }
            if !self.for_client.is_empty() {
                let sent = self.connection.socket.write(&self.for_client).unwrap_or(0);
                self.for_client.drain(..sent);
            }
            if deadline.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                timed_out = true;
                self.command.signal(Signal::SIGKILL as i32);
            }
        }
    }

    /// What has happened on the socket, the command's end, its two outputs, its input and the holds.
    fn wait(&self, deadline: Option<Instant>) -> [PollFlags; 6] {
        let mut on_socket = PollFlags::empty();
        on_socket.set(PollFlags::POLLIN, self.for_command.is_empty() && !self.connection.is_at_end);
        on_socket.set(PollFlags::POLLOUT, !self.for_client.is_empty());
        let output =
            |index: usize| self.streams.outputs[index].as_ref().filter(|_| self.for_client.is_empty()).map(AsFd::as_fd);
        let input = self.streams.input.as_ref().filter(|_| !self.for_command.is_empty()).map(AsFd::as_fd);
        let sources = [
            (Some(self.connection.socket.as_fd()), on_socket),
            (Some(self.command.end()), PollFlags::POLLIN),
            (output(0), PollFlags::POLLIN),
            (output(1), PollFlags::POLLIN),
            (input, PollFlags::POLLOUT),
            (
                self.holds.as_ref().filter(|_| self.for_client.is_empty()).map(|(notes, _)| notes.bell()),
                PollFlags::POLLIN,
            ),
        ];
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_millis() + 1);
        poll_some(sources, left.map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX)))
    }

    /// Acts on the client's messages, for as long as the command takes its input.
    fn take_messages(&mut self) -> Result<(), ControlError> {
        while self.write_input() {
            let message = match self.connection.take_line()? {
                Some(line) => FromClient::parse(&line)?,
                // A client that has died is cancelled instead.
                None if self.connection.is_at_end && !self.input_has_ended && !self.has_client_gone() => {
                    FromClient::Eof {}
                }
                None => break,
            };
            match (message, &self.streams.input) {
                (FromClient::Input { data }, _) => {
                    self.is_within_a_line = data.0.last().map_or(self.is_within_a_line, |last| !b"\r\n".contains(last));
                    if self.streams.is_terminal {
                        runtime::paste_key::note(&data.0);
                    }
                    self.for_command = data.0;
                }
                (FromClient::Resize(size), Some(master)) => WindowSize::from(size).apply(master.as_fd()),
                (FromClient::Resize(_), None) => {}
                (FromClient::Eof {}, _) => {
                    self.input_has_ended = true;
                    match self.streams.is_terminal {
                        // Within a line, the first only hands that line over.
                        true => self.for_command = vec![END_OF_FILE_KEY; 1 + usize::from(self.is_within_a_line)],
                        false => self.streams.input = None,
                    }
                }
            }
        }
        Ok(())
    }

    /// A program that draws its screen gets only the bell.
    fn tell_of_holds(&mut self) -> io::Result<()> {
        let Some((notes, last)) = &mut self.holds else { return Ok(()) };
        let is_screen_taken =
            self.streams.is_terminal && self.streams.input.as_ref().is_some_and(runtime::draws_a_screen);
        for text in notes.take() {
            if std::mem::replace(last, text.clone()) != text {
                self.for_client.extend(line(&match is_screen_taken {
                    true => FromSession::Stdout { data: Data(runtime::alert(&framed(&text)).into()) },
                    false => FromSession::Held { text },
                })?);
            }
        }
        Ok(())
    }

    fn has_client_gone(&self) -> bool {
        !poll_some([(Some(self.connection.socket.as_fd()), PollFlags::empty())], PollTimeout::ZERO)[0].is_empty()
    }

    /// Whether all of it is written. Once the command has closed its input, the rest is dropped.
    fn write_input(&mut self) -> bool {
        if !self.for_command.is_empty() {
            match self.streams.input.as_ref().map(|mut input| input.write(&self.for_command)) {
                Some(Ok(written)) => drop(self.for_command.drain(..written)),
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => self.for_command.clear(),
            }
        }
        self.for_command.is_empty()
    }

    /// Whether there was any.
    fn read_output(&mut self, index: usize) -> io::Result<bool> {
        let mut data = vec![0; CHUNK];
        match self.streams.outputs[index].as_ref().map(|mut output| output.read(&mut data)) {
            Some(Ok(count @ 1..)) => data.truncate(count),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            _ => {
                self.streams.outputs[index] = None;
                // Nobody has the terminal open, and its master would be reported as ready for ever.
                self.streams.input.take_if(|_| self.streams.is_terminal && index == 0);
                return Ok(false);
            }
        }
        let data = Data(data);
        self.for_client.extend(line(&if index == 0 {
            FromSession::Stdout { data }
        } else {
            FromSession::Stderr { data }
        })?);
        Ok(true)
    }
}

impl Leftovers {
    /// Reads them to their ends. If they were closed instead, a server in the background would die of its next message.
    pub fn discard(mut self) {
        while self.0.iter().any(Option::is_some) {
            poll_some(
                self.0.each_ref().map(|output| (output.as_ref().map(AsFd::as_fd), PollFlags::POLLIN)),
                PollTimeout::NONE,
            );
            for output in &mut self.0 {
                output.take_if(|output| {
                    io::copy(output, &mut io::sink())
                        .map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |_| true)
                });
            }
        }
    }
}

/// Waits for those of the sources that are there, and returns the events of each.
fn poll_some<const N: usize>(
    sources: [(Option<BorrowedFd<'_>>, PollFlags); N],
    timeout: PollTimeout,
) -> [PollFlags; N] {
    let mut polled: Vec<_> =
        sources.iter().filter_map(|(source, events)| Some(PollFd::new((*source)?, *events))).collect();
    // After a failure nothing has happened, and the caller asks again.
    let _ = poll(&mut polled, timeout);
    let mut events = polled.iter().map(PollFd::revents);
    sources.map(|(source, _)| source.and_then(|_| events.next()?).unwrap_or(PollFlags::empty()))
}
