//! The second wall: the same grants as the mounts, enforced again by Landlock.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::sys::stat::SFlag;

use crate::error::During;
use crate::sys::file::kind;
use crate::sys::{self, mount};
use crate::{Access, Content, Error, Isolation, LaunchStep, Walls};

const NEWEST_KNOWN: ABI = ABI::V10;

/// The newest ABI that both the kernel and Stockade know.
pub fn landlock_abi() -> Result<u8, Error> {
    let offered = sys::process::landlock_version().during(LaunchStep::Landlock)?;
    Ok(offered.min(NEWEST_KNOWN as libc::c_long) as u8)
}

/// Folders beneath `listable` can be listed, granted or not.
pub fn landlock(walls: &Walls, listable: Option<&Path>) -> Result<(), Error> {
    let abi = ABI::from(i32::from(walls.landlock_abi));
    let mut ruleset =
        deny_everything(abi, walls.shares_the_host()).map_err(|cause| LaunchStep::Landlock.failed(cause))?;
    for mount in &walls.mounts {
        let access = match mount.content {
            Content::Host { access, .. } | Content::Image(access) => access,
            // Root owns the kernel's settings there, even with no capabilities.
            Content::Processes if walls.isolation != Isolation::Full => Access::Read,
            Content::Temporary { .. } | Content::Processes | Content::Terminals => Access::Write,
            Content::File(_) if walls.isolation == Isolation::Full => Access::Read,
            Content::File(_) | Content::Link(_) => continue,
        };
        allow_path(&mut ruleset, &mount.at, rights(access, abi)).during_on(LaunchStep::Landlock, &mount.at)?;
    }
    if let Some(folder) = listable {
        allow_path(&mut ruleset, folder, AccessFs::ReadDir.into()).during(LaunchStep::Landlock)?;
    }
    for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        allow_reopening(&mut ruleset, stream, abi).during(LaunchStep::Landlock)?;
    }
    match ruleset.restrict_self().map_err(|cause| LaunchStep::Landlock.failed(cause))?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(LaunchStep::Landlock.failed("the kernel enforced only a part of the rules")),
    }
}

pub(super) fn deny_everything(abi: ABI, denies_tcp: bool) -> Result<RulesetCreated, landlock::RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    // The supervisor makes each connection, so the command itself needs none.
    if denies_tcp && AccessNet::from_all(abi).contains(AccessNet::ConnectTcp) {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let scopes = Scope::from_all(abi);
    if scopes.is_empty() { ruleset.create() } else { ruleset.scope(scopes)?.create() }
}

fn rights(access: Access, abi: ABI) -> BitFlags<AccessFs> {
    match access {
        Access::Read => AccessFs::from_read(abi),
        Access::Write => AccessFs::from_all(abi),
    }
}

fn allow_path(ruleset: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<()> {
    allow(ruleset, mount::locate(AT_FDCWD, path)?.as_fd(), rights)
}

/// `/dev/stdout` and its like open the file again, which may lie outside every grant.
fn allow_reopening(ruleset: &mut RulesetCreated, stream: BorrowedFd<'_>, abi: ABI) -> io::Result<()> {
    if stream.is_terminal() {
        // It is the session's own.
        return allow(ruleset, stream, rights(Access::Write, abi));
    }
    if kind(stream)? != SFlag::S_IFREG {
        return Ok(());
    }
    let rights = match OFlag::from_bits_truncate(fcntl(stream, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE {
        OFlag::O_RDONLY => AccessFs::ReadFile.into(),
        _ => AccessFs::WriteFile | AccessFs::Truncate,
    };
    // Landlock takes no rule for a file without a path, such as a memfd, and does not restrict one either.
    let _ = allow(ruleset, stream, rights & AccessFs::from_all(abi));
    Ok(())
}

fn allow(ruleset: &mut RulesetCreated, file: BorrowedFd<'_>, rights: BitFlags<AccessFs>) -> io::Result<()> {
    let rights = match kind(file)? {
        // A socket of the host is granted by its own name, never through its folder.
        SFlag::S_IFDIR => rights & !AccessFs::ResolveUnix,
        _ => rights & AccessFs::from_file(NEWEST_KNOWN),
    };
    ruleset.add_rule(PathBeneath::new(file, rights)).map(drop).map_err(io::Error::other)
}
