//! `attach`, `exec` with a terminal, and what Stockade writes to a screen that a program has drawn.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::client::Client;
use crate::support::{Detached, Finish, Live, Machine, Terminal, binary, wait_until};

const DETACH: &str = "\x1c";

/// It draws once, and again only for a key. So only a repaint can show it to a later viewer.
const FULL_SCREEN: &str = r#"import os, tty
tty.setraw(0)
os.write(1, b"\x1b[?1049h\x1b[?2004h\x1b[>1u\x1b[10;20Hthe agent's screen")
while (key := os.read(0, 1)) != b"q":
    os.write(1, b"\x1b[12;1Hpressed %s at %d columns" % (key, os.get_terminal_size().columns))
os.write(1, b"\x1b[<u\x1b[?1049l")
exit(9)"#;

fn in_terminal(machine: &Machine, arguments: &[&str]) -> Terminal {
    Terminal::start(machine, &[&[binary().to_str().unwrap()], arguments].concat())
}

fn resize(terminal: &Terminal, columns: u16) {
    let size = rustix::termios::Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&terminal.master, size).unwrap();
}

#[test]
fn attach_repaints_a_full_screen_program_and_a_key_detaches_again() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &["--", "python3", "-c", FULL_SCREEN]);
    let mut first = in_terminal(&machine, &["attach"]);
    first.displays("the agent's screen");
    first.press("a");
    first.displays("pressed a");
    first.press(DETACH);
    assert!(!first.displays("detached").contains("the agent's screen"));
    assert_eq!((first.status(), first.is_raw()), (Some(0), false));

    let mut second = in_terminal(&machine, &["attach"]);
    assert!(second.displays("pressed a").lines().nth(9).unwrap().ends_with("   the agent's screen"));
    second.shows("\x1b[?2004h");
    second.shows("\x1b[=1;1u");
    resize(&second, 70);
    wait_until("the program has the new size", || {
        second.press("b");
        second.displays("pressed b").contains("at 70 columns")
    });

    let mut third = in_terminal(&machine, &["attach"]);
    second.shows("another terminal has attached");
    third.displays("pressed b");
    third.press("\x1b[92;5u");
    third.shows("detached");

    let mut last = in_terminal(&machine, &["attach"]);
    last.displays("pressed b");
    last.press("q");
    assert_eq!((last.status(), last.is_raw()), (Some(9), false));
    session.call("verify", &[]).succeeds();
}

#[test]
fn a_detached_session_survives_the_terminal_that_started_it_and_the_one_attached() {
    let machine = Machine::new();
    let start = format!(
        r#""$STOCKADE" run -d --end-with {} -- sh -c 'seq 200; exec sh'; "$STOCKADE" attach"#,
        std::process::id()
    );
    let mut first = Terminal::start(&machine, &["sh", "-c", &start]);
    first.shows("enter it with `stockade attach");
    first.displays("200");
    first.press("kept=$((6 * 7)); echo set $kept\n");
    first.displays("set 42");
    drop(first);

    let mut second = in_terminal(&machine, &["attach"]);
    second.shows("\n100\r\n");
    second.displays("set 42");
    // With no shell above it, Ctrl-Z must not leave the session stopped.
    second.press("\x1aecho still $kept\n");
    second.displays("still 42");
    machine.stockade(&["stop"]).finish().succeeds().says("with status 129");
    assert_eq!(second.status(), Some(129));
}

#[test]
fn with_nobody_attached_a_program_is_told_where_the_cursor_is_and_never_waits_for_a_viewer() {
    let machine = Machine::new();
    let script = r#"stty raw -echo; printf 'ab\033[6n'; head -c 6 >answer; until [ -e go ]; do sleep 0.02; done
        yes 'a line of a long build' | head -c 4000000; touch printed; echo the end; read go"#;
    let session = Detached::start(&machine, &["--", "sh", "-c", script]);
    wait_until("it is answered", || machine.has("answer") && machine.read("answer") == "\x1b[1;3R");
    let mut stalled = Client::call(&session, json!({"call": "attach", "terminal": {"rows": 24, "columns": 80}}));
    stalled.next();
    machine.write("go", "");
    wait_until("it has printed it all", || machine.has("printed"));
    stalled.input(b"\n");
    let (_, output) = stalled.finish();
    assert!(output.len() < 3_000_000 && String::from_utf8_lossy(&output).contains("the end"));
}

#[test]
fn attach_says_what_to_do_where_it_cannot() {
    let machine = Machine::new();
    let mut foreground = Terminal::session(&machine, "echo ready; read go");
    foreground.shows("ready");
    machine.stockade(&["attach"]).finish().exits(125).says("needs a terminal");
    let mut other = in_terminal(&machine, &["attach"]);
    other.shows("was not started with --detach");
    assert_eq!((other.status(), other.is_raw()), (Some(125), false));
}

