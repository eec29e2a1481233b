use serde_json::{Value, json};

use crate::support::{Finish, Machine};

fn show(machine: &Machine, profiles: &[&str]) -> Value {
    machine.stockade(&[&["profile", "show", "--json"], profiles].concat()).finish().succeeds().json_lines().remove(0)
}

#[test]
fn lists_add_up_tables_merge_and_routes_are_replaced() {
    let machine = Machine::new();
    machine.write(
        "team/base.toml",
        "[files]\nread = ['data']\n[env]\nset = { A = '1', B = '1' }\n\
         [hosts.'API.test.']\naccess = 'write'\nroutes = [{ match = 'GET /old' }]",
    );
    machine.write(
        "top.toml",
        "extends = ['team/base.toml']\n[files]\nread = ['~/more']\n[env]\nset = { B = '2' }\n\
         [hosts.'api.test']\nroutes = [{ match = 'GET /new' }]",
    );
    let merged = show(&machine, &["-p", "top.toml", "-p", "team/base.toml"]);
    assert_eq!(merged["files"]["read"], json!([machine.workspace.join("team/data"), machine.home.join("more")]));
    assert_eq!([&merged["env"]["set"]["A"], &merged["env"]["set"]["B"]], ["1", "2"]);
    assert_eq!(merged["hosts"], json!({"api.test": {"access": "write", "routes": [{"match": "GET /new"}]}}));
    assert!(merged["files"]["secret"].as_array().unwrap().contains(&json!(".env")));
}

#[test]
fn a_profile_saved_on_windows_reads_like_any_other() {
    let machine = Machine::new();
    machine.write("../données d'été/a", "granted");
    let clean = "version = 1\n[files]\nread = [\"~/données d'été\"]\n[env.set]\nNOTE = '''\na\nb'''\n";
    machine.write("clean.toml", clean);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        machine.write("windows.toml", bytes);
        assert_eq!(show(&machine, &["windows.toml"]), show(&machine, &["clean.toml"]));
        machine.inside(&["-p", "windows.toml"], "cat ~/donn*/a").succeeds().says("granted");
    }
}

#[test]
fn what_show_prints_is_a_profile() {
    let machine = Machine::new();
    machine
        .write("p.toml", "[hosts.'a.test']\ncredential = 'k'\n[credentials.k]\nkind = 'static'\nfrom = { env = 'K' }");
    machine.write("shown.toml", machine.stockade(&["profile", "show", "p.toml"]).finish().succeeds().stdout);
    machine.stockade(&["profile", "check", "shown.toml"]).env("K", "fake").finish().succeeds().says("valid");
    assert_eq!(show(&machine, &["shown.toml"])["credentials"], show(&machine, &["p.toml"])["credentials"]);
}

#[test]
fn every_listed_profile_is_valid() {
    let machine = Machine::new();
    let listed = machine.stockade(&["profile", "list", "--json"]).finish().succeeds().json_lines();
    assert_eq!(listed[0]["name"], "default");
    for profile in listed {
        machine.stockade(&["profile", "check", profile["name"].as_str().unwrap()]).finish().succeeds();
    }
}

#[test]
fn the_schema_describes_profiles_as_they_are_written() {
    let run = Machine::new().stockade(&["profile", "schema"]).finish().succeeds();
    let schema: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    let kinds = schema["$defs"]["Credential"]["oneOf"].as_array().unwrap();
    assert_eq!(kinds[0]["properties"]["kind"]["const"], "aws");
    assert!(kinds[0]["properties"]["role"].is_object() && kinds[8]["properties"]["from"].is_object());
}
