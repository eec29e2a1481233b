//! What the session may do with a file: what its mounts would allow, if it had any.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{SFlag, lstat};
use nix::unistd::Pid;

use super::target::{Right, Target};
use super::temporary::SharedTemporary;
use crate::sys::file::{self, FileId, id_of, kind_of};
use crate::sys::mount::locate;
use crate::sys::process::related;
use crate::{Access, Content, Owner, Treatment, Walls};

pub const PROC: &str = "/proc";

enum Grant {
    Host { right: Right, owner: Owner },
    Processes,
    Temporary(SharedTemporary),
}

pub struct Rights {
    grants: HashMap<PathBuf, Grant>,
    /// What each masked or sealed path is left with.
    exceptions: HashMap<PathBuf, Right>,
    /// The same for the files that were there at the start, under whatever name they have now. That also catches another
    /// spelling where a file system ignores case.
    exceptions_by_id: HashMap<FileId, Right>,
    /// Each grant and exception, and the folders above them. None can be moved or removed, just as no mount point can.
    pinned: HashSet<PathBuf>,
    pinned_by_id: HashSet<FileId>,
    /// While a file is open, its number cannot pass to another.
    _held: Vec<OwnedFd>,
    init: Pid,
}

impl Rights {
    pub fn new(walls: &Walls, init: Pid) -> io::Result<Self> {
        let mut grants = HashMap::new();
        for mount in &walls.mounts {
            let grant = match &mount.content {
                Content::Host { access: Access::Read, owner, .. } => Grant::Host { right: Right::Read, owner: *owner },
                Content::Host { access: Access::Write, owner, .. } => {
                    let right = if walls.emulates_writes_in(mount) { Right::EmulatedWrite } else { Right::Write };
                    Grant::Host { right, owner: *owner }
                }
                Content::Processes => Grant::Processes,
                Content::SharedTemporary { own } => Grant::Temporary(SharedTemporary::open(&mount.at, own)?),
                _ => continue,
            };
            grants.insert(mount.at.clone(), grant);
        }
        let exception = |(number, overmount): (usize, &crate::Overmount)| {
            let right = match overmount.treatment {
                Treatment::Mask => Right::None,
                Treatment::Seal | Treatment::CopyOfFolder => Right::Read,
                Treatment::Copy(_) => Right::Copy(number),
            };
            (overmount.at.clone(), right)
        };
        let exceptions = HashMap::from_iter(walls.overmounts.iter().enumerate().map(exception));
        let pinned: HashSet<PathBuf> =
            grants.keys().chain(exceptions.keys()).flat_map(|path| path.ancestors()).map(Into::into).collect();

        let (mut exceptions_by_id, mut pinned_by_id, mut held) = (HashMap::new(), HashSet::new(), Vec::new());
        for (path, file) in pinned.iter().filter_map(|path| Some((path, locate(AT_FDCWD, path).ok()?))) {
            let id = file::id(&file)?;
            exceptions_by_id.extend(exceptions.get(path).map(|right| (id, *right)));
            pinned_by_id.insert(id);
            held.push(file);
        }
        Ok(Self { grants, exceptions, exceptions_by_id, pinned, pinned_by_id, _held: held, init })
    }

    pub fn to(&self, target: &Target) -> Right {
        let path = target.path.as_path();
        let nearest = path.ancestors().enumerate().find_map(|(depth, above)| Some((depth, self.grants.get(above)?)));
        match nearest {
            None => Right::None,
            Some((_, Grant::Processes)) if process_of(path).is_none_or(|own| self.is_of_the_session(own)) => {
                Right::Read
            }
            Some((_, Grant::Processes)) => Right::None,
            Some((_, Grant::Temporary(shared))) => shared.right_to(target),
            // The private home lies in the state folder, which may be masked.
            Some((_, Grant::Host { right, owner: Owner::Session })) => *right,
            Some((depth, Grant::Host { right, .. })) => match self.exception(target, depth) {
                Some(Right::Copy(number)) if *right == Right::Read => Right::ReadOnlyCopy(number),
                exception => exception.unwrap_or(*right),
            },
        }
    }

    /// `depth` is how far below its grant the target lies.
    fn exception(&self, target: &Target, depth: usize) -> Option<Right> {
        let by_path = target.path.ancestors().find_map(|above| self.exceptions.get(above));
        // The session can move nothing on the way to an exception, so that path means the same when it is looked up again.
        let above = target.path.ancestors().take(depth).skip(1).filter_map(|folder| lstat(folder).ok());
        let statuses = target.file.iter().map(|(_, status)| *status).chain(above);
        let by_id = statuses.filter_map(|status| self.exceptions_by_id.get(&id_of(&status)));
        // A secret stays masked if its owner moves it into a sealed folder.
        by_path.into_iter().chain(by_id).copied().min()
    }

    pub fn is_pinned(&self, target: &Target) -> bool {
        // A file's other names may come and go.
        let folder = target.file.as_ref().map(|(_, status)| status).filter(|status| kind_of(status) == SFlag::S_IFDIR);
        self.pinned.contains(&target.path) || folder.is_some_and(|status| self.pinned_by_id.contains(&id_of(status)))
    }

    /// The shared temporary folder at that very path.
    pub fn temporary_at(&self, path: &Path) -> Option<&SharedTemporary> {
        if let Grant::Temporary(shared) = self.grants.get(path)? { Some(shared) } else { None }
    }

    /// The one in which the target lies directly.
    pub fn temporary_around(&self, target: &Target) -> Option<&SharedTemporary> {
        self.temporary_at(target.path.parent()?)
    }

    /// Orphans come to init, so each process of the session descends from it.
    pub fn is_of_the_session(&self, process: Pid) -> bool {
        let parent = |process: &Pid| related(*process, "PPid:");
        std::iter::successors(parent(&process), parent).any(|above| above == self.init)
    }
}

/// The process that a path in /proc is about.
pub fn process_of(path: &Path) -> Option<Pid> {
    let name = path.strip_prefix(PROC).ok()?.iter().next()?.as_encoded_bytes();
    // The kernel marks the folder of one that has ended.
    let digits = name.strip_suffix(b" (deleted)").unwrap_or(name);
    str::from_utf8(digits).ok()?.parse().ok().map(Pid::from_raw)
}
