//! Each limit holds, and says which key raises it.

use crate::support::{Machine, Run};

fn within(limit: &str, script: &str) -> Run {
    let machine = Machine::new();
    machine.write("../limits.toml", format!("[limits]\n{limit}"));
    machine.inside(&["-p", "../limits.toml"], script)
}

#[test]
fn the_time_limit_asks_first_and_then_kills() {
    let polite = "trap 'echo tidied; exit 0' TERM; sleep 100 & wait";
    within("time = '2s'", polite).exits(124).says("tidied").says("time limit of 2s").says("`time` under [limits]");
    within("time = '1s'", "trap '' TERM; sleep 100; echo survived").exits(124).never_says("survived");
    assert_eq!(within("time = '1h'", "true").succeeds().stderr, "");
}

#[test]
fn the_memory_limit_counts_all_processes_together() {
    let hold = |seconds| {
        format!(
            "for i in 1 2 3; do python3 -c 'import time; held = b\"x\" * 60_000_000; time.sleep({seconds})' & done; wait"
        )
    };
    within("memory = '128MiB'", &hold(100)).exits(137).says("memory limit of 128").says("`memory` under [limits]");
    within("memory = '512MiB'", &hold(1)).succeeds();
}

#[test]
fn reserving_memory_is_not_using_it() {
    within("memory = '128MiB'", "python3 -c 'import mmap, time; held = mmap.mmap(-1, 1 << 30); time.sleep(0.5)'")
        .succeeds();
}

#[test]
fn the_process_limit_fails_a_fork_and_is_named() {
    let script = "for i in $(seq 30); do sleep 100 & done";
    within("processes = 20", script).fails("20 processes").says("`processes` under [limits]");
    within("processes = 40", script).succeeds();
}

#[test]
fn the_temporary_limit_fills_the_folder_and_is_named() {
    for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
        let script = format!("head -c 3000000 /dev/zero > {folder}/large");
        within("temporary = '2MiB'", &script).fails("No space").says("`temporary` under [limits]");
        within("temporary = '4MiB'", &script).succeeds();
    }
}

#[test]
fn a_limit_that_has_lost_its_unit_is_refused() {
    for limit in ["time = '30'", "time = 30", "time = '0s'", "memory = '512'", "temporary = '0'", "processes = 0"] {
        within(limit, "true").exits(125).says("limits.toml:2");
    }
}

#[test]
fn the_command_may_use_the_processors_that_stockade_was_given() {
    let machine = Machine::new();
    let script = "grep Cpus_allowed_list /proc/self/status";
    assert_eq!(machine.inside(&[], script).succeeds().stdout, machine.outside(script).succeeds().stdout);
}
