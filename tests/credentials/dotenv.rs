//! A `.env` reads as a stand-in, and a key that is bound to a host works through the gate.

use crate::support::{DATABASE_PASSWORD, Detached, Finish, Machine, Postgres, Server, TestCa, reply};

const AS_PEOPLE_WRITE_IT: &str = "\u{feff}# old key: fake-secret\r\nexport DEBUG=true\r\nPORT = 3000 # fake-secret\r\nPIN=1234\r\n\
APP_NAME=\"My App\"\r\nAPP_PRICE='$5 or ${MORE}'\r\nAPP_HOME=${HOME}/app\r\nCOPY=${TOKEN}\r\nTOKEN='fake-secret'\r\n\
CERT=\"-----BEGIN-----\r\nfakesecretQUJD=\r\n-----END-----\"\r\nSPACED=fake-secret and more\r\n\
URL=mysql://me:fake-secret@db.test/x\r\nHEX=0123456789abcdef0123\r\nAPP_OWNER=O'Brien\r\nLAST=fake-secret\r\n";

const STAND_IN: &str = "export DEBUG=true\nPORT=3000\nPIN=1000\nAPP_NAME='My App'\nAPP_PRICE='$5 or ${MORE}'\nAPP_HOME=${HOME}/app
COPY=${TOKEN}\nTOKEN=stockade-placeholder\nCERT=stockade-placeholderxxxxxxxxxxxxxxxxxxxxxxxxx\nSPACED=stockade-placeholder
URL=mysql://stockade-placeholder:stockade-placeholder@stockade-placeholder.invalid/0\nHEX=00000000000000000000
APP_OWNER=stockade-placeholder\nLAST=stockade-placeholder\n";

#[test]
fn a_file_as_people_write_it_keeps_its_keys_and_only_the_values_that_may_be_read() {
    let machine = Machine::new();
    machine.write("../p.toml", "dotenv.pass = ['APP_*']");
    let utf16 = Vec::from_iter(AS_PEOPLE_WRITE_IT.encode_utf16().flat_map(u16::to_le_bytes));
    for (name, bytes) in [(".env", AS_PEOPLE_WRITE_IT.as_bytes()), ("web/.env.local", &utf16)] {
        machine.write(name, bytes);
        assert_eq!(machine.inside(&["-p", "../p.toml"], &format!("cat {name}")).succeeds().stdout, STAND_IN);
    }
    machine.inside(&[], "echo MINE=1 >> .env; grep MINE .env").succeeds().says("ended with the session");
    assert_eq!(machine.read(".env"), AS_PEOPLE_WRITE_IT);
}

#[test]
fn no_mangled_file_shows_a_value() {
    let (machine, mut random) = (Machine::new(), fastrand::Rng::with_seed(18));
    let pieces = ["\n", "\r\n", "\"", "'", " ", "\\", "#", "$", "${A}", "export ", "=", "`", "\u{feff}", "\nAPP_X="];
    for number in 0..300 {
        let mut noise = || String::from_iter((0..random.usize(..3)).map(|_| *random.choice(&pieces[..13]).unwrap()));
        let text =
            format!("APP_X=a{}\n{}TOKEN={}fake-secret{}\nAPP_Y=b{}\n", noise(), noise(), noise(), noise(), noise());
        machine.write(format!("{number}/.env"), text);
    }
    machine.write("../p.toml", "dotenv.pass = ['APP_*']");
    machine.inside(&["-p", "../p.toml"], "cat */.env").succeeds().says("APP_Y=b").never_says("fake-secret");
}

#[test]
fn a_command_that_fails_after_reading_a_stand_in_is_told_so() {
    let machine = Machine::new();
    machine.write(".env", "TOKEN=fake-secret");
    machine.inside(&[], "python3 -c 'open(\".\" + \"env\").read()'; false").fails("a stand-in for .env");
    machine.inside(&[], "ls -l .env; false").exits(1).never_says("stand-in");
    machine.inside(&[], "cat .env").succeeds().never_says("stand-in");
    let session = Detached::start(&machine, &[]);
    session.exec("cat .env; false").fails("a stand-in for .env");
}

