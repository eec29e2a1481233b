//! The calls that name a file, as data: for the filter that holds them, and the watch that reads them.

use libc::*;

pub struct FileCall {
    pub number: c_long,
    pub path: PathArgument,
    pub does: Does,
}

/// The places of a path among a call's arguments, and of the folder at which it starts.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: Option<usize>,
    pub text: usize,
}

/// Each number is the place of an argument.
#[derive(Clone, Copy)]
pub enum Does {
    Look,
    Open { flags: usize },
    Write,
    Rename { from: PathArgument },
    Run { arguments: usize },
}

/// An open with any of these flags may change a file.
pub const WRITING: [c_int; 3] = [O_WRONLY, O_RDWR, O_CREAT];

const fn plain(text: usize) -> PathArgument {
    PathArgument { folder: None, text }
}

const fn at(folder: usize) -> PathArgument {
    PathArgument { folder: Some(folder), text: folder + 1 }
}

const fn call(number: c_long, path: PathArgument, does: Does) -> FileCall {
    FileCall { number, path, does }
}

#[rustfmt::skip]
pub const FILE_CALLS: &[FileCall] = &[
    call(SYS_execve, plain(0), Does::Run { arguments: 1 }),
    call(SYS_openat, at(0), Does::Open { flags: 2 }),
    call(SYS_mkdirat, at(0), Does::Write),
    call(SYS_renameat, at(2), Does::Rename { from: at(0) }),
    call(SYS_renameat2, at(2), Does::Rename { from: at(0) }),
    call(SYS_newfstatat, at(0), Does::Look),
    call(SYS_statx, at(0), Does::Look),
    call(SYS_faccessat, at(0), Does::Look),
    call(SYS_faccessat2, at(0), Does::Look),
    call(SYS_chdir, plain(0), Does::Look),
    #[cfg(target_arch = "x86_64")] call(SYS_open, plain(0), Does::Open { flags: 1 }),
    #[cfg(target_arch = "x86_64")] call(SYS_creat, plain(0), Does::Write),
    #[cfg(target_arch = "x86_64")] call(SYS_mkdir, plain(0), Does::Write),
    #[cfg(target_arch = "x86_64")] call(SYS_rename, plain(1), Does::Rename { from: plain(0) }),
    #[cfg(target_arch = "x86_64")] call(SYS_stat, plain(0), Does::Look),
    #[cfg(target_arch = "x86_64")] call(SYS_lstat, plain(0), Does::Look),
    #[cfg(target_arch = "x86_64")] call(SYS_access, plain(0), Does::Look),
];
