//! Asks init for what only a process inside can do.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Mutex;

use nix::errno::Errno;

use crate::channel::{Channel, InitService, MountChange};
use crate::lock;

pub struct Services(pub Mutex<Channel>);

impl Services {
    /// From the arguments of `socket`.
    pub fn socket(&self, arguments: [i32; 3]) -> nix::Result<OwnedFd> {
        self.ask(&InitService::Socket(arguments))?.1.pop().ok_or(Errno::EMFILE)
    }

    pub fn clone_mount(&self, path: &std::path::Path, access: crate::Access) -> nix::Result<OwnedFd> {
        self.ask(&InitService::CloneMount(path.into(), access))?.1.pop().ok_or(Errno::EMFILE)
    }

    pub fn memory(&self, process: i32, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        self.ask(&InitService::Memory { process, address, length }).map(|(bytes, _)| bytes)
    }

    pub(crate) fn change_mounts(&self, change: MountChange, tree: Option<BorrowedFd<'_>>) -> nix::Result<()> {
        self.ask_with(&InitService::Mounts(change), tree.as_slice()).map(drop)
    }

    fn ask(&self, service: &InitService) -> nix::Result<(Vec<u8>, Vec<OwnedFd>)> {
        self.ask_with(service, &[])
    }

    pub(super) fn ask_with(
        &self,
        service: &InitService,
        sent: &[BorrowedFd<'_>],
    ) -> nix::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let channel = lock(&self.0);
        let answered = channel.send(service, sent).and_then(|()| channel.receive::<Result<Vec<u8>, i32>>());
        let (answer, descriptors) = answered.map_err(|_| Errno::EIO)?;
        Ok((answer.map_err(Errno::from_raw)?, descriptors))
    }
}
