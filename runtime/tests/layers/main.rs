//! Each wall with the others off, so that one cannot hide another's failure.
//!
//! A sandbox must start from a process with no threads, so this binary starts itself again as a `probe`.

#![allow(clippy::unwrap_used, clippy::panic)]

mod attempt;
mod files;
mod probe;
mod scene;
mod seccomp;
mod sockets;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use stockade_runtime::confine::landlock_abi;

use crate::probe::Layer;
use crate::scene::Scene;

/// One trial for each of the checks under each of the layers.
macro_rules! trials {
    ($program:expr, $layers:expr, $($check:path),+ $(,)?) => {
        $layers.into_iter().flat_map(|layer: Layer| [$({
            let program = $program.clone();
            Trial::test(format!("{} [{layer:?}]", stringify!($check)), move || {
                $check(&Scene::new(program, layer));
                Ok(())
            })
        }),+])
    };
}

fn main() -> ExitCode {
    if let Some(status) = probe::run_if_asked() {
        return status;
    }
    let (_folder, program) = scene::shared_copy_of_this_program();
    let newest = landlock_abi().unwrap();
    let landlock = || (1..=newest).map(Layer::Landlock);
    let full = || (1..=newest).map(Layer::Full);
    let host = || (1..=newest).flat_map(|abi| [false, true].map(|lends| Layer::Host { abi, lends }));
    let offline = || (1..=newest).map(Layer::HostUnwatched);
    let unwatched = || (1..=newest).map(Layer::Unwatched).chain(offline());

    let mut all = Vec::new();
    all.extend(trials!(
        program,
        landlock().chain(full()).chain(host()).chain(offline()).chain([Layer::Namespaces]),
        files::only_what_is_granted_can_be_read,
        files::only_write_grants_can_be_changed,
        files::a_link_leads_to_nothing_more,
        files::a_missing_grant_stops_the_launch,
    ));
    all.extend(trials!(
        program,
        landlock().skip(1).chain(full()).chain(host()).chain([Layer::Namespaces]),
        files::files_move_between_folders
    ));
    all.extend(trials!(
        program,
        landlock().skip(2).chain(full()).chain(host()).chain(offline()).chain([Layer::Namespaces]),
        files::only_write_grants_can_be_truncated
    ));
    all.extend(trials!(program, full().chain(host()).chain([Layer::Namespaces]), files::masks_and_seals_hold));
    all.extend(trials!(
        program,
        landlock().skip(5).chain(full()).chain(host()).chain([Layer::Namespaces]),
        sockets::a_hosts_abstract_socket_is_out_of_reach
    ));
    all.extend(trials!(
        program,
        landlock().skip(8).chain(full()).chain(host()),
        sockets::a_hosts_stream_socket_is_out_of_reach_unless_granted,
        sockets::a_socket_made_after_the_start_is_out_of_reach,
        sockets::a_hosts_datagram_socket_is_out_of_reach,
        sockets::sockets_made_inside_work,
    ));
    all.extend(trials!(
        program,
        full().chain(host()).chain([Layer::Namespaces]),
        sockets::loopback_is_the_sessions_own
    ));
    all.extend(trials!(program, full().chain(host()), files::only_in_write_grants_can_modes_and_times_be_set));
    all.extend(trials!(program, host().chain(offline()), sockets::no_packet_reaches_the_hosts_loopback));
    all.extend(trials!(program, host(), sockets::a_server_listens_on_loopback_alone));
    all.extend(trials!(
        program,
        unwatched(),
        sockets::no_socket_of_the_host_is_reached_with_no_watch,
        sockets::a_hosts_datagram_socket_is_out_of_reach
    ));
    all.extend(trials!(
        program,
        [Layer::Seccomp(1), Layer::Seccomp(9)],
        seccomp::io_uring_is_absent,
        seccomp::x32_calls_are_absent,
        seccomp::nothing_can_be_typed_into_a_terminal,
        seccomp::no_snapshot_can_be_made,
        seccomp::no_user_namespace_can_be_made,
        seccomp::mounts_and_keyrings_are_forbidden,
        seccomp::foreign_socket_families_are_refused,
    ));
    let second = |on_host| [1, newest].map(|abi| Layer::Second { abi, on_host });
    all.extend(trials!(program, [second(false), second(true)].concat(), files::masks_and_seals_hold));
    all.extend(trials!(
        program,
        [second(false), second(true)].concat(),
        files::only_what_is_granted_can_be_read,
        files::only_write_grants_can_be_changed,
        files::only_in_write_grants_can_modes_and_times_be_set,
        sockets::loopback_is_the_sessions_own,
        sockets::a_hosts_stream_socket_is_out_of_reach_unless_granted,
    ));
    libtest_mimic::run(&Arguments::from_args(), all).exit_code()
}
