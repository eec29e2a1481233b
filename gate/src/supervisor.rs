//! The gate's end of the socket to the supervisor. Any thread may send, and a send never blocks.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use ipc::frame::{self, FrameHeader, HEADER_LENGTH, ONE_WAY};
use ipc::{BusyPoll, GateOrder, GateRequest, RemoteError};
use net::lock;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::sync::{Notify, oneshot};

const READ_SIZE: usize = 16 << 10;
/// Longer than the supervisor takes to decide and record an ordinary call.
const REPLY_POLL: Duration = Duration::from_micros(100);

type ReplyHandler = Box<dyn FnOnce(&[u8], Vec<OwnedFd>) + Send>;

pub struct Supervisor {
    socket: UnixStream,
    /// The same socket, to wait on.
    readiness: tokio::net::UnixStream,
    /// What the socket had no room for.
    backlog: Mutex<BytesMut>,
    has_backlog: Notify,
    next_id: AtomicU64,
    waiting: Mutex<HashMap<u64, ReplyHandler>>,
    busy_poll: Mutex<BusyPoll>,
}

/// What has arrived, and is not a whole message yet.
#[derive(Default)]
pub struct Inbox {
    bytes: BytesMut,
    /// Those of each message that has any, in order.
    descriptors: VecDeque<Vec<OwnedFd>>,
    scratch: Vec<u8>,
}

pub struct Received {
    pub id: u64,
    pub order: Result<GateOrder, RemoteError>,
    pub descriptors: Vec<OwnedFd>,
}

impl Supervisor {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            readiness: socket.try_clone()?.try_into()?,
            socket,
            backlog: Mutex::default(),
            has_backlog: Notify::new(),
            next_id: AtomicU64::new(1),
            waiting: Mutex::default(),
            busy_poll: Mutex::default(),
        })
    }

    /// For a request that has no reply.
    pub fn tell(&self, request: &GateRequest) {
        // None of those is large.
        let _ = self.send(ONE_WAY, false, request);
    }

    /// For the user, if the command fails.
    pub fn report(&self, problem: &dyn std::fmt::Display) {
        self.tell(&GateRequest::Report { problem: problem.to_string() });
    }

    pub async fn ask<T: DeserializeOwned + Send + 'static>(&self, request: &GateRequest) -> Result<T, RemoteError> {
        self.begin(request, |value, _| value).1.await
    }

    /// The descriptor is missing if this process has too many open.
    pub async fn ask_with_descriptor<T: DeserializeOwned + Send + 'static>(
        &self,
        request: &GateRequest,
    ) -> Result<(T, Option<OwnedFd>), RemoteError> {
        self.begin(request, |value, mut descriptors| (value, descriptors.pop())).1.await
    }

    /// Sends at once, and returns the request's id. `accept` gets the reply even if nobody waits for it any more, so
    /// that what it makes can give back what the supervisor has handed out.
    pub fn begin<T: DeserializeOwned, U: Send + 'static, A: FnOnce(T, Vec<OwnedFd>) -> U + Send + 'static>(
        &self,
        request: &GateRequest,
        accept: A,
    ) -> (u64, impl Future<Output = Result<U, RemoteError>> + use<T, U, A>) {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        let handler = move |body: &[u8], descriptors| {
            let parsed = parse::<Result<T, RemoteError>>(body).flatten();
            let _ = sender.send(parsed.map(|value| accept(value, descriptors)));
        };
        lock(&self.waiting).insert(id, Box::new(handler));
        let sent = self.send(id, false, request).inspect_err(|_| drop(lock(&self.waiting).remove(&id)));
        (id, async {
            sent?;
            reply.await.map_err(|_| RemoteError::Closed)?
        })
    }

    /// For a request that has just been sent, and that the supervisor usually answers at once.
    pub fn expect_reply(&self) {
        lock(&self.busy_poll).wait(&self.socket, REPLY_POLL);
    }

    pub fn reply(&self, id: u64, reply: &Result<impl Serialize, RemoteError>) {
        if id != ONE_WAY
            && let Err(unsent) = self.send(id, true, reply)
        {
            let _ = self.send(id, true, &Err::<(), _>(unsent));
        }
    }

    fn send(&self, id: u64, is_reply: bool, body: &impl Serialize) -> Result<(), RemoteError> {
        let frame =
            frame::encode(id, is_reply, false, body).map_err(|error| RemoteError::Malformed(error.to_string()))?;
        let mut backlog = lock(&self.backlog);
        // If the supervisor has gone, the next read says so.
        let sent = if backlog.is_empty() { (&self.socket).write(&frame).unwrap_or(0) } else { 0 };
        if sent < frame.len() {
            backlog.extend_from_slice(&frame[sent..]);
            self.has_backlog.notify_one();
        }
        Ok(())
    }

    /// Ends only with an error.
    pub async fn write_backlog(&self) -> io::Result<()> {
        loop {
            self.has_backlog.notified().await;
            let write = || {
                let mut backlog = lock(&self.backlog);
                while !backlog.is_empty() {
                    let sent = (&self.socket).write(&backlog)?;
                    backlog.advance(sent);
                }
                *backlog = BytesMut::new();
                Ok(())
            };
            self.readiness.async_io(Interest::WRITABLE, write).await?;
        }
    }

    /// For the last messages, once the runtime has gone.
    pub fn flush_blocking(&self) -> io::Result<()> {
        let mut socket = &self.socket;
        socket.set_nonblocking(false)?;
        socket.write_all(&lock(&self.backlog))
    }

    /// Hands each reply to whoever waits for it, until an order comes. `None` if the supervisor has gone.
    pub async fn next_order(&self, inbox: &mut Inbox) -> io::Result<Option<Received>> {
        loop {
            while let Some((FrameHeader { id, is_reply, .. }, body, descriptors)) = inbox.take()? {
                if !is_reply {
                    return Ok(Some(Received { id, order: parse(&body), descriptors }));
                }
                let handler = lock(&self.waiting).remove(&id);
                if let Some(handler) = handler {
                    handler(&body, descriptors);
                }
            }
            if self.readiness.async_io(Interest::READABLE, || inbox.fill(&self.socket)).await? == 0 {
                return Ok(None);
            }
        }
    }
}

