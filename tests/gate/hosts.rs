//! Which hosts a session reaches, and what it may ask of them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::site::{Site, TUNNEL, WRITE, host_at, offered_flag, offered_lines};
use crate::support::Finish;

#[test]
fn a_name_grants_only_itself_whatever_its_case_or_final_dot() {
    let site = Site::new().with("");
    assert_eq!(site.codes(&["https://api.test/", "https://API.Test/", "https://api.test./"]), "200 200 200");
    let near = ["https://a.api.test/", "https://xapi.test/", "https://api.test.evil.test/", "https://OTHER.test./"];
    assert_eq!(site.codes(&near), "403 403 403 403");
    assert_eq!(site.machine.verdicts(), ["deny unlisted-host"; 4]);
    assert_eq!(site.requests().len(), 3);
}

#[test]
fn a_wildcard_grants_only_subdomains() {
    let site = Site::new();
    site.profile(&site.host("*.api.test", ""));
    let requests = ["https://a.api.test/", "https://a.b.api.test/", "https://api.test/", "https://xapi.test/"];
    assert_eq!(site.codes(&requests), "200 200 403 403");
}

#[test]
fn an_exact_name_beats_a_wildcard() {
    let site = Site::new();
    site.profile(&(site.host("*.api.test", WRITE) + &site.host("docs.api.test", "")));
    assert_eq!(site.codes(&["-d x https://a.api.test/", "-d x https://docs.api.test/"]), "200 403");
}

#[test]
fn a_port_grants_only_itself_and_no_port_means_the_webs() {
    let site = Site::without_tls();
    site.profile(&(site.host("api.test", "") + &site.host("other.test:8080", "")));
    let requests = ["http://api.test/", "http://api.test:8080/", "http://other.test:8080/", "http://other.test/"];
    assert_eq!(site.codes(&requests), "200 403 200 403");
}

#[test]
fn with_no_host_listed_none_is_reached() {
    let site = Site::without_tls();
    site.machine.write("../key", "fake-key");
    let credential = "[credentials.api]\nkind = 'static'\nfrom = { file = 'key' }\nsend = 'bearer'\n";
    let on_the_host = format!("http://localhost:{}/", site.server.address.port());
    for tables in ["", "[hosts]", credential, &format!("[hosts]\n{credential}")] {
        site.profile(tables);
        assert_eq!(site.codes(&["http://api.test/", "https://api.test/", &on_the_host]), "403 403 000");
    }
    assert_eq!(site.server.connections(), 0);
    assert_eq!(site.with("").codes(&["http://api.test/"]), "200");
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let site = Site::new().with("");
    site.machine.write("large", vec![b'x'; 16 << 20]);
    for how in ["--http2", "--http1.1", "--http1.1 -H Expect:"] {
        site.run(&format!("get {how} -T large https://api.test/")).succeeds().says("Rule: read-only-host");
    }
    let run = site
        .python("ask(b'PUT / HTTP/1.1\\r\\nHost: api.test\\r\\nContent-Length: 16777216\\r\\n\\r\\n' + b'x' * 2**24)");
    assert_eq!(run.succeeds().stdout, "403 ");
    assert_eq!(site.server.connections(), 0);
    assert_eq!(site.with(WRITE).codes(&["-T large https://api.test/"]), "200");
}

#[test]
fn a_refusal_of_head_names_its_rule_in_a_header() {
    let site = Site::new().with("");
    for version in ["--http1.1", "--http2"] {
        site.run(&format!("get {version} -I https://other.test/")).succeeds().says("stockade-rule: unlisted-host");
        site.run(&format!("get {version} -I https://api.test/")).succeeds().says("content-length: 5");
    }
}

#[test]
fn read_access_passes_only_reads() {
    let site = Site::new().with("");
    let reads = ["https://api.test/", "-I https://api.test/", "-X OPTIONS https://api.test/"];
    let writes = ["-d x", "-X PUT", "-X PATCH", "-X DELETE"];
    let writes = writes.map(|how| format!("{how} https://api.test/"));
    let writes = writes.each_ref().map(String::as_str);
    assert_eq!(site.codes(&reads), "200 200 200");
    assert_eq!(site.codes(&writes), "403 403 403 403");
    assert_eq!(site.requests(), ["GET /", "HEAD /", "OPTIONS /"]);
    let site = site.with(WRITE);
    assert_eq!(site.codes(&writes), "200 200 200 200");
    assert_eq!(site.codes(&["-d x -H 'X-HTTP-Method-Override: DELETE' https://api.test/"]), "400");
}

#[test]
fn the_flag_in_a_refusal_allows_the_request() {
    for pattern in ["docs.api.test", "*.api.test"] {
        let (site, script) = (Site::new(), "get -d x https://docs.api.test/notes");
        site.profile(&site.host(pattern, ""));
        let refusal = site.run(script).says("[403]").says("Rule: read-only-host").says("Why: The profile lets");
        site.session(&["--host", offered_flag(&refusal.stdout)], script).finish().says("hello [200]");
        assert_eq!(site.requests(), ["POST /notes"]);
    }
}

