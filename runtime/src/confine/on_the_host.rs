//! The further seccomp rules for a command with no namespaces, which shares the host's network, IPC and files.

use libc::*;

use super::file_calls::{FCHMODAT2, SETXATTRAT};
use super::syscalls::{ArgumentTest, SyscallRule, always, has_bits, opens, socket_type};
use crate::Walls;

const REMOVEXATTRAT: c_long = 466;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
const FS_IOC_SET_ENCRYPTION_POLICY: u32 = 0x800c_6613;
const FS_IOC_ENABLE_VERITY: u32 = 0x4080_6685;

/// Landlock does not cover modes and times, so the watch sets them itself.
pub const MODES_AND_TIMES: &[c_long] = &[
    SYS_fchmod,
    SYS_fchmodat,
    FCHMODAT2,
    SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    SYS_chmod,
];

#[rustfmt::skip]
const OWNERS: &[c_long] = &[
    SYS_fchown, SYS_fchownat,
    #[cfg(target_arch = "x86_64")] SYS_chown,
    #[cfg(target_arch = "x86_64")] SYS_lchown,
];

/// Answered with EPERM.
pub fn forbidden(walls: &Walls) -> Vec<SyscallRule> {
    let mut rules = if walls.user.uid == 0 { Vec::new() } else { always(OWNERS) };
    // The limits of the user's other processes.
    rules.push((SYS_prlimit64, vec![ArgumentTest::IsNot(0, 0)]));
    // The supervisor's open of a leased file would wait, and every other call of the session with it.
    rules.extend(walls.emulates_files().then(|| (SYS_fcntl, vec![ArgumentTest::Is(1, F_SETLEASE as u32)])));
    // An owner can set these through a descriptor that only reads.
    let attributes = [FS_IOC_SETFLAGS as u32, FS_IOC_FSSETXATTR, FS_IOC_SET_ENCRYPTION_POLICY, FS_IOC_ENABLE_VERITY];
    rules.extend(attributes.map(|request| (SYS_ioctl, vec![ArgumentTest::Is(1, request)])));
    // TCP Fast Open connects with no `connect`.
    let sends = [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)];
    rules.extend(sends.map(|(call, flags)| (call, vec![has_bits(flags, MSG_FASTOPEN as u32)])));

    // Other options could send a packet elsewhere than its address says, as a routing header does.
    let but = |level: c_int, options: &[c_int]| {
        let others = options.iter().map(|option| ArgumentTest::IsNot(2, *option as u32));
        (SYS_setsockopt, [ArgumentTest::Is(1, level as u32)].into_iter().chain(others).collect())
    };
    rules.push(but(IPPROTO_IP, &[IP_TOS, IP_TTL, IP_RECVERR, IP_MTU_DISCOVER, IP_BIND_ADDRESS_NO_PORT]));
    rules.push(but(IPPROTO_IPV6, &[IPV6_V6ONLY, IPV6_TCLASS, IPV6_RECVERR, IPV6_UNICAST_HOPS]));
    for option in [SO_BINDTODEVICE, SO_BINDTOIFINDEX] {
        rules.push((SYS_setsockopt, vec![ArgumentTest::Is(1, SOL_SOCKET as u32), ArgumentTest::Is(2, option as u32)]));
    }

    // Landlock asks for no right for this mode, which neither reads nor writes. But it allows `ioctl`.
    rules.extend(opens(O_ACCMODE, O_ACCMODE));
    if walls.landlock_abi < 3 {
        // Landlock then refuses truncation only as part of opening for writing.
        rules.extend(opens(O_TRUNC | O_ACCMODE, O_TRUNC));
        rules.extend((!walls.is_watched()).then(|| (SYS_truncate, Vec::new())));
    }
    rules
}

/// Answered with ENOSYS.
pub fn absent(walls: &Walls) -> Vec<SyscallRule> {
    #[rustfmt::skip]
    let mut rules = always(&[
        SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
        SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
        #[cfg(target_arch = "x86_64")] SYS_utime,
        #[cfg(target_arch = "x86_64")] SYS_utimes,
        #[cfg(target_arch = "x86_64")] SYS_futimesat,
    ]);
    // Its flags are in memory.
    rules.push((SYS_openat2, Vec::new()));
    // A program's own Landlock rules would not bind the calls that the supervisor makes for it, and it must know.
    rules.extend(walls.emulates_files().then(|| (SYS_landlock_create_ruleset, Vec::new())));
    rules
}

/// Answered with EOPNOTSUPP, as on a file system with no extended attributes. An access control list is one.
pub fn unsupported() -> Vec<SyscallRule> {
    let setting = [SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SETXATTRAT];
    always(&[setting, [SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, REMOVEXATTRAT]].concat())
}

/// They succeed, and do nothing. As root, tar and its like fail if they cannot give files away.
pub fn ignored(walls: &Walls) -> Vec<SyscallRule> {
    if walls.user.uid == 0 { always(OWNERS) } else { Vec::new() }
}

/// Answered with EAFNOSUPPORT. A datagram names its destination in memory, and only the watch can hold TCP to the gate.
pub fn foreign_sockets(walls: &Walls) -> Vec<SyscallRule> {
    let mut rules = Vec::new();
    for family in [AF_INET, AF_INET6].map(|family| ArgumentTest::Is(0, family as u32)) {
        if walls.is_watched() {
            rules.extend(
                [SOCK_DGRAM, SOCK_RAW, SOCK_RDM, PACKET].map(|kind| (SYS_socket, vec![family, socket_type(kind)])),
            );
        } else {
            rules.push((SYS_socket, vec![family]));
        }
    }
    rules
}

/// The obsolete `SOCK_PACKET`, which the kernel turns into another family.
const PACKET: c_int = 10;