impl Inbox {
    fn fill(&mut self, socket: &UnixStream) -> io::Result<usize> {
        self.scratch.resize(READ_SIZE, 0);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            recvmsg(socket, &mut [IoSliceMut::new(&mut self.scratch)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        self.bytes.extend_from_slice(&self.scratch[..received.bytes]);
        let rights = |message| if let RecvAncillaryMessage::ScmRights(rights) = message { Some(rights) } else { None };
        let descriptors: Vec<_> = control.drain().filter_map(rights).flatten().collect();
        // One read never brings the descriptors of two messages.
        if !descriptors.is_empty() || received.flags.contains(ReturnFlags::CTRUNC) {
            self.descriptors.push_back(descriptors);
        }
        Ok(received.bytes)
    }

    fn take(&mut self) -> io::Result<Option<(FrameHeader, BytesMut, Vec<OwnedFd>)>> {
        let header = self.bytes.first_chunk().map(|header| FrameHeader::parse(*header)).transpose()?;
        let Some(header) = header.filter(|header| self.bytes.len() >= HEADER_LENGTH + header.length) else {
            return Ok(None);
        };
        self.bytes.advance(HEADER_LENGTH);
        let descriptors = if header.has_descriptors { self.descriptors.pop_front() } else { None };
        Ok(Some((header, self.bytes.split_to(header.length), descriptors.unwrap_or_default())))
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, RemoteError> {
    // Serde's own message could quote a token.
    serde_json::from_slice(body).map_err(|error| RemoteError::Malformed(format!("{:?}", error.classify())))
}

/// For a socket from the supervisor, which is missing if this process has too many open.
pub fn nonblocking(socket: Option<OwnedFd>) -> io::Result<OwnedFd> {
    let socket = socket.ok_or_else(|| io::Error::other("the gate has too many sockets open"))?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

/// Of any family: the supervisor may hand on a TCP socket, or a Unix socket to a relay of its own.
pub fn into_stream(socket: Option<OwnedFd>) -> io::Result<tokio::net::TcpStream> {
    tokio::net::TcpStream::from_std(nonblocking(socket)?.into())
}
