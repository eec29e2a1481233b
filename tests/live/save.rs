//! `allow --save`: what it writes to `stockade.toml`, and when that file stays trusted.

use std::fs;
use std::process::Stdio;

use crate::shell::{Shell, allow};
use crate::support::{Finish, Machine, Run, free_port};

const FILE: &str = "stockade.toml";

fn trusting(text: impl AsRef<[u8]>) -> Machine {
    let machine = Machine::new();
    for folder in ["data", "old", "out"] {
        machine.write(format!("../{folder}/note"), "from the host");
    }
    machine.write(FILE, text);
    machine.stockade(&["trust"]).finish().succeeds();
    machine
}

fn assert_next_session_reads_the_data(machine: &Machine) {
    machine.inside(&[], "cat ~/data/note").succeeds().never_says("trust");
}

#[test]
fn grants_join_the_lists_that_are_there_and_the_rest_stays_as_written() {
    let before = "# Ours.\nversion = 1\n\n[files]   # paths\nread = [\n    '~/old',  # why\n]\n\n\
                  [hosts.\"API.test\"]  # theirs\naccess = \"read\" # for now\n\n[limits]\ntime = \"2h\"\n# The end.\n";
    let (machine, port) = (trusting(before), free_port());
    machine.write("../more.toml", "version = 1\n");
    let mut shell = Shell::start(&machine, &[]);
    let ports = format!("{port}:3000");
    let flags = ["--save", "--read", "../data", "--write", "~/out", "--host", "api.test=write", "--host", "docs.test"];
    let flags = [&flags[..], &["--publish", &ports, "-p", "../more.toml"]].concat();
    allow(&machine, &flags).succeeds().says("saved to");
    let after = format!(
        "# Ours.\nversion = 1\nextends = [\"~/more.toml\"]\n\n[files]   # paths\nread = [\n    '~/old',  # why\n    \"~/data\",\n]\n\
         write = [\"~/out\"]\n\n[hosts.\"API.test\"]  # theirs\naccess = \"write\" # for now\n\n[hosts.\"docs.test\"]\n\n\
         [limits]\ntime = \"2h\"\n\n[network]\npublish = [\"{ports}\"]\n# The end.\n"
    );
    assert_eq!(machine.read(FILE), after);
    allow(&machine, &flags).succeeds().says("nothing new");
    assert_eq!(machine.read(FILE), after);
    shell.run("echo >> stockade.toml").fails("Read-only file system");
    shell.exit(0).never_says("quarantined");
    assert_next_session_reads_the_data(&machine);
}

#[test]
fn each_way_to_write_a_list_or_a_table_is_kept() {
    for (before, after) in [
        ("files.read = [ \"~/old\" ] # c\n", "files.read = [ \"~/old\", \"~/data\" ] # c\n"),
        ("files = { write = [\"~/out\"] }\n", "files = { write = [\"~/out\"], read = [\"~/data\"] }\n"),
        ("[files]\nread = [\n\t\"~/old\" # c\n]\n", "[files]\nread = [\n\t\"~/old\", # c\n\t\"~/data\"\n]\n"),
        ("[files]\nread = []", "[files]\nread = [\"~/data\"]\n"),
        ("", "[files]\nread = [\"~/data\"]\n"),
    ] {
        let machine = trusting(before);
        let _shell = Shell::start(&machine, &[]);
        allow(&machine, &["--save", "--read", "~/data"]).succeeds();
        assert_eq!(machine.read(FILE), after);
        assert_next_session_reads_the_data(&machine);
    }
}

#[test]
fn line_endings_and_encodings_are_kept() {
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replacen('\n', "\r\n", 1).into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for form in forms {
        let before = "# Für uns.\nversion = 1\n[files]\n";
        let machine = trusting(form(before));
        let _shell = Shell::start(&machine, &[]);
        allow(&machine, &["--save", "--read", "~/data"]).succeeds();
        assert_eq!(fs::read(machine.workspace.join(FILE)).unwrap(), form(&format!("{before}read = [\"~/data\"]\n")));
        assert_next_session_reads_the_data(&machine);
    }
}

