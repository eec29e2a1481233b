//! A push as the server will get it: its updates as they were parsed, and then its pack.
//! What the gate has had to read of the pack waits in a file with no name.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use ipc::GateRequest;
use net::{Body, BoxError};
use policy::git::wire::Push;

use super::error::PushReadError;
use crate::body::ReadError;
use crate::supervisor::Supervisor;

const MAX_SPOOL: u64 = 4 << 30;
const PIECE: u64 = 128 << 10;

#[derive(Default)]
pub struct Feed {
    head: Bytes,
    /// The start of the pack, which came with the updates.
    early: Bytes,
    /// It makes the spool.
    supervisor: Option<Arc<Supervisor>>,
    spool: Option<File>,
    /// How much of the spool has been sent on, and how much there is.
    spooled: std::ops::Range<u64>,
    rest: Body,
    /// A piece was lost, so the rest must not be sent.
    is_broken: bool,
}

impl Feed {
    pub async fn open(mut rest: Body, supervisor: &Arc<Supervisor>) -> Result<(Push, Self), PushReadError> {
        let mut start = BytesMut::new();
        let (push, length) = loop {
            let frame = rest.frame().await.ok_or(PushReadError::CutShort)?.map_err(ReadError)?;
            let known = start.len();
            start.extend(frame.into_data().ok());
            // A list ends in a flush. Looking for one first keeps a client that sends byte by byte from costing much.
            let may_end = known < PIECE as usize
                || start.len() as u64 / PIECE > known as u64 / PIECE
                || start[known.saturating_sub(3)..].windows(4).any(|four| four == b"0000");
            if let Some(parsed) =
                may_end.then(|| Push::parse(&start)).transpose().map_err(PushReadError::format)?.flatten()
            {
                break parsed;
            }
        };
        let feed = Self { head: push.encode().into(), supervisor: Some(Arc::clone(supervisor)), ..Self::default() };
        let has_pack = push.updates.iter().any(|update| !update.new.is_null());
        Ok((push, if has_pack { Self { early: start.freeze().slice(length..), rest, ..feed } } else { feed }))
    }

    /// The same pack, after these updates.
    pub fn with_updates(self, head: Bytes) -> Self {
        Self { head, ..self }
    }

    /// The piece of the pack that starts at this offset. It is empty at the end.
    pub async fn pack_from(&mut self, offset: u64) -> io::Result<Bytes> {
        let Some(offset) = offset.checked_sub(self.early.len() as u64) else {
            return Ok(self.early.slice(offset as usize..));
        };
        if offset < self.spooled.end {
            return self.read_spool(offset);
        }
        while let Some(frame) = self.rest.frame().await {
            let kept =
                async { self.keep(frame.map_err(io::Error::other)?.into_data().unwrap_or_default()).await }.await;
            self.is_broken |= kept.is_err();
            if !kept.as_ref().is_ok_and(Bytes::is_empty) {
                return kept;
            }
        }
        self.rest = Body::default();
        Ok(Bytes::new())
    }

    async fn keep(&mut self, piece: Bytes) -> io::Result<Bytes> {
        if self.spooled.end > MAX_SPOOL {
            return Err(io::Error::other("it is past the limit of 4 GiB; push from a repository, with git"));
        }
        if let (None, Some(supervisor)) = (&self.spool, &self.supervisor) {
            let ((), file) =
                supervisor.ask_with_descriptor(&GateRequest::TemporaryFile).await.map_err(io::Error::other)?;
            self.spool = file.map(File::from);
        }
        self.spool.as_mut().ok_or_else(|| io::Error::other("the gate has no file to keep it in"))?.write_all(&piece)?;
        self.spooled.end += piece.len() as u64;
        Ok(piece)
    }

    fn read_spool(&self, offset: u64) -> io::Result<Bytes> {
        let mut piece = vec![0; PIECE.min(self.spooled.end - offset) as usize];
        self.spool.iter().try_for_each(|spool| spool.read_exact_at(&mut piece, offset)).map(|()| piece.into())
    }

    /// `None` if it is larger.
    pub async fn whole_within(&mut self, most: usize) -> Option<Vec<u8>> {
        let mut whole = self.head.to_vec();
        while whole.len() <= most {
            match self.pack_from((whole.len() - self.head.len()) as u64).await.ok()? {
                piece if piece.is_empty() => return Some(whole),
                piece => whole.extend(piece),
            }
        }
        None
    }

    /// Git reads no report until it has sent everything.
    pub async fn drain(mut self) {
        while let Some(Ok(_)) = self.rest.frame().await {}
    }
}

impl hyper::body::Body for Feed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let piece = match () {
            () if this.is_broken => return Poll::Ready(Some(Err("a part of its pack could not be kept".into()))),
            () if !this.head.is_empty() => std::mem::take(&mut this.head),
            () if !this.early.is_empty() => std::mem::take(&mut this.early),
            () if !this.spooled.is_empty() => {
                this.read_spool(this.spooled.start).inspect(|piece| this.spooled.start += piece.len() as u64)?
            }
            () => return Pin::new(&mut this.rest).poll_frame(context),
        };
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        let held = (self.head.len() + self.early.len()) as u64 + self.spooled.end - self.spooled.start;
        self.rest.size_hint().exact().map_or_else(SizeHint::default, |rest| SizeHint::with_exact(held + rest))
    }
}
