//! Lets `policy` judge a push on a thread that may block, and brings it the objects that it asks for.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use gix_hash::ObjectId;
use policy::Operation;
use policy::git::wire::{Advertisement, Push};
use policy::git::{self, Object, Pack, read_batch};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::{Feed, Remote};
use crate::gate::Gate;

/// Each may hold much memory.
static JUDGED_AT_ONCE: Semaphore = Semaphore::const_new(4);

/// Runs git inside the walls, read-only, so that the host never opens a repository that the session can write.
pub trait SessionGit: Send + Sync {
    /// The repositories that a push may have come from, likeliest first.
    fn repositories(&self) -> Vec<Box<RunGit>>;
}

/// From arguments and input to output, which is empty if it fails.
pub type RunGit = dyn Fn(&[&str], &[u8]) -> Vec<u8> + Send;

struct Sources {
    gate: Arc<Gate>,
    runtime: Handle,
    hash: gix_hash::Kind,
    remote: Remote,
    feed: Feed,
    repositories: Vec<Box<RunGit>>,
}

/// An error says why the push is faulty.
pub async fn judge(gate: &Arc<Gate>, push: &Push, remote: Remote, feed: &mut Feed) -> Result<Vec<Operation>, String> {
    let _turn = JUDGED_AT_ONCE.acquire().await;
    let repositories = gate.session_git.get().map(|git| git.repositories()).unwrap_or_default();
    let (gate, push, repository) = (Arc::clone(gate), push.clone(), remote.repository.clone());
    let mut sources = Sources {
        gate: Arc::clone(&gate),
        runtime: Handle::current(),
        hash: push.hash(),
        remote,
        feed: std::mem::take(feed),
        repositories,
    };
    let judged = tokio::task::spawn_blocking(move || {
        (
            git::push_operations(&push, &repository, &gate.bounds, &gate.memory, &mut sources)
                .map_err(|error| error.to_string()),
            sources.feed,
        )
    });
    let operations;
    (operations, *feed) = judged.await.map_err(|cause| format!("its objects cannot be read: {cause}"))?;
    operations
}

fn listed(ids: &[ObjectId]) -> Vec<u8> {
    ids.iter().flat_map(|id| format!("{id}\n").into_bytes()).collect()
}

impl git::Sources for Sources {
    /// The first repository that has any of them is asked from then on.
    fn of_session(&mut self, ids: &[ObjectId]) -> Vec<Object> {
        let mut found = self
            .repositories
            .iter()
            .map(|git| read_batch(&git(&["cat-file", "--batch", "--buffer"], &listed(ids))))
            .enumerate();
        let Some((index, objects)) = found.find(|(_, objects)| !objects.is_empty()) else { return Vec::new() };
        self.repositories = vec![self.repositories.swap_remove(index)];
        objects
    }

    fn ancestors_in_session(&mut self, tips: &[ObjectId], most: usize) -> Vec<ObjectId> {
        let list =
            self.repositories.first().map(|git| git(&["rev-list", "--stdin", &format!("-n{most}")], &listed(tips)));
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
