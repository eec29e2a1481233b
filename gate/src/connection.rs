//! One connection from the sandbox: where it was meant to go, and whether its client is still there.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use policy::{Call, Finding};
use profiles::{HostName, Hosts};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

/// Most connections are over by then, and never pay for watching.
const FIRST_CHECK: Duration = Duration::from_secs(1);
/// A client that has only finished sending looks the same as one that has gone.
const MAX_SILENCE: Duration = Duration::from_secs(10);

pub struct Connection {
    pub host: HostName,
    pub port: u16,
    /// A proxy's client would send its next request, for any host, on the same connection.
    pub serves_once: bool,
    /// A second handle on the socket, to see whether its client has gone.
    client: std::net::TcpStream,
    /// Held until the connection and any WebSocket on it have closed.
    _place: OwnedSemaphorePermit,
}

impl Connection {
    pub fn new(
        stream: &TcpStream,
        (host, port): (HostName, u16),
        serves_once: bool,
        _place: OwnedSemaphorePermit,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { host, port, serves_once, client: stream.as_fd().try_clone_to_owned()?.into(), _place })
    }

    /// With nothing yet known of what it carries.
    pub fn call<'a>(&'a self, hosts: &'a Hosts, tls: bool, finding: Option<Finding>) -> Call<'a> {
        Call { finding, ..Call::new(&self.host, self.port, hosts, tls) }
    }

    /// Checks a name that the client claims, in its TLS hello or its Host header.
    pub fn disagrees_with(&self, claimed: &str) -> Option<Finding> {
        let is_same = |host: HostName| host == self.host || (host.is_loopback() && self.host.is_loopback());
        let agrees = |(host, port): (HostName, Option<u16>)| is_same(host) && port.is_none_or(|port| port == self.port);
        (!HostName::with_port(claimed).is_ok_and(agrees)).then(|| Finding::NameMismatch { claimed: claimed.to_owned() })
    }

    /// Returns once the client has closed its side.
    pub async fn closes(&self) {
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
    pub async fn is_abandoned(&self, written: impl Fn() -> u64) {
        sleep(FIRST_CHECK).await;
        self.closes().await;
        let mut before = None;
        while before.replace(written()) != Some(written()) {
            sleep(MAX_SILENCE).await;
        }
    }
}
