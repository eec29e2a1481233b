//! Reads a session's log as it grows, from another process. It sleeps until there is more, or the session has gone.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::inotify;

/// Above any record that Stockade writes.
const MAX_LINE: u64 = 64 << 20;

pub struct LogFollower {
    log: BufReader<File>,
    changes: OwnedFd,
    /// It reaches its end when the session lets go of its log, even if it is killed.
    end: PipeReader,
    has_ended: bool,
}

pub enum Followed {
    Line(Vec<u8>),
    /// Nothing was written in the time given.
    Quiet,
    End,
}

impl LogFollower {
    pub fn open(log: &Path) -> io::Result<Self> {
        let changes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        inotify::add_watch(&changes, log, inotify::WatchFlags::MODIFY)?;
        let ((end, until_end), locked) = (io::pipe()?, File::open(log)?);
        thread::Builder::new().spawn(move || drop((locked.lock_shared(), until_end)))?;
        Ok(Self { log: BufReader::new(File::open(log)?), changes, end, has_ended: false })
    }

    /// It also ends when nobody reads standard output any more.
    pub fn read(&mut self, timeout: Option<Duration>) -> io::Result<Followed> {
        loop {
            let mut line = Vec::new();
            let length = self.log.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)?;
            if line.ends_with(b"\n") || length as u64 == MAX_LINE || (self.has_ended && length > 0) {
                return Ok(Followed::Line(line));
            }
            if self.has_ended {
                return Ok(Followed::End);
            }
            // Half a line is either finished or taken back.
            self.log.seek(io::SeekFrom::Current(-(length as i64)))?;
            if !self.wait(timeout)? {
                return Ok(Followed::Quiet);
            }
        }
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        let output = io::stdout();
        let mut sources = [
            PollFd::new(self.changes.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.end.as_fd(), PollFlags::POLLIN),
            PollFd::new(output.as_fd(), PollFlags::empty()),
        ];
        let timeout = timeout.map_or(PollTimeout::NONE, |timeout| timeout.try_into().unwrap_or(PollTimeout::MAX));
        match poll(&mut sources, timeout) {
            Ok(0) => return Ok(false),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        self.has_ended = sources[1..].iter().any(|source| source.any() == Some(true));
        while nix::unistd::read(&self.changes, &mut [0; 4096]).is_ok() {}
        Ok(true)
    }
}
