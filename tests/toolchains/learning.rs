//! When a tool is asked, and what it is kept from.

use std::process::{Command, Stdio};

use crate::npm::{NODE, site};
use crate::registry::Site;
use crate::support::{Finish, Machine, Run};

fn show(machine: &Machine) -> Command {
    machine.stockade(&["profile", "show", "node"])
}

/// An npm outside the workspace that counts its runs in `~/runs`. Returns a `PATH` that starts with it.
fn counting_npm(machine: &Machine) -> String {
    let real = machine.outside("command -v npm").stdout;
    machine.write("../tools/npm", format!("#!/bin/sh\necho >>~/runs\nexec {} \"$@\"\n", real.trim()));
    machine.outside("chmod +x ../tools/npm; echo ~/tools:$PATH").stdout.trim().to_owned()
}

#[test]
fn a_tool_is_asked_again_only_when_it_or_its_settings_change() {
    let (Site { machine, index, ca, .. }, other) = (&site(), Site::new());
    let path = counting_npm(machine);
    let is_asked = |variables: &[(&str, &str)], host: &str| {
        machine.write("../runs", "");
        show(machine).env("PATH", &path).envs(variables.iter().copied()).finish().succeeds().says(host);
        !machine.read("../runs").is_empty()
    };
    assert!(is_asked(&[], &index.host));
    assert!(!is_asked(&[("UNRELATED", "1")], &index.host));
    assert!(is_asked(&[("npm_config_@a:registry", &other.index.url)], &index.host));
    assert!(!is_asked(&[], &index.host));

    machine.write("../.npmrc", format!("registry={}/\n@b:registry={}/\ncafile={ca}", index.url, other.files.url));
    assert!(is_asked(&[], &other.files.host));
    machine.outside("echo >>../tools/npm");
    assert!(is_asked(&[], &other.files.host));
    assert!(!is_asked(&[], &other.files.host));
}

#[test]
fn first_runs_at_the_same_time_agree() {
    let Site { machine, files, .. } = &site();
    let started = [(); 3].map(|()| show(machine).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    for child in started {
        Run::from(child.wait_with_output().unwrap()).succeeds().says(&files.host).never_says("note:");
    }
    assert_eq!(machine.state.join("registries").read_dir().unwrap().count(), ["npm", "yarn"].len());
}

#[test]
fn nothing_in_a_workspace_is_read_or_run() {
    let (Site { machine, index, .. }, other) = (&site(), Site::new());
    let planted = machine.write(".npmrc", format!("registry={0}/\n@firm:registry={0}/", other.index.url));
    let marker = machine.home.join("marker");
    let hook = machine.write("hook.js", format!("require('fs').writeFileSync({marker:?}, '')"));
    for name in ["npm", "node"] {
        machine.write(format!("node_modules/.bin/{name}"), format!("#!/bin/sh\ntouch {marker:?}"));
    }
    let path = machine.outside("chmod +x node_modules/.bin/*; echo node_modules/.bin:$PWD/node_modules/.bin:$PATH");
    // An earlier session's workspace counts as much as this one's.
    machine.inside(&[], "true").succeeds();
    for folder in [machine.workspace.clone(), machine.folder("../elsewhere")] {
        let mut command = show(machine);
        command.current_dir(folder).env("PATH", path.stdout.trim()).env("NPM_CONFIG_USERCONFIG", &planted);
        let shown = command.env("NODE_OPTIONS", format!("--require={}", hook.display())).finish();
        shown.succeeds().says(&index.host).never_says(&other.index.host);
        machine.outside(&format!("rm -r {}/registries", machine.state.display()));
    }
    assert!(!marker.exists());
    assert_eq!(other.index.server.connections(), 0);
}

#[test]
fn settings_that_link_into_a_workspace_are_refused() {
    let Site { machine, index, .. } = &site();
    machine.outside("mv ../.npmrc npmrc; ln -s project/npmrc ../.npmrc");
    machine.inside(NODE, "touch ran").exits(125).says(".npmrc: it is in a workspace");
    assert!(!machine.has("ran"));
    assert_eq!(index.server.connections(), 0);

    machine.outside("mv npmrc ../dotfile; ln -sf dotfile ../.npmrc");
    machine.inside(NODE, "true").succeeds();
}

#[test]
fn an_unreachable_registry_is_reported_and_not_remembered() {
    let Site { machine, index, files, ca } = &site();
    // The settings stay the same, and only the registry's answer changes.
    let record = machine.read(index.folder.join("semver"));
    machine.write(index.folder.join("semver"), "down for repairs");
    let shown = show(machine).finish().succeeds().says("cannot learn all the registries of npm");
    shown.says(&index.host).never_says(&files.host);
    machine.write(index.folder.join("semver"), record);
    show(machine).finish().succeeds().says(&files.host).never_says("cannot learn");

    // Bound and not listening, so that no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = format!("https://{}/", closed.local_addr().unwrap());
    machine.write("../.npmrc", format!("registry={dead}\ncafile={ca}"));
    machine.write("../.pip/pip.conf", format!("[global]\nindex-url = {dead}"));
    machine.write("../.config/uv/uv.toml", format!("index-url = '{dead}'"));
    machine.write(
        "../.cargo/config.toml",
        format!("[source]\ncrates-io.replace-with = 'm'\nm.registry = 'sparse+{dead}'"),
    );
    let run = machine.inside(&["-p", "node", "-p", "python", "-p", "rust"], "echo ran").succeeds().says("ran");
    ["npm", "pip", "uv", "cargo"].iter().fold(run, |run, tool| run.says(&format!("all the registries of {tool}")));
}

#[test]
fn a_missing_toolchain_gets_a_note_and_the_command_runs() {
    let machine = Machine::new();
    let mut command = machine.stockade(&["run", "-p", "python", "--", "/bin/echo", "it ran"]);
    let run = command.env("PATH", machine.folder("../empty")).finish().succeeds();
    run.says("it ran").says("there is no pip or uv on PATH").says("Install it");
}