#[test]
fn a_bound_key_works_for_its_host_alone_and_no_session_can_swap_it() {
    let (machine, ca) = (Machine::new(), TestCa::new());
    let server = Server::start(Some(ca.tls(&["pay.test", "other.test"])), |_| async { reply(200, "") });
    machine.write("../ca.pem", &ca.pem);
    let profile = format!(
        "hosts.'pay.test' = {{ address = '{0}', ca = 'ca.pem', credential = 'pay' }}\nhosts.'other.test' = {{ address = '{0}', ca = 'ca.pem' }}
        credentials.pay = {{ kind = 'static', from.dotenv = 'PAY_KEY' }}\ndotenv.pass = ['PAY_*']",
        server.address
    );
    machine.write("../p.toml", profile);
    machine.inside(&["-p", "../p.toml"], "true").exits(125).says("the key PAY_KEY of .env is missing");
    machine.write(".env", "START=fake\nPAY_KEY=\"${START}-secret\"");
    let script = ". ./.env; curl -H \"Authorization: Bearer $PAY_KEY\" https://pay.test https://other.test; cat .env; ! echo PAY_KEY=mine > .env.local";
    machine.inside(&["-p", "../p.toml"], script).succeeds().never_says("-secret");
    let sent = Vec::from_iter(server.seen().iter().map(|seen| seen.headers["authorization"].clone()));
    assert_eq!(sent, ["Bearer fake-secret", "Bearer stockade-placeholder-for-pay"]);
}

#[test]
fn init_brokers_a_local_database_and_a_flag_judges_one_too() {
    let machine = Machine::new();
    let database = Postgres::start(&machine);
    database.psql(&machine, "CREATE TABLE users (id int)").finish().succeeds();
    machine.write(".env", format!("DATABASE_URL={}", database.url()));
    let script = "psql \"$0\" -c 'INSERT INTO users VALUES (1)'; ! psql \"$0\" -c 'DROP SCHEMA public CASCADE'";
    let flag = format!("localhost:{}=postgres", database.port);
    let with =
        |words: &[&str]| machine.stockade(&[words, &["--", "sh", "-ec", script, &database.url()]].concat()).finish();
    with(&["run"]).fails(&format!("--host {flag}")).never_says("=tunnel");
    with(&["learn"]).says("protocol = \"postgres\"").never_says("inspect");
    with(&["run", "--host", &flag]).succeeds().says("INSERT 0 1").says("delete-data");

    machine.stockade(&["init", "--yes"]).finish().succeeds().says("use PostgreSQL at localhost");
    let script = format!(". ./.env; cat .env; {}", script.replace("$0", "$DATABASE_URL"));
    machine.inside(&[], &script).succeeds().says("INSERT 0 1").says("delete-data").never_says(DATABASE_PASSWORD);
}

#[test]
fn a_program_is_asked_for_its_key_only_when_needed_and_a_lapsed_login_names_its_command() {
    let (machine, ca) = (Machine::new(), TestCa::new());
    let server = Server::start(Some(ca.tls(&["hub.test", "open.test"])), |request| async move {
        reply(
            if request.headers().get("authorization").is_some_and(|value| value == "Bearer fake-good") {
                200
            } else {
                401
            },
            "",
        )
    });
    machine.write("../ca.pem", &ca.pem);
    machine.write("../bin/gh", "#!/bin/sh\ntouch ~/asked; cat ~/token");
    machine.outside("chmod +x ~/bin/gh");
    let profile = format!(
        "hosts.'hub.test' = {{ address = '{0}', ca = 'ca.pem', credential = 'hub' }}\nhosts.'open.test' = {{ address = '{0}', ca = 'ca.pem' }}
        credentials.hub = {{ kind = 'static', from.command = ['gh', 'auth', 'token', '--hostname', 'hub.test'], refresh = '1h' }}",
        server.address
    );
    machine.write("../p.toml", profile);
    let run = |script| {
        machine
            .session(&["-p", "../p.toml"], script)
            .env("PATH", format!("{}/bin:/usr/bin", machine.home.display()))
            .finish()
    };
    run("true").succeeds();
    assert!(!machine.has("../asked"));
    run("curl -f https://hub.test").fails("`gh auth login --hostname hub.test`");
    machine.write("../token", "fake-expired");
    run("curl -f https://hub.test").fails("rejected the credential").says("`gh auth login --hostname hub.test`");
    machine.write("../token", "fake-good");
    run("curl -f https://hub.test").succeeds();
    run("git ls-remote https://open.test/a/b").fails("stockade init");
}

#[test]
fn a_huge_file_a_link_and_a_tracked_key_stop_no_start() {
    let machine = Machine::new();
    machine.write("many.env", String::from_iter((0..20_000).map(|number| format!("K{number}=fake-value\n"))));
    machine.write("../p.toml", "credentials.pay = { kind = 'static', from.dotenv = 'PAY_KEY', optional = true }");
    machine.write("../other/.env", "PAY_KEY=fake-value");
    machine.outside("ln -s ../other/.env .env");
    machine
        .inside(&["-p", "../p.toml"], "tail -n 1 many.env; ! cat .env")
        .succeeds()
        .says("K19999=stockade")
        .never_says("fake-value");

    machine.outside("rm .env; cp ../other/.env .; git init -q; git add .env");
    machine.inside(&["-p", "../p.toml"], "true").succeeds().says("can read PAY_KEY");
}
