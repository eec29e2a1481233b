//! The supervisor's end of the socket to the gate. Any thread may send on it, and only the monitor's thread reads.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use ipc::frame::{self, FrameHeader, HEADER_LENGTH, ONE_WAY};
use ipc::{BusyPoll, GateOrder, RemoteError};
use net::lock;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// About as long as a request to a server on this machine takes.
const NEXT_REQUEST_POLL: Duration = Duration::from_micros(300);

pub struct GateChannel {
    socket: UnixStream,
    /// Whether any frame has been written. It is held while one is.
    turn: Mutex<bool>,
    next_id: AtomicU64,
    /// Who waits for each reply. `None` once the gate has gone.
    waiting: Mutex<Option<HashMap<u64, mpsc::Sender<Vec<u8>>>>>,
}

/// A reply that the gate has yet to give.
pub struct PendingReply(mpsc::Receiver<Vec<u8>>);

impl GateChannel {
    /// With the gate's end. What is sent before the gate has started waits in the socket.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (socket, gates_end) = UnixStream::pair()?;
        let waiting = Mutex::new(Some(HashMap::new()));
        Ok((Self { socket, turn: Mutex::default(), next_id: AtomicU64::new(1), waiting }, gates_end))
    }

    pub fn tell(&self, order: &GateOrder, descriptors: &[BorrowedFd<'_>]) -> Result<(), RemoteError> {
        self.send(ONE_WAY, false, order, descriptors)
    }

    /// It blocks, so never call it on the monitor's thread.
    pub fn ask<T: DeserializeOwned>(
        &self,
        order: &GateOrder,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<T, RemoteError> {
        self.begin(order, descriptors)?.wait()
    }

    pub fn begin(&self, order: &GateOrder, descriptors: &[BorrowedFd<'_>]) -> Result<PendingReply, RemoteError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = mpsc::channel();
        lock(&self.waiting).as_mut().ok_or(RemoteError::Closed)?.insert(id, sender);
        self.send(id, false, order, descriptors).map(|()| PendingReply(reply))
    }

    pub fn reply(&self, id: u64, reply: &Result<impl Serialize, RemoteError>, descriptors: &[BorrowedFd<'_>]) {
        if id != ONE_WAY
            && let Err(unsent) = self.send(id, true, reply, descriptors)
        {
            // It may have been too large. If the gate has gone, the monitor finds that out.
            let _ = self.send(id, true, &Err::<(), _>(unsent), &[]);
        }
    }

    fn send(
        &self,
        id: u64,
        is_reply: bool,
        body: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(), RemoteError> {
        let frame = frame::encode(id, is_reply, !descriptors.is_empty(), body);
        let frame = frame.map_err(|error| RemoteError::Malformed(error.to_string()))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(RemoteError::Malformed("it has too many descriptors".into()));
        }
        let mut turn = lock(&self.turn);
        *turn = true;
        let start = || sendmsg(&self.socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL);
        let sent = rustix::io::retry_on_intr(start).map_err(|_| RemoteError::Closed)?;
        (&self.socket).write_all(&frame[sent..]).map_err(|_| RemoteError::Closed)
    }

    /// Passes each request to `serve`, with its id, until the gate goes or breaks the framing.
    /// A plain read discards any descriptor that the gate sends.
    pub fn read_requests(&self, mut serve: impl FnMut(u64, &[u8])) -> io::Error {
        let mut socket = io::BufReader::with_capacity(16 << 10, &self.socket);
        let mut busy_poll = BusyPoll::default();
        let mut next = || {
            if socket.buffer().is_empty() {
                busy_poll.wait(&self.socket, NEXT_REQUEST_POLL);
            }
            let mut header = [0; HEADER_LENGTH];
            socket.read_exact(&mut header)?;
            let header = FrameHeader::parse(header)?;
            let mut body = vec![0; header.length];
            socket.read_exact(&mut body).map(|()| (header, body))
        };
        loop {
            match next() {
                Ok((FrameHeader { id, is_reply: false, .. }, body)) => serve(id, &body),
                Ok((FrameHeader { id, .. }, body)) => {
                    if let Some(waiter) = lock(&self.waiting).as_mut().and_then(|waiting| waiting.remove(&id)) {
                        let _ = waiter.send(body);
                    }
                }
                Err(error) => return error,
            }
        }
    }

    /// It never waits for a sender.
    pub fn has_been_used(&self) -> bool {
        !self.turn.try_lock().is_ok_and(|is_used| !*is_used)
    }

    /// Every wait and every later message fails.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        lock(&self.waiting).take();
    }
}

impl PendingReply {
    pub fn wait<T: DeserializeOwned>(self) -> Result<T, RemoteError> {
        self.wait_at_most(Duration::MAX)
    }

    pub fn wait_at_most<T: DeserializeOwned>(self, timeout: Duration) -> Result<T, RemoteError> {
        let body = self.0.recv_timeout(timeout).map_err(|_| RemoteError::Closed)?;
        serde_json::from_slice(&body).map_err(|error| RemoteError::Malformed(error.to_string()))?
    }
}
