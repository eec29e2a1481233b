//! The filter, with no namespace and no Landlock.

use libc::*;
use nix::errno::Errno;

use crate::attempt::Attempt::{Call, Type};
use crate::attempt::PASSED;
use crate::scene::Scene;

/// The kernel ignores these in an `int`, so the filter must too.
const HIGH_BITS: u64 = 0xdead << 32;

#[track_caller]
fn answers(scene: &Scene, number: c_long, arguments: [c_int; 3], expected: Errno) {
    for high in [0, HIGH_BITS] {
        let call = Call(number, arguments.map(|argument| argument as u64 | high));
        assert_eq!(scene.attempt(call.clone()), Err(expected), "{call:?}");
        assert_eq!(scene.unconfined(call), Err(PASSED));
    }
}

pub fn io_uring_is_absent(scene: &Scene) {
    for call in [SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register] {
        answers(scene, call, [0; 3], Errno::ENOSYS);
    }
    answers(scene, SYS_epoll_create1, [0; 3], PASSED);
}

pub fn x32_calls_are_absent(scene: &Scene) {
    const X32: c_long = 1 << 30;
    for call in [SYS_getpgid, SYS_mount, SYS_connect] {
        answers(scene, X32 | call, [0; 3], Errno::ENOSYS);
    }
    answers(scene, SYS_getpgid, [0; 3], PASSED);
}

pub fn nothing_can_be_typed_into_a_terminal(scene: &Scene) {
    let request = u64::from(TIOCSTI as u32);
    for request in [request, request | HIGH_BITS] {
        assert_eq!(scene.attempt(Type(request)), Err(Errno::EPERM));
        // A kernel with `dev.tty.legacy_tiocsti = 0` refuses too, with an errno of its own.
        assert!(matches!(scene.unconfined(Type(request)), Ok(()) | Err(Errno::EIO)));
    }
    for (request, expected) in [(TIOCLINUX, Errno::EPERM), (TIOCSETD, Errno::EPERM), (TIOCGWINSZ, PASSED)] {
        answers(scene, SYS_ioctl, [0, request as c_int, 0], expected);
    }
}

pub fn no_snapshot_can_be_made(scene: &Scene) {
    // Btrfs's two requests for one. A reflink has their type, and must work.
    for (request, expected) in [(0x5000_9401, Errno::EPERM), (0x5000_9417, Errno::EPERM), (FICLONE as c_int, PASSED)] {
        answers(scene, SYS_ioctl, [0, request, 0], expected);
    }
}

pub fn no_user_namespace_can_be_made(scene: &Scene) {
    for call in [SYS_unshare, SYS_clone] {
        answers(scene, call, [CLONE_NEWUSER | CLONE_NEWNS, 0, 0], Errno::EPERM);
        answers(scene, call, [CLONE_FILES, 0, 0], PASSED);
    }
    answers(scene, SYS_clone3, [0; 3], Errno::ENOSYS);
    answers(scene, SYS_setns, [0; 3], Errno::EPERM);
}

pub fn mounts_and_keyrings_are_forbidden(scene: &Scene) {
    let mounts = [SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_mount_setattr];
    for call in mounts.into_iter().chain([SYS_keyctl, SYS_add_key, SYS_request_key]) {
        answers(scene, call, [0; 3], Errno::EPERM);
    }
    answers(scene, SYS_statfs, [0; 3], PASSED);
}

pub fn foreign_socket_families_are_refused(scene: &Scene) {
    for foreign in [
        [AF_VSOCK, SOCK_STREAM, 0],
        [AF_PACKET, SOCK_RAW, 0],
        [AF_ALG, SOCK_SEQPACKET, 0],
        [AF_NETLINK, SOCK_RAW, NETLINK_KOBJECT_UEVENT],
        [AF_INET, SOCK_STREAM, IPPROTO_MPTCP],
        [AF_INET6, SOCK_SEQPACKET | SOCK_CLOEXEC, 0],
    ] {
        answers(scene, SYS_socket, foreign, Errno::EAFNOSUPPORT);
    }
    for usual in
        [[AF_UNIX, SOCK_STREAM, 0], [AF_INET, SOCK_STREAM, 0], [AF_INET6, SOCK_DGRAM, 0], [AF_NETLINK, SOCK_RAW, 0]]
    {
        answers(scene, SYS_socket, usual, PASSED);
    }
}