#[test]
fn the_profile_lines_in_a_refusal_allow_the_request() {
    for script in ["get http://api.test/", "get -d x http://api.test/", "get -X DELETE http://api.test:8080/"] {
        let site = Site::without_tls();
        site.profile("");
        let refusal = site.run(script).says("[403]").says("Rule: unlisted-host").says("Why: The profile does not list");
        site.profile(&format!("{}\naddress = '{}'", offered_lines(&refusal.stdout), site.server.address));
        site.run(script).says("hello [200]");
    }
}

#[test]
fn routes_pass_only_what_they_match() {
    let site = Site::new().with("access = 'write'\nroutes = [{ match = 'GET /v1/**' }, { match = 'POST /jobs/*' }]");
    assert_eq!(site.codes(&["https://api.test/v1/a/b?c=d", "-d x https://api.test/jobs/1"]), "200 200");
    let others = ["https://api.test/v10", "-d x https://api.test/v1/a", "-d x https://api.test/jobs/1/run"];
    assert_eq!(site.codes(&others), "403 403 403");
    assert_eq!(site.machine.verdicts(), ["deny no-route"; 3]);
    assert_eq!(site.requests(), ["GET /v1/a/b?c=d", "POST /jobs/1"]);
}

#[test]
fn the_route_in_a_refusal_allows_the_request() {
    let mut site = Site::new();
    for path in ["/", "/a/", "/@scope%2fname", "/a%20b/*?c=d", "/a;v=1", "/a//b", "/a%2520b", "/a%2F", "/a%5Cb"] {
        let script = format!("get 'https://api.test{path}'");
        site = site.with("routes = [{ match = 'GET /other' }]");
        let route = offered_lines(&site.run(&script).says("Rule: no-route").stdout);
        site = site.with(&format!("routes = [{route}]"));
        site.run(&script).says("hello [200]");
    }
}

#[test]
fn an_encoded_slash_reaches_the_server_unchanged() {
    for keys in ["", "routes = [{ match = 'GET /npm/**' }]"] {
        let site = Site::new().with(keys);
        assert_eq!(site.codes(&["https://api.test/npm/@scope%2fname"]), "200");
        assert_eq!(site.requests(), ["GET /npm/@scope%2fname"]);
    }
}

#[test]
fn no_spelling_of_a_path_leaves_its_route() {
    let site = Site::new().with("routes = [{ match = 'GET /public/**' }]");
    for way in ["../", "%2e%2e/", ".%2E/", "..%2f", "%252e%252e/", "..;x/", "..%5c", "./../", "a/..%00/../"] {
        let request = format!("'https://api.test/public/{way}private'");
        assert_eq!(site.codes(&[&request, &format!("--http1.1 {request}")]), "400 400", "{way}");
    }
    assert_eq!(site.codes(&["'https://api.test/private;/public/a'", "https://api.test/public/a..b"]), "403 200");
    assert_eq!(site.requests(), ["GET /public/a..b"]);
}

#[test]
fn a_tunnel_shows_the_servers_own_certificate() {
    let site = Site::new().with(TUNNEL);
    site.run("get -v -d x https://api.test/").says("issuer: CN=Test authority").says("hello [200]");
    assert_eq!(site.machine.verdicts(), ["allow granted-host"]);
}

#[test]
fn a_tunnel_carries_a_server_that_speaks_first() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"greeting\n").unwrap();
        let line = BufReader::new(&stream).lines().next().unwrap().unwrap();
        stream.write_all(format!("heard {line}\n").as_bytes()).unwrap();
    });
    let talk = |port: u16| {
        site.python(&format!(
            "db = socket.create_connection(('db.test', {port})); print(db.recv(999)); db.send(b'hi\\n'); print(db.recv(99))"
        ))
    };
    site.profile(&host_at(address, "db.test:5432", ""));
    talk(5432).says("Rule: not-http").says("inspect = false").never_says("greeting");
    site.profile(&host_at(address, "db.test:5432", TUNNEL));
    talk(5433).says("Rule: unlisted-host").says("db.test:5433").never_says("greeting");
    talk(5432).succeeds().says("greeting").says("heard hi");
}

#[test]
fn the_dialled_name_the_server_name_and_the_host_header_must_agree() {
    let site = Site::new();
    site.profile(&(site.host("api.test", "") + &site.host("other.test", "")));
    for version in ["--http1.1", "--http2"] {
        let requests = [
            "-H 'Host: other.test' https://api.test/",
            "-H 'Host: api.test:8443' https://api.test/",
            "--connect-to ::api.test: -H 'Host: api.test' https://other.test/",
            "--connect-to ::api.test: https://other.test/",
            "-H 'Host: API.test:443' https://api.test/agreed",
        ];
        let requests = requests.map(|request| format!("{version} {request}"));
        assert_eq!(site.codes(&requests.each_ref().map(String::as_str)), "403 403 403 403 200");
        assert_eq!(site.machine.verdicts()[..4], ["deny name-mismatch"; 4]);
    }
    assert_eq!(site.requests(), ["GET /agreed"; 2]);
}

#[test]
fn a_tunnel_refuses_a_hello_for_another_name() {
    let site = Site::new();
    site.profile(&(site.host("api.test", TUNNEL) + &site.host("other.test", TUNNEL)));
    assert_eq!(site.codes(&["--connect-to ::api.test: https://other.test/one", "https://other.test/two"]), "000 200");
    assert!(site.machine.verdicts().contains(&"deny name-mismatch".into()));
    assert_eq!(site.requests(), ["GET /two"]);
}
