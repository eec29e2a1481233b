//! Lets `policy` judge a push on a thread that may block, and brings it the objects that it asks for.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use gix_hash::ObjectId;
use ipc::{GateRequest, GitQuery};
use policy::Operation;
use policy::git::wire::{Advertisement, Push};
use policy::git::{self, Object, Pack, read_batch};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::error::PushReadError;
use super::feed::Feed;
use super::remote::RemoteRepository;
use crate::Gate;
use crate::supervisor::into_stream;

/// Each may hold much memory.
static JUDGED_AT_ONCE: Semaphore = Semaphore::const_new(4);

struct PushSources {
    gate: Arc<Gate>,
    runtime: Handle,
    hash: gix_hash::Kind,
    remote: RemoteRepository,
    feed: Feed,
    /// Which of the session's repositories the push has turned out to come from.
    repository: Option<usize>,
}

/// An error says why the push is faulty.
pub async fn derive(
    gate: &Arc<Gate>,
    push: &Push,
    remote: RemoteRepository,
    feed: &mut Feed,
) -> Result<Vec<Operation>, PushReadError> {
    let _turn = JUDGED_AT_ONCE.acquire().await;
    let (gate, push, repository) = (Arc::clone(gate), push.clone(), remote.repository.clone());
    let mut sources = PushSources {
        gate: Arc::clone(&gate),
        runtime: Handle::current(),
        hash: push.hash(),
        remote,
        feed: std::mem::take(feed),
        repository: None,
    };
    let judged = tokio::task::spawn_blocking(move || {
        (git::push_operations(&push, &repository, &gate.bounds, &*gate.memory, &mut sources), sources.feed)
    });
    let operations;
    (operations, *feed) = judged.await.map_err(PushReadError::Crashed)?;
    operations.map_err(PushReadError::format)
}

fn in_hex(ids: &[ObjectId]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}

impl PushSources {
    /// Git runs inside the walls, and the gate only gets its output. `None` if there is no such repository.
    fn read_git(&self, repository: usize, query: GitQuery) -> Option<Vec<u8>> {
        self.runtime.block_on(async {
            let asked =
                self.gate.supervisor.ask_with_descriptor::<bool>(&GateRequest::ReadGit { repository, query }).await;
            let mut output = Vec::new();
            into_stream(asked.ok()?.1).ok()?.read_to_end(&mut output).await.ok()?;
            Some(output)
        })
    }
}

impl git::Sources for PushSources {
    /// The first repository that has any of them is asked from then on.
    fn of_session(&mut self, ids: &[ObjectId]) -> Vec<Object> {
        let candidates = self.repository.map_or(0..usize::MAX, |known| known..known + 1);
        let read = |index| Some((index, read_batch(&self.read_git(index, GitQuery::Objects { ids: in_hex(ids) })?)));
        let Some((index, objects)) = candidates.map_while(read).find(|(_, objects)| !objects.is_empty()) else {
            return Vec::new();
        };
        self.repository = Some(index);
        objects
    }

    fn ancestors_in_session(&mut self, tips: &[ObjectId], most: usize) -> Vec<ObjectId> {
        let list =
            self.read_git(self.repository.unwrap_or(0), GitQuery::Ancestors { tips: in_hex(tips), max_count: most });
        list.unwrap_or_default()
            .split(|byte| *byte == b'\n')
            .filter_map(|hex| ObjectId::from_hex(hex).ok())
            .take(most)
            .collect()
    }

    fn pushed(&mut self) -> Result<Pack, git::SourceError> {
        let reader = PackReader { runtime: &self.runtime, feed: &mut self.feed, offset: 0, piece: Bytes::new() };
        Pack::read(BufReader::with_capacity(64 << 10, reader), self.hash).map_err(Into::into)
    }

    fn advertisement(&mut self) -> Result<Advertisement, git::SourceError> {
        self.runtime.block_on(self.remote.advertisement(&self.gate)).map_err(Into::into)
    }

    fn fetch(&mut self, request: Vec<u8>) -> Result<Pack, git::SourceError> {
        let reply = self.runtime.block_on(self.remote.upload_pack(&self.gate, Some(request)))?;
        Pack::read(&reply[..], self.hash).map_err(Into::into)
    }
}

struct PackReader<'a> {
    runtime: &'a Handle,
    feed: &'a mut Feed,
    offset: u64,
    piece: Bytes,
}

impl Read for PackReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() {
            self.piece = self.runtime.block_on(self.feed.pack_from(self.offset))?;
            self.offset += self.piece.len() as u64;
        }
        (&mut self.piece).reader().read(buffer)
    }
}
