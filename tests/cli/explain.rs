//! `explain` agrees with what a session really does.

use serde_json::Value;

use crate::support::{Finish, Machine, Server, reply};

const PROFILE: [&str; 2] = ["-p", "../p.toml"];

fn explain(machine: &Machine, question: &[&str]) -> Value {
    let run = machine.stockade(&[&["explain", "--json"], &PROFILE[..], question].concat()).finish();
    let answer = run.json_lines().pop().unwrap_or_else(|| panic!("{run:#?}"));
    run.exits(i32::from(answer["verdict"] != "allow"));
    answer
}

#[test]
fn each_answer_about_a_path_is_what_the_walls_do() {
    let machine = Machine::new();
    let files = ["plain", ".env", ".envrc", ".git/hooks/x", "../shown/a", "../out/a", "../hidden/a", "../../far/a"];
    machine.outside("git init; ln -s ../hidden/a out-link; ln -s .env secret-link; ln -s ../shown shown-link");
    for file in files {
        machine.write(file, "text");
    }
    machine.write("../p.toml", "files = { read = ['shown'], write = ['out'] }");
    for path in files.into_iter().chain(["out-link", "secret-link", "shown-link/a", "/usr/bin/env", "/etc/shadow"]) {
        for (flag, attempt) in [("--read", "cat $f > /dev/null"), ("--write", ": >> $f")] {
            let answer = explain(&machine, &[flag, path]);
            let worked = machine.inside(&PROFILE, &format!("f={path}; {attempt}")).status == Some(0);
            assert_eq!(answer["verdict"] == "allow", worked, "{flag} {path}: {answer}");
            assert_eq!(answer["remedy"].is_string(), !worked);
        }
    }
}

#[test]
fn each_answer_about_a_request_is_what_the_gate_decides() {
    let (machine, server) = (Machine::new(), Server::start(None, |_| async { reply(204, "") }));
    let at = format!("address = '{}'", server.address);
    let routes = "routes = [{ match = 'GET /v1/**' }, { match = 'POST /ship', verb = 'deploy' }]";
    machine
        .write("../p.toml", format!("[hosts.'docs.test']\n{at}\n[hosts.'api.test']\n{at}\naccess = 'write'\n{routes}"));
    let requests = "GET docs.test/a,POST docs.test/a,GET other.test/,GET api.test/v1/a?b,GET api.test/v2,\
        POST api.test/ship,GET api.test/v1/../x,GET docs.test:81/";
    for (method, url) in requests.split(',').filter_map(|request| request.split_once(' ')) {
        let connections = server.connections();
        let answer = explain(&machine, &["--url", &format!("{method} http://{url}")]);
        assert_eq!(server.connections(), connections);
        machine.inside(&PROFILE, &format!("curl -s --path-as-is -X {method} 'http://{url}'")).succeeds();
        let decided = machine.records("decision").remove(0);
        for field in ["verdict", "rule", "why", "remedy"] {
            assert_eq!(answer[field], decided[field], "{method} {url}");
        }
    }
}

#[test]
fn a_command_is_found_as_a_session_would_find_it() {
    let machine = Machine::new();
    machine.write("../p.toml", "");
    machine.outside("mkdir ../far; cp /bin/true ../far/tool");
    for (program, rule) in [("ls", "granted-path"), ("../far/tool", "unlisted-path"), ("absent", "no-such-program")] {
        assert_eq!(explain(&machine, &["--", program])["rule"], rule);
    }
}

#[test]
fn a_question_that_is_no_request_gets_an_example() {
    for request in ["", "api.test", "GET ftp://api.test/", "tcp://api.test"] {
        Machine::new().stockade(&["explain", "--url", request]).finish().exits(125).says("Write it like");
    }
}
