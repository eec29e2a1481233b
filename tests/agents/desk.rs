//! Pasting an image, opening a link, and the editor's bridge.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tungstenite::Message;
use tungstenite::handshake::server::{Request, Response};

use crate::model::{FAREWELL, Model};
use crate::scene::KEY;
use crate::support::{Finish, Machine, Terminal, binary, wait_until};

/// One red pixel.
const IMAGE: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const TOKEN: &str = "fake-editor-token";

const CLIENT: &str = r#"
const socket = new WebSocket(`ws://127.0.0.1:${process.argv[1]}`, "mcp");
const calls = JSON.parse(process.argv[2]);
socket.onopen = () => calls.forEach(([name, args], id) =>
  socket.send(JSON.stringify({jsonrpc: "2.0", id, method: "tools/call", params: {name, arguments: args}})));
let left = calls.length;
socket.onmessage = ({data}) => { console.log(data); if ("id" in JSON.parse(data) && --left == 0) process.exit(); };
"#;

/// The host's programs, as a desktop has them.
fn with_a_desktop(machine: &Machine) {
    machine.write("../image.png", BASE64_STANDARD.decode(IMAGE).unwrap());
    machine.write("../bin/xclip", "#!/bin/sh\ncase $* in *TARGETS*) printf 'TEXT\\nimage/png\\n';; *png*) cat ~/image.png;; *) echo fake-password;; esac");
    machine.write("../bin/xdg-open", "#!/bin/sh\necho \"$1\" >> ~/opened");
    machine.outside("chmod +x ~/bin/*");
    let projects = json!({machine.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    let state =
        json!({"hasCompletedOnboarding": true, "projects": projects, "customApiKeyResponses": {"approved": ["mine"]}});
    machine.write("../.claude.json", state.to_string());
}

fn at_a_terminal(machine: &Machine, variables: &str, words: &str) -> Terminal {
    let line = format!(
        "PATH=~/bin:$PATH ANTHROPIC_API_KEY={KEY} TERM=xterm-256color {variables} exec {} {words}",
        binary().display()
    );
    Terminal::start(machine, &["bash", "-c", &line])
}

/// With what it has been sent. It tells of a selection in each of these files, and has a diagnostic for each.
fn start_editor(machine: &Machine, files: [&str; 3]) -> (u16, Arc<Mutex<Vec<Value>>>) {
    let (listener, heard) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<Value>>>::default());
    let (port, paths) = (listener.local_addr().unwrap().port(), files.map(|name| machine.workspace.join(name)));
    let lock = json!({"pid": 1, "workspaceFolders": [machine.workspace], "ideName": "Mock Editor", "transport": "ws", "authToken": TOKEN});
    machine.write(format!("../.claude/ide/{port}.lock"), lock.to_string());
    let log = Arc::clone(&heard);
    let serve = move |stream: TcpStream| {
        let check = |request: &Request, mut response: Response| {
            assert_eq!(request.headers()["x-claude-code-ide-authorization"], TOKEN);
            response.headers_mut().insert("sec-websocket-protocol", "mcp".parse().unwrap());
            Ok(response)
        };
        let mut socket = tungstenite::accept_hdr(stream, check).unwrap();
        while let Ok(Message::Text(text)) = socket.read() {
            let call: Value = serde_json::from_str(&text).unwrap();
            log.lock().unwrap().push(call.clone());
            let mut send = |message: Value| drop(socket.send(Message::text(message.to_string())));
            for path in paths.iter().filter(|_| call["method"] == "tools/call") {
                send(
                    json!({"jsonrpc": "2.0", "method": "selection_changed", "params": {"filePath": path, "text": "selected"}}),
                );
            }
            let diagnostics = json!(
                paths.each_ref().map(|path| json!({"uri": format!("file://{}", path.display()), "diagnostics": []}))
            );
            let tools =
                ["getDiagnostics", "executeCode"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
            let result = match call["method"].as_str().unwrap_or_default() {
                "initialize" => {
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "mock", "version": "1"}})
                }
                "tools/list" => json!({"tools": tools}),
                _ if call["params"]["name"] == "getDiagnostics" => {
                    json!({"content": [{"type": "text", "text": diagnostics.to_string()}]})
                }
                _ => json!({"content": []}),
            };
            if call.get("id").is_some() {
                send(json!({"jsonrpc": "2.0", "id": call["id"], "result": result}));
            }
        }
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten().take(8) {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    (port, heard)
}

#[test]
fn claude_code_takes_a_pasted_image_and_finds_the_editor() {
    let (scene, model) = Model::behind("claude-code", &[]);
    with_a_desktop(&scene.machine);
    let (port, heard) = start_editor(&scene.machine, ["a", "b", "c"]);
    let mut claude =
        at_a_terminal(&scene.machine, &format!("STOCKADE_PROFILE=../mock.toml CLAUDE_CODE_SSE_PORT={port}"), "claude");
    wait_until("it has asked for the editor's tools", || {
        claude.displays("");
        heard.lock().unwrap().iter().any(|call| call["method"] == "tools/list")
    });
    claude.press("\x16");
    claude.displays("[Image");
    claude.press("\r");
    claude.displays(FAREWELL);
    assert!(model.heard("\"media_type\":\"image/png\""));
    assert!(model.heard("mcp__ide__getDiagnostics") && !model.heard("executeCode"));
}

#[test]
fn the_clipboard_gives_one_image_just_after_the_key_and_never_text() {
    let machine = Machine::new();
    with_a_desktop(&machine);
    let script = "read_image() { xclip -selection clipboard -t image/png -o | wc -c; }; stty -icanon -iexten -echo
        printf '\\026'; echo before $(read_image) bytes; head -c1 >/dev/null; xclip -o; xclip -t image/jpeg -o; wl-paste -l
        echo first $(read_image) bytes; echo second $(read_image) bytes";
    machine.write("script", script);
    let mut terminal = at_a_terminal(&machine, "", "run -p claude-code -- sh script");
    terminal.shows("unasked-paste");
    terminal.shows("before 0 bytes");
    terminal.press("\x16");
    let screen = terminal.displays("second 0 bytes");
    assert!(
        screen.contains("first 70 bytes")
            && screen.contains("\nimage/png")
            && !screen.contains("TEXT")
            && !screen.contains("fake-password")
    );
    assert_eq!(terminal.status(), Some(0));
    machine.stockade(&["log"]).finish().says("paste image/png").says("unasked-paste");
}

#[test]
fn a_link_opens_only_with_the_users_consent() {
    let machine = Machine::new();
    with_a_desktop(&machine);
    machine.write(
        "script",
        "xdg-open file:///etc/passwd; xdg-open https://no.test/; $BROWSER https://yes.test/; echo ended; read end",
    );
    let mut terminal = at_a_terminal(&machine, "", "run -p claude-code -- sh script");
    for (link, task) in [("https://no.test/", "reject"), ("https://yes.test/", "approve")] {
        terminal.displays(link);
        assert!(!machine.has("../opened"));
        machine.review_latest(task).succeeds();
    }
    terminal.displays("ended");
    wait_until("it is open", || machine.has("../opened") && machine.read("../opened") == "https://yes.test/\n");
}

#[test]
fn the_editor_acts_only_on_what_the_session_can_read() {
    let machine = Machine::new();
    machine.write(".env", "KEY=fake");
    machine.write("../private.txt", "");
    machine.outside("ln -s ../private.txt link");
    let (port, heard) = start_editor(&machine, ["shown.txt", ".env", "../private.txt"]);
    let diff = |name: &str| json!(["openDiff", {"old_file_path": machine.workspace.join(name), "new_file_path": machine.workspace.join("shown.txt")}]);
    let calls = json!([
        diff("shown.txt"),
        diff(".env"),
        diff("../private.txt"),
        diff("link"),
        ["executeCode", {}],
        ["getDiagnostics", {}]
    ]);
    let words = [
        "run",
        "-p",
        "claude-code",
        "--",
        "node",
        "--experimental-websocket",
        "-e",
        CLIENT,
        &port.to_string(),
        &calls.to_string(),
    ];
    let run = machine.stockade(&words).finish().succeeds().says("selection_changed").says("editor-limit");
    let told = String::from_iter(run.stdout.lines().filter(|line| !line.contains("editor-limit")));
    assert!(told.contains("file://") && !told.contains(".env") && !told.contains("private.txt"), "{told}");
    let called = Vec::from_iter(heard.lock().unwrap().iter().map(|call| call["id"].clone()));
    assert_eq!(called, [0, 5]);
    assert_eq!(machine.verdicts(), ["deny editor-limit"; 4]);
    machine.inside(&["-p", "claude-code"], &format!("cat ~/.claude/ide/{port}.lock")).succeeds().never_says(TOKEN);
}
