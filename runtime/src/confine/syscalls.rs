//! The seccomp rules, as data. A call that no rule matches goes ahead.

use libc::*;

use super::file_calls::{FCHMODAT2, FILE_CALLS, FileCall, FileOperation, WRITING};
use super::watch_makes_connections;
use crate::{Isolation, Walls, Watching};

/// A call, and the tests on its arguments that must all hold.
pub type SyscallRule = (c_long, Vec<ArgumentTest>);

/// A test on the low 32 bits of one argument, which is all that the kernel reads of these.
#[derive(Clone, Copy)]
pub enum ArgumentTest {
    Is(u8, u32),
    IsNot(u8, u32),
    Masked { argument: u8, mask: u32, is: u32 },
}

/// Calls above this number are newer than these rules, and answer ENOSYS. So do all x32 calls,
/// whose numbers have bit 30 set. 32-bit programs are another architecture, and are killed.
pub const LAST_REVIEWED: u32 = 466;

#[rustfmt::skip]
pub const FORBIDDEN: &[c_long] = &[
    // Changing the view of files, or joining another one.
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setns, SYS_open_tree, SYS_move_mount,
    SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr,
    // Opening or watching files with no path.
    SYS_open_by_handle_at, SYS_fanotify_init,
    // The user's kernel keyrings hold secrets, and belong to no namespace.
    SYS_add_key, SYS_keyctl, SYS_request_key,
    // Large parts of the kernel that ordinary work does not need, and that exploits do.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd,
    // Running the machine. These need a capability anyway.
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load, SYS_reboot,
    SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_syslog, SYS_settimeofday, SYS_clock_settime, SYS_vhangup,
    #[cfg(target_arch = "x86_64")] SYS_iopl,
    #[cfg(target_arch = "x86_64")] SYS_ioperm,
    #[cfg(target_arch = "x86_64")] SYS_modify_ldt,
    #[cfg(target_arch = "x86_64")] SYS_uselib,
];

/// Requests of `ioctl` that need no capability, and that neither Landlock nor a mount over a file stops. Each is a type
/// and a number, without the size of its argument.
#[rustfmt::skip]
const FILE_SYSTEM_REQUESTS: &[u32] = &[
    // Btrfs: making a snapshot, which would show the masked files, and making, removing or freezing a subvolume.
    0x9401, 0x9417, 0x940e, 0x9418, 0x940f, 0x943f, 0x941a,
    // The same on bcachefs.
    0xbc10, 0xbc11, 0xbc1d, 0xbc1e,
    // FS_IOC_REMOVE_ENCRYPTION_KEY, which would lock the user's encrypted folders.
    0x6618,
];

/// Answered with EPERM.
pub fn forbidden(walls: &Walls) -> Vec<SyscallRule> {
    let mut rules = always(FORBIDDEN);
    // A nested user namespace would hand out capabilities. The other namespaces need one.
    rules.extend([SYS_clone, SYS_unshare].map(|call| (call, vec![has_bits(0, CLONE_NEWUSER as u32)])));
    // Typing into a terminal, pasting into a console, and loading a line discipline.
    rules.extend([TIOCSTI, TIOCLINUX, TIOCSETD].map(|request| (SYS_ioctl, vec![ArgumentTest::Is(1, request as u32)])));
    let request = |&is| (SYS_ioctl, vec![ArgumentTest::Masked { argument: 1, mask: 0xffff, is }]);
    rules.extend(FILE_SYSTEM_REQUESTS.iter().map(request));

    if walls.landlock_abi < 9 && !walls.is_watched() && (!walls.allows_unix_sockets || walls.shares_the_host()) {
        // Nothing could keep it from a socket of the host. A pair can still be made.
        rules.push((SYS_socket, vec![ArgumentTest::Is(0, AF_UNIX as u32)]));
    }
    if walls.landlock_abi < 9 || watch_makes_connections(walls) {
        // A datagram can name a host's socket in memory that no filter reads. SOCK_RAW means SOCK_DGRAM here.
        for call in [SYS_socket, SYS_socketpair] {
            rules.extend(
                [SOCK_DGRAM, SOCK_RAW].map(|kind| (call, vec![ArgumentTest::Is(0, AF_UNIX as u32), socket_type(kind)])),
            );
        }
    }
    if walls.user.replaces_root || (walls.shares_the_host() && !walls.is_watched()) {
        // On disk the file could be root's, or any of the user's, so set-user-ID would be a gift to anyone.
        for &(call, mode) in CALLS_WITH_A_MODE {
            rules.extend([S_ISUID, S_ISGID].map(|bit| (call, vec![has_bits(mode, bit)])));
        }
    }
    rules
}

/// They succeed, and do nothing.
pub fn ignored(walls: &Walls) -> Vec<SyscallRule> {
    let mut rules = Vec::new();
    // Unless it owns their user namespace, the supervisor cannot read the calls of a process that is not dumpable.
    if walls.isolation != Isolation::Full && walls.is_watched() {
        rules.push((SYS_prctl, vec![ArgumentTest::Is(0, PR_SET_DUMPABLE as u32), ArgumentTest::Is(1, 0)]));
    }
    rules
}

