//! What every session sees of the machine.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use profiles::Limits;
use runtime::{Access, Content, Mount, Owner};

use super::host_mount;

/// Shown whole and read-only.
pub const FOLDERS: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix/store"];

/// Runtimes size their thread pools and heaps by these.
const HARDWARE: &[&str] = &["/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage", "/sys/fs/cgroup"];

/// Entries of /etc that programs need and that hold no secret. A final `*` matches any ending.
/// The rest stays out: package managers and login scripts keep tokens there.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    // Loading programs.
    "alternatives", "ld.so.cache", "ld-musl-*", "static",
    // Time, language and names of things.
    "localtime", "timezone", "locale.alias", "os-release", "debian_version", "redhat-release", "lsb-release",
    "protocols", "services", "mime.types", "shells", "terminfo", "inputrc", "fonts",
    // Languages and tools that do not start without their settings.
    "java*", "python*", "perl", "php", "R", "mono", "texmf", "vim", "emacs", "groff", "manpath.config",
    "ImageMagick-*", "postgresql-common", "crypto-policies",
];

/// Likewise, from folders that also hold keys or passwords.
const SINGLE_SETTINGS: &[&str] =
    &["/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/maven/m2.conf", "/etc/maven/logging"];

pub const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/etc/mtab", "/proc/self/mounts"),
];

pub const TEMPORARY: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

fn at(path: &str, content: Content) -> Mount {
    Mount { at: path.into(), content }
}

pub fn own_folders(temporary_bytes: u64) -> Vec<Mount> {
    let mut mounts = vec![at("/proc", Content::Processes), at("/dev/pts", Content::Terminals)];
    mounts.extend(TEMPORARY.iter().map(|path| at(path, Content::Temporary { bytes: temporary_bytes })));
    mounts
}

/// What init can place before the profile is known, in the order that the plan lists it. Few profiles set that limit.
pub fn early_mounts() -> Vec<Mount> {
    [&own_folders(Limits::default().temporary().0), &HOST_MOUNTS[..]].concat()
}

/// The host's devices, programs and settings. They do not depend on the profile.
pub static HOST_MOUNTS: LazyLock<Vec<Mount>> = LazyLock::new(of_the_host);

fn of_the_host() -> Vec<Mount> {
    let mut mounts = Vec::from_iter(LINKS.iter().map(|(path, target)| at(path, Content::Link(target.into()))));
    mounts.extend(
        DEVICES
            .iter()
            .map(Path::new)
            .filter(|path| path.exists())
            .map(|path| host_mount(path, Access::Write, Owner::System)),
    );
    mounts.extend([FOLDERS, HARDWARE, SINGLE_SETTINGS].concat().iter().filter_map(|path| read_only(Path::new(path))));

    let entries = fs::read_dir("/etc").into_iter().flatten().flatten();
    let is_listed = |name: &str| {
        SETTINGS.iter().any(|entry| entry.strip_suffix('*').map_or(name == *entry, |start| name.starts_with(start)))
    };
    mounts.extend(
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_listed))
            .filter_map(|entry| read_only(&entry.path())),
    );
    mounts
}

/// A link into the system's folders stays a link. Any other is replaced by what it leads to.
fn read_only(path: &Path) -> Option<Mount> {
    let real = workspace::resolve(path).ok().filter(|resolved| resolved.exists)?.real;
    let content = if real != path && FOLDERS.iter().any(|folder| real.starts_with(folder)) {
        Content::Link(real)
    } else {
        Content::Host { source: real, access: Access::Read, owner: Owner::System }
    };
    Some(Mount { at: path.to_owned(), content })
}
