//! `--host '*'` reads the public web, and does nothing else.

use crate::support::{Detached, Finish, Machine, Server, reply};

#[test]
fn it_reads_any_public_name_and_writes_only_where_that_is_granted() {
    let (machine, proxy) = (Machine::new(), Server::start(None, |_| async { reply(200, "the-page") }));
    let parent = format!("http://{}", proxy.address);
    let run = |script: &str| machine.session(&["--host", "*"], script).env("http_proxy", &parent).finish();
    run("curl -f http://docs.test/").succeeds().says("the-page").says("a URL can carry out");
    run("curl -f -d x http://docs.test/").fails("read-only-host").says("--host docs.test=write");
    run("curl -f http://docs.test:8080/").fails("unlisted-host");
    run("curl -f http://intranet/").fails("unlisted-host");
    assert_eq!(proxy.seen().len(), 1);

    let mut start = machine.stockade(&[]);
    let session =
        Detached::of(&machine, start.args(Detached::flags()).args(["--host", "*"]).env("http_proxy", &parent));
    session.call("allow", &["--host", "docs.test=write"]).succeeds();
    session.exec("curl -f -d x http://docs.test/; curl -f http://other.test/").succeeds();
    session.call("revoke", &["--host", "*"]).succeeds();
    session.exec("curl -f http://other.test/").fails("does not list this host");
}

#[test]
fn it_takes_no_write_credential_or_private_address() {
    let machine = Machine::new();
    for flag in ["*=write", "*=tunnel", "*=private"] {
        machine.inside(&["--host", flag], "true").exits(125).says("only reads public hosts");
    }
    machine
        .write("../p.toml", "hosts.'*'.credential = 'key'\ncredentials.key = { kind = 'static', from.env = 'HOME' }");
    machine.inside(&["-p", "../p.toml"], "true").exits(125).says("only reads public hosts");
}

#[test]
fn a_flag_can_say_that_a_name_is_private_and_be_saved() {
    let machine = Machine::new();
    let session = Detached::start(&machine, &[]);
    session
        .call("allow", &["--host", "wiki.test=write,private", "--host", "localhost:1=postgres", "--save"])
        .succeeds();
    let saved: toml::Table = machine.read("stockade.toml").parse().unwrap();
    assert_eq!(saved["hosts"]["wiki.test"], toml::toml! { access = "write" private = true }.into());
    assert_eq!(
        saved["hosts"]["localhost:1"],
        toml::toml! { access = "write" protocol = "postgres" environment = "local" }.into()
    );
}
