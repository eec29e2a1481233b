//! The calls that name a file, as data: for the filter that holds them, and the watch that reads them.

use libc::*;

pub struct FileCall {
    pub number: c_long,
    pub path: PathArgument,
    pub does: FileOperation,
}

impl FileCall {
    pub fn numbered(number: c_long) -> Option<&'static Self> {
        FILE_CALLS.iter().find(|call| call.number == number)
    }
}

/// The places of a path among a call's arguments, and of the folder at which it starts.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: Option<usize>,
    /// With none, the call is about `folder` itself, which may be any file.
    pub text: Option<usize>,
}

/// Each number is the place of an argument.
#[derive(Clone, Copy)]
pub enum FileOperation {
    Look,
    Open {
        flags: usize,
    },
    /// Its flags are in memory, so the filter holds every one.
    OpenHow {
        how: usize,
    },
    /// Changes the content or mode of what is there.
    Edit,
    /// Likewise, or makes it. Only `creat` does that, which newer architectures lack.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Write,
    MakeNode,
    MakeFolder,
    /// The link's text is the first argument.
    MakeSymlink,
    Remove,
    Rename {
        from: PathArgument,
    },
    Link {
        from: PathArgument,
    },
    Run {
        arguments: usize,
    },
}

/// An open with any of these flags may change a file.
pub const WRITING: [c_int; 4] = [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC];

/// Landlock asks for the right to write with any other mode, and `O_PATH` only names a file.
pub fn is_for_reading(flags: c_int) -> bool {
    flags & (O_ACCMODE | O_PATH) == O_RDONLY
}

pub const FCHMODAT2: c_long = 452;
pub const SETXATTRAT: c_long = 463;

const fn plain(text: usize) -> PathArgument {
    PathArgument { folder: None, text: Some(text) }
}

const fn at(folder: usize) -> PathArgument {
    PathArgument { folder: Some(folder), text: Some(folder + 1) }
}

const fn call(number: c_long, path: PathArgument, does: FileOperation) -> FileCall {
    FileCall { number, path, does }
}

#[rustfmt::skip]
pub const FILE_CALLS: &[FileCall] = &[
    call(SYS_execve, plain(0), FileOperation::Run { arguments: 1 }),
    call(SYS_execveat, at(0), FileOperation::Run { arguments: 2 }),
    call(SYS_openat, at(0), FileOperation::Open { flags: 2 }),
    call(SYS_openat2, at(0), FileOperation::OpenHow { how: 2 }),
    call(SYS_unlinkat, at(0), FileOperation::Remove),
    call(SYS_mkdirat, at(0), FileOperation::MakeFolder),
    call(SYS_mknodat, at(0), FileOperation::MakeNode),
    call(SYS_symlinkat, at(1), FileOperation::MakeSymlink),
    call(SYS_linkat, at(2), FileOperation::Link { from: at(0) }),
    call(SYS_renameat, at(2), FileOperation::Rename { from: at(0) }),
    call(SYS_renameat2, at(2), FileOperation::Rename { from: at(0) }),
    call(SYS_truncate, plain(0), FileOperation::Edit),
    call(SYS_fchmod, PathArgument { folder: Some(0), text: None }, FileOperation::Edit),
    call(SYS_fchmodat, at(0), FileOperation::Edit),
    call(FCHMODAT2, at(0), FileOperation::Edit),
    call(SYS_newfstatat, at(0), FileOperation::Look),
    call(SYS_statx, at(0), FileOperation::Look),
    call(SYS_faccessat, at(0), FileOperation::Look),
    call(SYS_faccessat2, at(0), FileOperation::Look),
    call(SYS_chdir, plain(0), FileOperation::Look),
    #[cfg(target_arch = "x86_64")] call(SYS_open, plain(0), FileOperation::Open { flags: 1 }),
    #[cfg(target_arch = "x86_64")] call(SYS_creat, plain(0), FileOperation::Write),
    #[cfg(target_arch = "x86_64")] call(SYS_unlink, plain(0), FileOperation::Remove),
    #[cfg(target_arch = "x86_64")] call(SYS_rmdir, plain(0), FileOperation::Remove),
    #[cfg(target_arch = "x86_64")] call(SYS_mkdir, plain(0), FileOperation::MakeFolder),
    #[cfg(target_arch = "x86_64")] call(SYS_mknod, plain(0), FileOperation::MakeNode),
    #[cfg(target_arch = "x86_64")] call(SYS_symlink, plain(1), FileOperation::MakeSymlink),
    #[cfg(target_arch = "x86_64")] call(SYS_link, plain(1), FileOperation::Link { from: plain(0) }),
    #[cfg(target_arch = "x86_64")] call(SYS_rename, plain(1), FileOperation::Rename { from: plain(0) }),
    #[cfg(target_arch = "x86_64")] call(SYS_chmod, plain(0), FileOperation::Edit),
    // Setting an access control list changes the mode, and `cp -p` does it that way.
    call(SYS_setxattr, plain(0), FileOperation::Edit),
    call(SYS_lsetxattr, plain(0), FileOperation::Edit),
    call(SYS_fsetxattr, PathArgument { folder: Some(0), text: None }, FileOperation::Edit),
    call(SETXATTRAT, at(0), FileOperation::Edit),
    #[cfg(target_arch = "x86_64")] call(SYS_stat, plain(0), FileOperation::Look),
    #[cfg(target_arch = "x86_64")] call(SYS_lstat, plain(0), FileOperation::Look),
    #[cfg(target_arch = "x86_64")] call(SYS_access, plain(0), FileOperation::Look),
];
