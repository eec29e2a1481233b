//! The thread on which the broker's own network calls run. It starts at first use, and many sessions never need it.

use std::io;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle};

/// For the whole process, which it does not keep alive.
pub fn handle() -> io::Result<&'static Handle> {
    static STARTED: OnceLock<Result<Handle, io::ErrorKind>> = OnceLock::new();
    let start = || {
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("broker".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        io::Result::Ok(handle)
    };
    STARTED.get_or_init(|| start().map_err(|error| error.kind())).as_ref().map_err(|kind| (*kind).into())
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
