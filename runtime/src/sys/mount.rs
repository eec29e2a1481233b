//! Mounting by descriptor, so that no path is looked up twice.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::ptr;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::new_descriptor;

pub use libc::{MOUNT_ATTR_NODEV as NO_DEVICES, MOUNT_ATTR_NOSUID as NO_SETUID, MOUNT_ATTR_RDONLY as READ_ONLY};

/// Names `path` without opening it. No link is followed; one at the very end is itself the result.
pub fn locate(base: BorrowedFd<'_>, path: &Path) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    openat2(base, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// A detached copy of the tree at `source`, with the mounts beneath it.
pub fn clone_tree(source: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    open_tree(source, libc::AT_RECURSIVE)
}

/// Likewise, without them.
pub fn clone_mount(source: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    open_tree(source, 0)
}

fn open_tree(source: BorrowedFd<'_>, depth: libc::c_int) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (libc::AT_EMPTY_PATH | depth) as u32;
    // SAFETY: the path is a C string, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags)) }
}

/// A new, detached file system. An option with an empty value is a flag.
pub fn create(kind: &CStr, options: &[(&CStr, &CStr)], attributes: u64) -> nix::Result<OwnedFd> {
    // SAFETY: the name is a C string, and the call returns a new descriptor.
    let context = unsafe { new_descriptor(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), libc::FSOPEN_CLOEXEC)) }?;
    let configure = |command: libc::c_uint, key: *const libc::c_char, value: *const libc::c_char| {
        // SAFETY: the key and the value are C strings that outlive the call, or null.
        Errno::result(unsafe { libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), command, key, value, 0) })
    };
    const SET_FLAG: libc::c_uint = 0;
    const SET_STRING: libc::c_uint = 1;
    const CREATE: libc::c_uint = 6;
    for (key, value) in options {
        let (command, value) = if value.is_empty() { (SET_FLAG, ptr::null()) } else { (SET_STRING, value.as_ptr()) };
        configure(command, key.as_ptr(), value)?;
    }
    configure(CREATE, ptr::null(), ptr::null())?;
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), libc::FSMOUNT_CLOEXEC, attributes)) }
}

pub fn attach(tree: BorrowedFd<'_>, target: BorrowedFd<'_>) -> nix::Result<()> {
    let (tree, target, empty) = (tree.as_raw_fd(), target.as_raw_fd(), c"".as_ptr());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both paths are C strings.
    Errno::result(unsafe { libc::syscall(libc::SYS_move_mount, tree, empty, target, empty, flags) }).map(drop)
}

/// Sets `attributes` on a whole tree, and stops the host's later mounts from appearing in it.
pub fn restrict_tree(tree: BorrowedFd<'_>, attributes: u64) -> nix::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    set_attributes(tree, libc::AT_RECURSIVE, &change)
}

/// Sets `attributes` on one mount, and not on those beneath it.
pub fn restrict_mount(mount: BorrowedFd<'_>, attributes: u64) -> nix::Result<()> {
    set_attributes(mount, 0, &libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 })
}

/// For a whole tree.
pub fn set_propagation(tree: BorrowedFd<'_>, propagation: u64) -> nix::Result<()> {
    set_attributes(tree, libc::AT_RECURSIVE, &libc::mount_attr { attr_set: 0, attr_clr: 0, propagation, userns_fd: 0 })
}

pub fn make_writable(mount: BorrowedFd<'_>) -> nix::Result<()> {
    set_attributes(mount, 0, &libc::mount_attr { attr_set: 0, attr_clr: READ_ONLY, propagation: 0, userns_fd: 0 })
}

/// Shows a detached tree's owners as `user_namespace` maps them.
pub fn map_owners(tree: BorrowedFd<'_>, user_namespace: BorrowedFd<'_>) -> nix::Result<()> {
    let userns_fd = user_namespace.as_raw_fd() as u64;
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_IDMAP, attr_clr: 0, propagation: 0, userns_fd };
    set_attributes(tree, libc::AT_RECURSIVE, &change)
}

fn set_attributes(mount: BorrowedFd<'_>, flags: libc::c_int, change: &libc::mount_attr) -> nix::Result<()> {
    let (flags, size) = (flags | libc::AT_EMPTY_PATH, size_of_val(change));
    let change = ptr::from_ref(change);
    // SAFETY: the path is a C string, and `change` is readable for `size` bytes.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, change, size)
    })
    .map(drop)
}

pub fn is_mount_root(file: BorrowedFd<'_>) -> nix::Result<bool> {
    let mut status = MaybeUninit::<libc::statx>::zeroed();
    let (file, flags) = (libc::c_long::from(file.as_raw_fd()), libc::c_long::from(libc::AT_EMPTY_PATH));
    // Not `libc::statx`: std declares that weak, so a static build with LTO leaves it null.
    // SAFETY: the path is a C string, and `status` is writable and valid as zeroes.
    let status = unsafe {
        Errno::result(libc::syscall(libc::SYS_statx, file, c"".as_ptr(), flags, 0usize, status.as_mut_ptr()))?;
        status.assume_init()
    };
    Ok(status.stx_attributes & libc::STATX_ATTR_MOUNT_ROOT as u64 != 0)
}

/// Asks for SIGIO whenever a name appears in `folder`. Unlike inotify, this costs nothing to close.
pub fn signal_on_new_names(folder: BorrowedFd<'_>) -> nix::Result<()> {
    const DN_CREATE: libc::c_ulong = 0x4;
    const DN_MULTISHOT: libc::c_ulong = 0x8000_0000;
    // SAFETY: no pointers.
    Errno::result(unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, DN_CREATE | DN_MULTISHOT) }).map(drop)
}
