//! A session in a real terminal.

use std::process::Command;

use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::support::{Finish, Machine, Terminal, binary, wait_until};

#[test]
fn the_command_has_a_terminal_only_if_the_user_has() {
    let machine = Machine::new();
    let script = "test -t 0 -a -t 1 -a -t 2; tty; read line </dev/tty; echo got-$line >/dev/stderr";
    machine.inside(&[], script).exits(1).never_says("/dev/pts");
    let mut terminal = Terminal::session(&machine, script);
    terminal.shows("/dev/pts/0");
    terminal.press("typed\r");
    terminal.shows("got-typed");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn ctrl_c_gives_130_and_the_modes_are_restored() {
    let machine = Machine::new();
    let mut terminal = Terminal::session(&machine, "stty -echo; echo ready; exec sleep 120");
    terminal.shows("ready");
    assert!(terminal.is_raw());
    terminal.press("\x03");
    assert_eq!(terminal.status(), Some(130));
    assert!(tcgetattr(&terminal.device).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO));
}

#[test]
fn a_resize_reaches_the_command() {
    let machine = Machine::new();
    let mut terminal =
        Terminal::session(&machine, "trap 'stty size' WINCH; echo ready; for i in $(seq 999); do sleep 0.1; done");
    terminal.shows("ready");
    Command::new("stty")
        .args(["rows", "31", "cols", "97"])
        .stdin(terminal.device.try_clone().unwrap())
        .finish()
        .succeeds();
    terminal.shows("31 97");
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let machine = Machine::new();
    let script = "$STOCKADE run -- sh -c 'echo ready; read line; echo got-$line; exec sleep 120'
        echo stopped-$?; read go; trap 'echo ended' EXIT; fg >/dev/null";
    let mut terminal = Terminal::start(&machine, &["bash", "-mc", script]);
    terminal.shows("ready");
    terminal.press("\x1a");
    terminal.shows("stopped-148");
    assert!(!terminal.is_raw());
    terminal.press("\n");
    wait_until("the session has the keyboard again", || terminal.is_raw());
    terminal.press("typed\r");
    terminal.shows("got-typed");
    terminal.press("\x03");
    terminal.shows("ended");
    assert!(!terminal.is_raw());
}

#[test]
fn the_modes_are_restored_however_the_session_ends() {
    let machine = Machine::new();
    machine.write("../short.toml", "limits.time = '1s'");
    for (ending, status) in [("exit 3", 3), ("kill -KILL $$", 137), ("sleep 100", 124)] {
        let script = format!("stty raw -echo; {ending}");
        let limit = if status == 124 { "../short.toml" } else { "default" };
        let mut terminal =
            Terminal::start(&machine, &[binary().to_str().unwrap(), "run", "-p", limit, "--", "sh", "-c", &script]);
        assert_eq!(terminal.status(), Some(status));
        assert!(!terminal.is_raw());
    }
}

#[test]
fn a_full_screen_program_gets_single_keys_and_ctrl_c_as_a_key() {
    let program = "import curses
def main(screen):
    curses.raw(); screen.addstr('ready'); screen.refresh()
    return [screen.getch(), screen.getch()]
print('keys', curses.wrapper(main))";
    let machine = Machine::new();
    let mut terminal = Terminal::session(&machine, &format!("TERM=xterm python3 -c \"{program}\""));
    terminal.shows("ready");
    terminal.press("q\x03");
    terminal.shows("keys [113, 3]");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn a_redirected_stream_gets_no_terminals_line_ends() {
    let machine = Machine::new();
    let script = "$STOCKADE run -- sh -c 'echo out; echo seen >&2' > out; $STOCKADE run -- sh -c 'echo err >&2' 2> err";
    let mut terminal = Terminal::start(&machine, &["sh", "-ec", script]);
    terminal.shows("seen");
    assert_eq!(terminal.status(), Some(0));
    assert_eq!([machine.read("out"), machine.read("err")], ["out\n", "err\n"]);
}

#[test]
fn trust_asks_at_a_terminal_and_takes_no_for_an_answer() {
    let machine = Machine::new();
    machine.write("stockade.toml", "env.set.GRANTED = 'yes'");
    for (answer, status, value) in [("\r", 1, "no"), ("y\r", 0, "yes")] {
        let mut terminal = Terminal::start(&machine, &[binary().to_str().unwrap(), "trust"]);
        terminal.shows("[y/N]");
        terminal.press(answer);
        assert_eq!(terminal.status(), Some(status));
        assert_eq!(machine.inside(&[], "echo ${GRANTED-no}").stdout.trim(), value);
    }
}

#[test]
fn ctrl_c_ends_the_script_and_the_pipeline_around_a_session() {
    let machine = Machine::new();
    let session = "$STOCKADE run -- sh -c 'echo ready; exec sleep 120'";
    for script in [format!("{session}; touch continued"), format!("sleep 120 | {session}; touch continued")] {
        let mut terminal = Terminal::start(&machine, &["bash", "-c", &script]);
        terminal.shows("ready");
        terminal.press("\x03");
        assert_eq!((terminal.status(), machine.has("continued")), (None, false));
    }
    // With no key pressed, a session cannot signal its way out.
    let script = "$STOCKADE run -- sh -c 'kill -INT $$'; echo went-on-$?";
    Terminal::start(&machine, &["bash", "-c", script]).shows("went-on-130");
}

#[test]
fn sessions_that_overlap_leave_the_modes_as_they_were() {
    let machine = Machine::new();
    let script = "$STOCKADE run -- sh -c 'touch first; until test -e second; do sleep 0.05; done' &
        until test -e first; do sleep 0.05; done
        $STOCKADE run -- sh -c 'touch second; until test -e ended; do sleep 0.05; done' &
        wait %1; touch ended; wait";
    let mut terminal = Terminal::start(&machine, &["bash", "-c", script]);
    assert_eq!((terminal.status(), terminal.is_raw()), (Some(0), false));
}

#[test]
fn a_prompt_works_within_a_command_substitution() {
    let script = "trap '' TTIN TTOU; x=$($STOCKADE run -- sh -c 'echo asking >&2; head -1'); echo got-$x";
    let machine = Machine::new();
    let mut terminal = Terminal::start(&machine, &["bash", "-c", script]);
    terminal.shows("asking");
    wait_until("the session has the keyboard", || terminal.is_raw());
    terminal.press("typed\r");
    terminal.shows("got-typed");
}
