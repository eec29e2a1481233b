//! The git reader: a confined helper process that does all parsing of git's configs, indexes, refs and objects.
//!
//! A sandbox can write those files, and the supervisor holds the user's keys. So the supervisor only opens a file and
//! hands over its bytes. This module is the supervisor's side, `protocol` lists the queries, and `parsers` and
//! `objects` run in the reader. A reply deserves no more trust than the file that it was made from.

mod objects;
mod parsers;
pub mod protocol;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;

use self::objects::ObjectStore;
pub use self::parsers::serve_as_git_reader;
use self::protocol::{ReaderQuery, ReaderSetup, decode, encode, read_frame, write_frame};

/// The hidden subcommand under which the binary calls [`serve_as_git_reader`].
pub const GIT_READER_COMMAND: &str = "git-reader";

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY: u32 = 256 << 20;

static IS_IN_PROCESS: AtomicBool = AtomicBool::new(false);

/// For the fuzzer, which must see the parsers run. The binary never calls this.
pub fn parse_git_data_in_process() {
    IS_IN_PROCESS.store(true, Ordering::Relaxed);
}

#[derive(Debug, thiserror::Error)]
pub enum ReaderError {
    #[error("the git reader did not start: {0}")]
    Start(io::Error),
    #[error("the git reader could not be confined: {0}")]
    Confinement(runtime::Error),
    #[error("the git reader gave no usable reply: {0}")]
    Reply(io::Error),
}

impl From<ReaderError> for io::Error {
    fn from(error: ReaderError) -> Self {
        Self::other(error)
    }
}

/// Its process starts at the first query, and again after one that failed.
pub struct GitReader {
    object_folders: Vec<PathBuf>,
    process: Option<ReaderProcess>,
}

impl GitReader {
    pub const fn new(object_folders: Vec<PathBuf>) -> Self {
        Self { object_folders, process: None }
    }

    /// `T` is the reply that the query names.
    pub fn ask<T: DeserializeOwned>(&mut self, query: &ReaderQuery, content: &[u8]) -> Result<T, ReaderError> {
        let setup = || ReaderSetup::from_iter(self.object_folders.iter().map(Into::into));
        if IS_IN_PROCESS.load(Ordering::Relaxed) {
            let reply = parsers::reply(query, content, &ObjectStore::open(&setup()));
            return reply.and_then(|reply| decode(&reply)).map_err(ReaderError::Reply);
        }
        let process = self.process.take().map_or_else(|| ReaderProcess::start(&setup()), Ok)?;
        let reply = process.exchange(query, content).map_err(ReaderError::Reply)?;
        self.process = Some(process);
        Ok(reply)
    }
}

struct ReaderProcess {
    child: Child,
    socket: UnixStream,
}

impl ReaderProcess {
    fn start(setup: &ReaderSetup) -> Result<Self, ReaderError> {
        let process = Self::spawn().map_err(ReaderError::Start)?;
        let sent = encode(setup).and_then(|setup| write_frame(&process.socket, &setup));
        let confined: Result<(), runtime::Error> = sent.and_then(|()| process.receive()).map_err(ReaderError::Start)?;
        confined.map(|()| process).map_err(ReaderError::Confinement)
    }

    /// A new program, since a fork would hold a copy of the supervisor's keys.
    fn spawn() -> io::Result<Self> {
        let (socket, its_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("stockade").arg(GIT_READER_COMMAND).env_clear();
        command.stdin(OwnedFd::from(its_socket)).stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C is for the session's command.
        Ok(Self { child: command.process_group(0).spawn()?, socket })
    }

    fn exchange<T: DeserializeOwned>(&self, query: &ReaderQuery, content: &[u8]) -> io::Result<T> {
        write_frame(&self.socket, &encode(query)?)?;
        write_frame(&self.socket, content)?;
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        decode(&read_frame(&self.socket, MAX_REPLY)?)
    }
}

impl Drop for ReaderProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
