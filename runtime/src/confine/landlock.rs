//! The second wall: the same grants as the mounts, enforced again by Landlock.

use std::io::{self, IsTerminal, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::sys::stat::SFlag;

use crate::error::During;
use crate::sys::file::kind;
use crate::sys::{self, mount};
use crate::walls::SPARES;
use crate::{Access, Content, Error, Isolation, LINKED_GRANTS, LaunchStep, Mount, Owner, Walls};

const NEWEST_KNOWN: ABI = ABI::V10;

/// The newest ABI that Stockade knows, and of which the kernel has every part. Some kernels with backports report one
/// that they have only in part.
pub fn landlock_abi() -> Result<u8, Error> {
    static FOUND: OnceLock<u8> = OnceLock::new();
    if let Some(abi) = FOUND.get() {
        return Ok(*abi);
    }
    let reported =
        sys::process::landlock_version().during(LaunchStep::Landlock)?.min(NEWEST_KNOWN as libc::c_long) as u8;
    // Only this error says that a part is unknown. Any other must not lower the ABI, and stops the start later.
    let is_known = |abi: &u8| !deny_everything(ABI::from(i32::from(*abi)), true).is_err_and(is_invalid);
    Ok(*FOUND.get_or_init(|| (1..=reported).rev().find(is_known).unwrap_or(reported)))
}

fn is_invalid(error: landlock::RulesetError) -> bool {
    matches!(error, landlock::RulesetError::CreateRuleset(landlock::CreateRulesetError::CreateRulesetCall { source, .. })
        if matches!(source.raw_os_error(), Some(libc::EINVAL | libc::E2BIG)))
}

/// Confines the calling process to the grants of `walls`.
pub fn landlock(walls: &Walls) -> Result<(), Error> {
    let mut rules = LandlockRules::empty(walls)?;
    rules.allow_grants(walls)?;
    rules.enforce()
}

/// Does `work` on a thread that can make no file but a socket, and that only beneath `folder`.
pub(crate) fn making_sockets_only_in<T: Send>(folder: &OwnedFd, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    super::on_own_thread("bind", || {
        let mut ruleset = deny_everything(ABI::V1, false).map_err(io::Error::other)?;
        allow(&mut ruleset, folder.as_fd(), AccessFs::MakeSock.into())?;
        ruleset.restrict_self().map_err(io::Error::other).map(|_| work())
    })
}

/// A ruleset that is not yet in force. It lives in the kernel, so a process shares it with the children that it forks.
pub struct LandlockRules {
    ruleset: RulesetCreated,
    /// Another process is adding the rules, and writes a byte here when it has added all of them.
    completion: Option<PipeReader>,
}

impl LandlockRules {
    /// Denies everything.
    pub(crate) fn empty(walls: &Walls) -> Result<Self, Error> {
        let ruleset = deny_everything(abi_of(walls), walls.shares_the_host());
        Ok(Self { ruleset: ruleset.map_err(|cause| LaunchStep::Landlock.failed(cause))?, completion: None })
    }

    /// The same ruleset, for a child. With `completion`, it is enforced only once a byte has arrived there.
    pub(crate) fn shared(&self, completion: Option<PipeReader>) -> io::Result<Self> {
        Ok(Self { ruleset: self.ruleset.try_clone()?, completion })
    }

    /// For a process with the caller's standard streams, in the session's root.
    pub(crate) fn allow_command(&mut self, walls: &Walls) -> Result<(), Error> {
        self.allow_root(walls)?;
        if walls.isolation == Isolation::Full {
            let (folder, rights) = (Path::new(LINKED_GRANTS), rights(Access::Write, abi_of(walls)));
            allow_path(&mut self.ruleset, folder, rights).during_on(LaunchStep::Landlock, folder)?;
        }
        // The rule on init's own root covers these already, and each start would add some fifty.
        let is_covered = |mount: &&Mount| {
            walls.isolation == Isolation::Full
                && matches!(
                    mount.content,
                    Content::Host { access: Access::Read, owner: Owner::System, .. } | Content::File(_)
                )
        };
        self.allow_mounts(walls, walls.mounts.iter().filter(|mount| !is_covered(mount)))
    }

    /// As those of a command, but no later grant can be written.
    pub(crate) fn for_probe(walls: &Walls) -> Result<Self, Error> {
        let mut rules = Self::empty(walls)?;
        rules.allow_root(walls)?;
        rules.allow_grants(walls).map(|()| rules)
    }

    fn allow_root(&mut self, walls: &Walls) -> Result<(), Error> {
        let rights = match walls.isolation {
            // The rule is on init's own root, which holds only what is granted, now or later. It does not cover the
            // host's tree, however a process came by that.
            Isolation::Full => rights(Access::Read, abi_of(walls)),
            // An image's bare folders are no grant, but `ls /` should work.
            Isolation::Container => AccessFs::ReadDir.into(),
            Isolation::Landlock => return Ok(()),
        };
        allow_path(&mut self.ruleset, Path::new("/"), rights).during(LaunchStep::Landlock)
    }

    fn allow_grants(&mut self, walls: &Walls) -> Result<(), Error> {
        self.allow_mounts(walls, walls.mounts.iter())
    }

    fn allow_mounts<'m>(&mut self, walls: &Walls, mounts: impl Iterator<Item = &'m Mount>) -> Result<(), Error> {
        let (ruleset, abi) = (&mut self.ruleset, abi_of(walls));
        for mount in mounts {
            let access = match &mount.content {
                Content::Host { access: Access::Write, .. } if walls.emulates_writes_in(mount) => Access::Read,
                Content::Host { access, .. } | Content::Image(access) => *access,
                Content::SharedTemporary { own } => {
                    allow_each_in(ruleset, &own.join(SPARES), abi).during_on(LaunchStep::Landlock, own)?;
                    continue;
                }
                // Root owns the kernel's settings there, even with no capabilities.
                Content::Processes if walls.isolation != Isolation::Full => Access::Read,
                Content::Temporary { .. } | Content::Processes | Content::Terminals => Access::Write,
                Content::File(_) if walls.isolation == Isolation::Full => Access::Read,
                Content::File(_) | Content::Link(_) => continue,
            };
            allow_path(ruleset, &mount.at, rights(access, abi)).during_on(LaunchStep::Landlock, &mount.at)?;
        }
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            allow_reopening(ruleset, stream, abi).during(LaunchStep::Landlock)?;
        }
        Ok(())
    }

    /// The session's root is then finished too.
    pub fn await_completion(&mut self) -> Result<(), Error> {
        self.completion
            .take()
            .map_or(Ok(()), |mut completion| completion.read_exact(&mut [0]).during(LaunchStep::Landlock))
    }

    pub(super) fn enforce(mut self) -> Result<(), Error> {
        self.await_completion()?;
        match self.ruleset.restrict_self().map_err(|cause| LaunchStep::Landlock.failed(cause))?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(LaunchStep::Landlock.failed("the kernel enforced only a part of the rules")),
        }
    }
}

fn abi_of(walls: &Walls) -> ABI {
    ABI::from(i32::from(walls.landlock_abi))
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

fn allow_each_in(ruleset: &mut RulesetCreated, folder: &Path, abi: ABI) -> io::Result<()> {
    let named = mount::locate(AT_FDCWD, folder)?;
    std::fs::read_dir(folder)?.try_for_each(|entry| {
        allow(ruleset, mount::locate(named.as_fd(), entry?.file_name().as_ref())?.as_fd(), rights(Access::Write, abi))
    })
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

pub(super) fn allow(ruleset: &mut RulesetCreated, file: BorrowedFd<'_>, rights: BitFlags<AccessFs>) -> io::Result<()> {
    let rights = match kind(file)? {
        // A socket of the host is granted by its own name, never through its folder.
        SFlag::S_IFDIR => rights & !AccessFs::ResolveUnix,
        _ => rights & AccessFs::from_file(NEWEST_KNOWN),
    };
    ruleset.add_rule(PathBeneath::new(file, rights)).map(drop).map_err(io::Error::other)
}
