//! The thread on which the broker's own network calls run. It starts at first use, and many sessions never need it.

use std::io;
use std::sync::OnceLock;

use nix::sys::signal::{SigSet, Signal};
use tokio::runtime::{Builder, Handle};

/// For the whole process, which it does not keep alive.
pub fn handle() -> io::Result<&'static Handle> {
    static STARTED: OnceLock<Result<Handle, io::ErrorKind>> = OnceLock::new();
    STARTED.get_or_init(|| start("broker").map_err(|error| error.kind())).as_ref().map_err(|kind| (*kind).into())
}

/// Another such thread.
pub fn start(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        // It may start before the session blocks its signals. A SIGTERM that came here would kill the process.
        // A program that it starts inherits the block, and needs SIGCHLD.
        let _ = SigSet::all().thread_block().and_then(|()| SigSet::from(Signal::SIGCHLD).thread_unblock());
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(handle)
}

/// From any other thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    Ok(handle()?.block_on(work))
}

/// One end for a task on this thread, and one for the gate.
pub fn socket_pair() -> io::Result<(tokio::net::UnixStream, std::os::unix::net::UnixStream)> {
    let (own, other) = tokio::net::UnixStream::pair()?;
    Ok((own, other.into_std()?))
}