#[test]
fn a_first_file_is_made_and_trusted_and_the_end_leaves_it_alone() {
    for class in ["scratch", "sealed", "guarded"] {
        let machine = Machine::new();
        machine.write("../data/note", "");
        machine.write("../strict.toml", format!("files.{class} = [\"/stockade.toml\"]\n"));
        let shell = Shell::start(&machine, &["-p", "../strict.toml"]);
        allow(&machine, &["--save", "--read", "~/data"]).succeeds();
        shell.exit(0).never_says(FILE);
        machine.outside("test -O stockade.toml");
        assert_next_session_reads_the_data(&machine);
    }
}

#[test]
fn a_file_that_the_session_wrote_is_neither_changed_nor_trusted() {
    let machine = Machine::new();
    machine.write("../private/note", "");
    let mut shell = Shell::start(&machine, &[]);
    shell.run("echo 'files.read = [\"~/private\"]' > stockade.toml").succeeds();
    allow(&machine, &["--save", "--host", "docs.test"]).exits(125).says("not trusted").says("stockade trust");
    assert!(!machine.read(FILE).contains("docs.test"));
    machine.inside(&[], "cat ~/private/note").fails("No such file");
    machine.stockade(&["trust"]).finish().succeeds();
    allow(&machine, &["--save", "--host", "docs.test"]).succeeds();
}

#[test]
fn a_file_that_has_changed_or_gone_since_it_was_trusted_stays_untrusted() {
    for (edit, why) in [("echo '# new' >> stockade.toml", "has changed"), ("rm stockade.toml", "has gone")] {
        let machine = trusting("version = 1\n");
        let _shell = Shell::start(&machine, &[]);
        machine.outside(edit);
        allow(&machine, &["--save", "--read", "~/data"]).exits(125).says(why);
        machine.inside(&[], "cat ~/data/note").fails("has changed or gone");
    }
}

#[test]
fn a_profile_that_a_session_could_have_written_is_not_trusted_along() {
    let machine = trusting("version = 1\n");
    let mut shell = Shell::start(&machine, &[]);
    shell.run("echo 'files.read = [\"~/data\"]' > more.toml").succeeds();
    allow(&machine, &["--save", "-p", "more.toml"]).exits(125).says("a session could have written");
    assert_eq!(machine.read(FILE), "version = 1\n");
}

#[test]
fn saves_at_once_from_two_sessions_all_count() {
    let machine = trusting("files.read = [\"~/data\"]\n");
    let mut shells = [(); 2].map(|()| Shell::start(&machine, &[]));
    let ids = shells.each_mut().map(|shell| shell.run("printf %s $STOCKADE_SESSION").stdout);
    let start = |number: usize| {
        let mut save = machine.stockade(&["allow", &ids[number % 2], "--save", "--host", &format!("h{number}.test")]);
        save.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for save in Vec::from_iter((0..8).map(start)) {
        Run::from(save.wait_with_output().unwrap()).succeeds();
    }
    assert_eq!(machine.read(FILE).matches(".test").count(), 8);
    assert_next_session_reads_the_data(&machine);
}

#[test]
fn the_next_session_keeps_the_private_home() {
    for mode in [&[][..], &["--isolation", "landlock"]] {
        let machine = Machine::new();
        machine.write("../more.toml", "hosts.'more.test' = {}");
        for (day, grant) in [["--host", "docs.test"], ["-p", "../more.toml"]].into_iter().enumerate() {
            let mut shell = Shell::start(&machine, mode);
            shell.run(&format!("echo day {day} >>~/history")).succeeds();
            allow(&machine, &[&grant[..], &["--save"]].concat()).succeeds().never_says("private home");
            shell.exit(0);
        }
        assert_eq!(machine.inside(mode, "cat ~/history").succeeds().stdout, "day 0\nday 1\n");
        machine.inside(&[mode, &["-p", "github"]].concat(), "test ! -e ~/history").succeeds();
    }
}

#[test]
fn a_saved_port_does_not_keep_a_second_session_from_starting_and_revoke_says_that_it_stays_saved() {
    let machine = Machine::new();
    let port = format!("{}:3000", crate::support::free_port());
    let _shell = Shell::start(&machine, &[]);
    allow(&machine, &["--publish", &port, "--save"]).succeeds();
    machine.inside(&[], "true").succeeds().says("is in use");
    machine.inside(&["--publish", &port], "true").exits(125).says("cannot publish");
    crate::shell::revoke(&machine, &["--publish", "3000"]).exits(125).says(&port);
    crate::shell::revoke(&machine, &["--publish", &port]).succeeds().says("still grants");
    assert_eq!(machine.inside(&[], "true").succeeds().stderr, "");
}
