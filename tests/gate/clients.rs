//! Real clients work with no set-up.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;

use crate::site::{NAMES, Site, TUNNEL, hello};
use crate::support::{Reply, Server, TestCa, reply};

/// A client gets `api.test`, inspected and tunnelled, and not `other.test`.
#[track_caller]
fn reaches_only_the_listed_host(client: &str) {
    for keys in ["", TUNNEL] {
        let site = Site::new().with(keys);
        site.run(&format!("{client} https://api.test/")).succeeds().says("hello");
        site.run(&format!("{client} https://other.test/")).fails("403").says("--host other.test");
        assert_eq!(site.requests(), ["GET /"]);
    }
}

#[test]
fn curl_needs_no_set_up() {
    reaches_only_the_listed_host("curl -fsS");
}

#[test]
fn python_with_strict_certificate_checks_needs_no_set_up() {
    reaches_only_the_listed_host(
        "python3 -c 'import ssl, sys, urllib.request as web
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(web.urlopen(sys.argv[1], context=strict).read())'",
    );
}

#[test]
fn node_fetch_needs_no_set_up() {
    reaches_only_the_listed_host(
        "node -e 'fetch(process.argv[1]).then(async r => { console.log(r.status, await r.text()); process.exit(+!r.ok) })'",
    );
}

#[test]
fn java_needs_no_set_up() {
    reaches_only_the_listed_host(
        "echo 'class Get { public static void main(String[] urls) throws Exception {
            new java.net.URL(urls[0]).openStream().transferTo(System.out); } }' > Get.java; java Get.java",
    );
}

#[test]
fn go_needs_no_set_up() {
    reaches_only_the_listed_host(
        r#"echo 'package main; import ("io"; "net/http"; "os")
            func main() { r, e := http.Get(os.Args[1]); if e != nil { panic(e) }; io.Copy(os.Stdout, r.Body)
            if r.StatusCode != 200 { panic(r.Status) } }' > get.go; go run get.go"#,
    );
}

#[test]
fn chromium_needs_no_set_up() {
    let site = Site::new().with("");
    let show = |host| site.run(&format!("timeout 100 chromium --headless --dump-dom https://{host}/")).succeeds();
    show("api.test").says("hello");
    show("other.test").says("Rule: unlisted-host");
}

#[test]
fn no_proxy_variable_is_set() {
    let run = Site::new().with("").run("env | tr a-z A-Z; get https://api.test/");
    run.succeeds().says("hello [200]").never_says("_PROXY=");
}

#[test]
fn the_sessions_chain_passes_strict_verification() {
    let script = "openssl s_client -connect api.test:443 -x509_strict -verify_return_error -verify_hostname api.test";
    Site::new().with("").run(script).succeeds().says("Verification: OK").never_says("Test authority");
}

#[test]
fn a_server_with_a_bad_certificate_gets_no_request() {
    let mut site = Site::new().with("");
    assert_eq!(site.codes(&["https://api.test/"]), "200");
    for tls in [TestCa::new().tls(NAMES), site.ca.tls(&["wrong.test"])] {
        site.server = Server::start(Some(tls), hello);
        site = site.with("");
        site.run("get https://api.test/").says("[502]").says("TLS failed").says("`ca`");
        assert!(site.requests().is_empty());
    }
}

#[test]
fn one_hosts_authority_does_not_vouch_for_another_host() {
    let site = Site::new();
    site.profile(&format!("{}[hosts.'other.test']\naddress = '{}'", site.host("api.test", ""), site.server.address));
    assert_eq!(site.codes(&["https://api.test/one", "https://other.test/two"]), "200 502");
    assert_eq!(site.requests(), ["GET /one"]);
}

async fn upload_pack(repository: PathBuf, request: Request<Incoming>) -> Reply {
    let advertises = request.method() == "GET";
    let (kind, greeting) =
        if advertises { ("advertisement", "001e# service=git-upload-pack\n0000") } else { ("result", "") };
    let wants = request.into_body().collect().await.unwrap().to_bytes();
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).args(advertises.then_some("--advertise-refs")).arg(repository);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&wants).unwrap();
    let mut response = reply(200, [greeting.as_bytes(), &git.wait_with_output().unwrap().stdout].concat());
    response.headers_mut().insert("content-type", format!("application/x-git-upload-pack-{kind}").parse().unwrap());
    response
}

#[test]
fn git_clones_from_a_read_host_and_is_told_why_it_cannot_push() {
    let remote = tempfile::tempdir().unwrap();
    let seed =
        "git init -q && echo cloned > file && git add . && git -c user.name=a -c user.email=a@a.test commit -qm a";
    let mut shell = Command::new("sh");
    assert!(shell.args(["-c", seed]).env("HOME", remote.path()).current_dir(&remote).status().unwrap().success());
    let repository = remote.path().to_owned();
    let site = Site::serving(move |request| upload_pack(repository.clone(), request)).with("");

    let run = site.run("cd /tmp; git clone -q https://api.test/r.git; cd r; cat file; git push origin HEAD:feature");
    run.fails("cloned").says("remote: Rule: read-only-host").says("--host api.test=write");
    assert_eq!(site.requests(), ["GET /r.git/info/refs?service=git-upload-pack", "POST /r.git/git-upload-pack"]);
}