#[test]
fn exec_has_a_terminal_of_its_own_with_job_control_that_a_pause_does_not_upset() {
    for mode in [&[][..], &["--isolation", "landlock"]] {
        let machine = Machine::new();
        let session = Detached::start(&machine, mode);
        let mut shell = in_terminal(&machine, &["exec", "--", "bash", "--norc"]);
        shell.press("sh -c 'echo job $((1 + 1)); read word; echo got $word'\n");
        shell.displays("job 2");
        for call in ["pause", "resume"].repeat(10) {
            session.call(call, &[]).succeeds();
        }
        shell.press("it\n");
        assert!(!shell.displays("got it").contains("Stopped"));

        shell.press("sh -c 'echo job $((2 + 1)); exec sleep 300'\n");
        shell.displays("job 3");
        shell.press("\x03");
        resize(&shell, 61);
        wait_until("it has the new size", || {
            shell.press("clear; stty size </dev/tty\n");
            shell.displays("24 ").contains("24 61")
        });
        shell.press("exit 4\n");
        assert_eq!((shell.status(), shell.is_raw()), (Some(4), false));
    }
}

#[test]
fn exec_gives_the_terminal_back_when_it_is_told_to_end() {
    let machine = Machine::new();
    let _session = Detached::start(&machine, &[]);
    let mut program = in_terminal(&machine, &["exec", "--", "python3", "-c", FULL_SCREEN]);
    program.displays("the agent's screen");
    kill(Pid::from_raw(program.child.id() as i32), Signal::SIGTERM).unwrap();
    program.shows("\x1b[?1047l");
    assert_eq!((program.status(), program.is_raw()), (Some(143), false));
}

#[test]
fn a_message_rings_the_bell_and_waits_while_a_program_has_the_screen() {
    let machine = Machine::new();
    let pause_and_resume = || ["pause", "resume"].map(|call| machine.stockade(&[call]).finish().succeeds());
    let mut agent = in_terminal(&machine, &["run", "--", "python3", "-c", FULL_SCREEN]);
    let before = agent.displays("the agent's screen");
    pause_and_resume();
    agent.shows("\x1b]9;stockade: the session is paused");
    assert_eq!(agent.displays("the agent's screen"), before);
    agent.press("q");
    agent.displays("stockade: the session is paused");
    assert_eq!(agent.status(), Some(9));

    let mut script = Terminal::session(&machine, "echo ready; read go");
    script.displays("ready");
    pause_and_resume();
    script.displays("ready\nstockade: the session is paused");
}

#[test]
fn a_proposal_of_a_detached_session_waits_on_its_screen() {
    let machine = Machine::new();
    machine.write("../review.toml", "commands = [{ match = 'touch *', verdict = 'review' }]");
    let session =
        Detached::start(&machine, &["-p", "../review.toml", "--", "sh", "-c", "touch made; echo went on; read go"]);
    wait_until("it is held", || !session.records("review").is_empty());
    let mut viewer = in_terminal(&machine, &["attach"]);
    let screen = viewer.displays("to approve");
    let code = screen.split("Type ").last().unwrap().split(' ').next().unwrap().to_owned();
    wait_until("the dialog takes keys", || {
        viewer.press(&format!("{code}\r"));
        machine.has("made")
    });
    viewer.displays("went on");
}

#[test]
fn exec_says_that_its_command_is_held_and_rings_the_bell_of_a_program_that_has_the_screen() {
    let machine = Machine::new();
    machine.write("../review.toml", "commands = [{ match = 'touch *', verdict = 'review' }]");
    let _session = Detached::start(&machine, &["-p", "../review.toml", "--", "sleep", "300"]);
    let mut agent = in_terminal(&machine, &["exec", "--", "python3", "-c", FULL_SCREEN]);
    let before = agent.displays("the agent's screen");
    let mut shell = in_terminal(&machine, &["exec"]);
    shell.press("touch made; echo went $?\n");
    shell.displays("`stockade review`");
    agent.shows("\x1b]9;stockade: ");
    assert_eq!(agent.displays("the agent's screen"), before);
    machine.review_latest("approve").succeeds();
    shell.displays("went 0");
}

#[test]
fn when_the_first_command_ends_the_others_may_save_their_work() {
    let machine = Machine::new();
    let first = Live::start(&mut machine.session(&[], "echo ready; read go; exit 3"));
    let editor =
        "trap 'trap \"\" TERM HUP; sleep 0.3; echo >saved; exit' TERM HUP; echo editing $((1 + 1)); sleep 300 & wait";
    let mut shell = in_terminal(&machine, &["exec", "--", "bash", "--norc"]);
    machine.write("editor", editor);
    shell.press("sh editor\n");
    shell.displays("editing 2");
    first.resume().exits(3);
    assert!(machine.has("saved"));
}
