//! Tells when a client has gone, though nobody is reading from it.

use std::io;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::Dialled;

/// Most connections are over by then, and never pay for the rest.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// A client that has only finished sending looks the same as one that has gone.
const SILENCE: Duration = Duration::from_secs(10);

impl Dialled {
    /// Returns once the client has closed its side.
    pub(super) async fn closes(&self) {
        let watch = async {
            let client = TcpStream::try_from(self.client.try_clone()?)?;
            while !client.ready(Interest::READABLE).await?.is_read_closed() {
                // Those bytes are another reader's.
                let _ = client.try_io(Interest::READABLE, || io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
            }
            io::Result::Ok(())
        };
        if watch.await.is_err() {
            std::future::pending().await
        }
    }

    /// Returns once the client has closed its side and `written` has then stood still: its server has stalled.
    pub(super) async fn is_abandoned(&self, written: impl Fn() -> u64) {
        sleep(FIRST_LOOK).await;
        self.closes().await;
        let mut before = None;
        while before.replace(written()) != Some(written()) {
            sleep(SILENCE).await;
        }
    }
}
