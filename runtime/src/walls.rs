//! The plain description of a sandbox. Every path is absolute and free of symbolic links.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Walls {
    pub user: User,
    /// All that the new root holds, in any order. Of two at one path, the later lies on top.
    pub mounts: Vec<Mount>,
    pub covers: Vec<Cover>,
    pub stage: Option<Stage>,
    /// Connections to these ports of loopback go to the gate.
    pub host_ports: Vec<u16>,
    /// The Landlock ABI to enforce: at most [`crate::confine::landlock_abi`].
    pub landlock_abi: u8,
    pub limits: Limits,
    /// Tell the watcher of every path that is read or looked up, too. This is slow.
    pub watches_reads: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub time: Option<Duration>,
    /// In bytes.
    pub memory: Option<u64>,
    /// Threads count too.
    pub processes: Option<u32>,
}

/// Who the command runs as, on the host and inside alike.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// Root started the session and this user stands in for it, owning only what was granted.
    pub replaces_root: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "path_bytes")]
    pub at: PathBuf,
    pub content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    /// A file, folder, device or socket of the host.
    Host {
        #[serde(with = "path_bytes")]
        source: PathBuf,
        access: Access,
        owner: Owner,
    },
    /// An empty, writable folder in memory.
    Temporary {
        bytes: u64,
    },
    /// A generated, read-only file.
    File(Vec<u8>),
    Link(#[serde(with = "path_bytes")] PathBuf),
    /// `/proc`, showing the session's own processes.
    Processes,
    /// `/dev/pts`, showing the session's own terminals.
    Terminals,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    Read,
    /// For a socket, this is the right to connect.
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// The command has the rights of any other user here, even when root started it.
    System,
    /// The command has the rights of whoever started it.
    User,
    /// As `User`, and Stockade may make mount points in it.
    Session,
}

/// An overlay on the mount at `at`, whose host files then stay as they are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stage {
    #[serde(with = "path_bytes")]
    pub at: PathBuf,
    /// On the host. It holds the user's folders `upper`, which gets the changes, and `work`.
    #[serde(with = "path_bytes")]
    pub folder: PathBuf,
}

/// An exception inside a mount. It is put back if the host replaces the file beneath it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cover {
    #[serde(with = "path_bytes")]
    pub at: PathBuf,
    pub treatment: Treatment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Treatment {
    /// Cannot be read, written, moved or removed.
    Mask,
    /// Can be read, and nothing else.
    Seal,
    /// The session changes a copy in memory, which starts with this content.
    Copy(Vec<u8>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The whole environment.
    pub environment: Vec<(OsString, OsString)>,
    #[serde(with = "path_bytes")]
    pub directory: PathBuf,
}

/// `Path::starts_with` for real paths other than `/`, at a fraction of its cost. A start makes thousands of these.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let rest = path.as_os_str().as_bytes().strip_prefix(folder.as_os_str().as_bytes());
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

/// Serde's own form of a path refuses names that are not UTF-8.
mod path_bytes {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