/// Each call that sets a file's mode, with the place of that argument.
#[rustfmt::skip]
const CALLS_WITH_A_MODE: &[(c_long, u8)] = &[
    (SYS_fchmod, 1), (SYS_fchmodat, 2), (FCHMODAT2, 2), (SYS_openat, 3), (SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")] (SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")] (SYS_open, 2),
    #[cfg(target_arch = "x86_64")] (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")] (SYS_mknod, 1),
];

/// Answered with ENOSYS, so that libraries fall back on a call that the filter can read.
pub fn absent(walls: &Walls) -> Vec<SyscallRule> {
    // io_uring works behind the filter's back, and clone3 keeps its flags in memory.
    let mut rules = always(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3]);
    if walls.user.replaces_root {
        rules.push((SYS_openat2, Vec::new()));
    }
    rules
}

/// Answered with EAFNOSUPPORT. Some families, such as vsock, lead out of a network namespace.
pub fn foreign_sockets() -> Vec<SyscallRule> {
    let foreign = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| ArgumentTest::IsNot(0, family as u32));
    let mut rules =
        vec![(SYS_socket, foreign.to_vec()), (SYS_socketpair, vec![ArgumentTest::IsNot(0, AF_UNIX as u32)])];
    // Netlink only to list interfaces and sockets.
    let other = [NETLINK_ROUTE, NETLINK_SOCK_DIAG].map(|protocol| ArgumentTest::IsNot(2, protocol as u32));
    rules.push((SYS_socket, [&[ArgumentTest::Is(0, AF_NETLINK as u32)], &other[..]].concat()));
    // TCP and UDP, and none of the rarely used protocols.
    for family in [AF_INET, AF_INET6] {
        let family = ArgumentTest::Is(0, family as u32);
        let other = [IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP].map(|protocol| ArgumentTest::IsNot(2, protocol as u32));
        rules.push((SYS_socket, [&[family], &other[..]].concat()));
        rules.extend([SOCK_SEQPACKET, SOCK_DCCP].map(|kind| (SYS_socket, vec![family, socket_type(kind)])));
    }
    rules
}

/// Held until the supervisor answers.
pub fn watched(walls: &Walls) -> Vec<SyscallRule> {
    let (mut rules, makes_connections) = (always(&[SYS_connect]), watch_makes_connections(walls));
    if makes_connections || walls.lends_sockets {
        rules.push((SYS_listen, Vec::new()));
    }
    // Those that the watch will have to connect.
    for family in [AF_INET, AF_INET6, AF_UNIX].into_iter().filter(|_| walls.lends_sockets) {
        let is_family = ArgumentTest::Is(0, family as u32);
        match makes_connections {
            true => rules.push((SYS_socket, vec![is_family])),
            false => rules.extend((family != AF_UNIX).then(|| (SYS_socket, vec![is_family, socket_type(SOCK_STREAM)]))),
        }
    }
    if walls.emulates_files() {
        rules.push((SYS_bind, Vec::new()));
        // With nothing to hide, only the listing of a shared temporary folder needs the supervisor.
        rules.extend(opens_for_reading(if walls.emulates_reads { 0 } else { O_DIRECTORY }));
    }
    for call in FILE_CALLS {
        match call.does {
            _ if walls.watch == Watching::Reads => rules.push((call.number, Vec::new())),
            // Reads are far too many, and a watched call can be interrupted by a signal.
            FileOperation::Look => {}
            FileOperation::Open { flags } => {
                rules.extend(WRITING.map(|bit| (call.number, vec![has_bits(flags as u8, bit as u32)])));
            }
            _ => rules.push((call.number, Vec::new())),
        }
    }
    rules
}

/// Those that have these flags too. One that only names a file reads nothing.
pub fn opens_for_reading(with: c_int) -> Vec<SyscallRule> {
    opens(O_ACCMODE | O_PATH | with, O_RDONLY | with)
}

/// Those whose flags, under `mask`, come to `is`.
pub fn opens(mask: c_int, is: c_int) -> Vec<SyscallRule> {
    let (mask, is) = (mask as u32, is as u32);
    let rule = |call: &FileCall| {
        let FileOperation::Open { flags } = call.does else { return None };
        Some((call.number, vec![ArgumentTest::Masked { argument: flags as u8, mask, is }]))
    };
    FILE_CALLS.iter().filter_map(rule).collect()
}

pub fn always(calls: &[c_long]) -> Vec<SyscallRule> {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

pub fn has_bits(argument: u8, bits: u32) -> ArgumentTest {
    ArgumentTest::Masked { argument, mask: bits, is: bits }
}

/// The rest of that argument holds flags.
pub fn socket_type(kind: c_int) -> ArgumentTest {
    ArgumentTest::Masked { argument: 1, mask: 0xf, is: kind as u32 }
}
