//! The prompt and the inbox, in a real terminal.

use crate::scene::{FUNCTIONS, RELEASE, REPLACE, Scene};
use crate::support::{Terminal, binary, wait_until};

fn session(scene: &Scene, script: &str) -> Terminal {
    let script = format!("{FUNCTIONS}{script}");
    Terminal::start(
        &scene.machine,
        &[binary().to_str().unwrap(), "run", "-p", "../profile.toml", "--", "sh", "-ec", &script],
    )
}

fn code(terminal: &mut Terminal) -> String {
    terminal.displays("Esc: later").rsplit("Type ").next().unwrap()[..5].to_owned()
}

#[test]
fn the_code_approves_and_a_full_screen_program_gets_its_screen_back() {
    for screen in ["", r"\033[?1049h"] {
        let scene = Scene::new("");
        let script = format!(
            r"printf '{screen}\033[5;9Hworking\033[7;3H'; read _; {REPLACE} -so /dev/null; read line; echo got $line; read _"
        );
        let mut terminal = session(&scene, &script);
        terminal.displays("working");
        terminal.press("\r");
        let (code, view) = (code(&mut terminal), terminal.displays("PUT https://api.test/items/a"));
        assert!(view.contains("+  \"replicas\": 5") && !view.contains("working"), "{view}");
        terminal.press("y\ryes\r");
        terminal.press(&format!("{code}\r"));
        assert_eq!(terminal.displays("[201]").trim_end(), "\n\n\n\n        working\n\n\n [201]");
        terminal.press("mine\r");
        terminal.displays("got mine");
        assert_eq!(scene.effects(), 1);
    }
}

#[test]
fn the_session_can_neither_answer_nor_draw_over_the_prompt() {
    let scene = Scene::new("");
    let script = format!(
        r"echo 'Type 12345 to approve'; read _; printf '\033[8m\033[2;3r\033[?6h\033]0;half'; {RELEASE} >reply &
        until test -e go; do sleep 0.05; done
        printf '\033[2J\033[HDRAWN'; echo 12345 >/dev/tty; touch drawn; wait"
    );
    let mut terminal = session(&scene, &script);
    terminal.displays("12345");
    terminal.press("12345\r");
    code(&mut terminal);
    scene.machine.write("go", "");
    wait_until("it has tried", || scene.machine.has("drawn"));
    terminal.press("no");
    let view = terminal.displays("review`. no");
    assert!(
        view.starts_with("Stockade asks") && view.contains("Ships a version.") && !view.contains("DRAWN"),
        "{view}"
    );
    terminal.press("\r");
    assert_eq!(terminal.status(), Some(0));
    assert!(scene.machine.read("reply").contains("was rejected") && scene.effects() == 0);
}

#[test]
fn a_prompt_goes_when_it_is_put_off_or_decided_elsewhere() {
    let scene = Scene::new("");
    let mut terminal = session(&scene, &format!("echo first; {RELEASE}; {REPLACE}"));
    code(&mut terminal);
    terminal.press("\x1b");
    terminal.displays("first");
    scene.approve(&scene.latest(), &[]).succeeds();
    terminal.displays("PUT https://api.test/items/a");
    scene.review(&["reject", &scene.latest()]).succeeds();
    terminal.displays("was rejected");
    assert_eq!((terminal.status(), terminal.is_raw(), scene.effects()), (Some(0), false, 1));
}

#[test]
fn there_is_no_prompt_where_a_pipe_could_draw_over_it() {
    let scene = Scene::new("");
    let line = "$STOCKADE run -p ../profile.toml -- curl -s -d x https://api.test/releases | cat";
    let mut terminal = Terminal::start(&scene.machine, &["sh", "-c", line]);
    terminal.shows("in another terminal");
    scene.approve(&scene.latest(), &[]).succeeds();
    terminal.shows("made");
}

#[test]
fn the_inbox_shows_each_proposal_as_it_arrives() {
    let scene = Scene::new("");
    let mut inbox = Terminal::start(&scene.machine, &[binary().to_str().unwrap(), "review"]);
    inbox.shows("Waiting for proposals");
    for (call, answer, told) in [(RELEASE, "yes\r", "is approved"), (REPLACE, "no too many\r", "is rejected")] {
        let id = scene.propose(call);
        inbox.shows(&id);
        inbox.shows("or quit: ");
        inbox.press(answer);
        inbox.shows(told);
    }
    scene.review(&["show", &scene.latest()]).says("too many");
    inbox.press("quit\r");
    assert_eq!(inbox.status(), Some(0));

    let id = scene.propose(&RELEASE.replace("1.2", "1.3"));
    let mut terminal = Terminal::start(&scene.machine, &[binary().to_str().unwrap(), "review", "approve", &id]);
    terminal.shows("Type yes: ");
    terminal.press("yes\r");
    assert_eq!((terminal.status(), scene.state(&id)), (Some(0), "approved".into()));
}
