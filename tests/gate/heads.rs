//! Heads that real clients and servers send, though the standards frown on them.

use std::io::{Read, Write};
use std::net::TcpListener;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HeaderName;

use crate::site::{Site, WRITE, host_at};
use crate::support::reply;

#[test]
fn raw_characters_in_a_target_reach_the_server_escaped() {
    for version in ["--http1.1", "--http2"] {
        let site = Site::new().with("");
        let urls =
            r#"'https://api.test/s?q=stars:>1000' 'https://api.test/<`>"?q="a"<`|{}' 'https://api.test/s?q=%3E'"#;
        assert_eq!(site.run(&format!("get -g {version} {urls}")).succeeds().stdout, "hello [200]\n".repeat(3));
        assert_eq!(site.requests(), ["GET /s?q=stars:%3E1000", "GET /%3C%60%3E\"?q=%22a%22%3C`|{}", "GET /s?q=%3E"]);
        assert_eq!(site.server.connections(), 1);
    }
}

#[test]
fn a_raw_character_passes_the_gate_as_a_proxy_too() {
    let site = Site::without_tls().with("");
    let run = crate::support::Finish::finish(&mut site.session(&["--no-watch"], "get 'http://api.test/?q=>1'"));
    run.says("hello [200]");
    assert_eq!(site.requests(), ["GET /?q=%3E1"]);
}

/// Go keeps paths in HPACK's table, and names them by their place there from then on.
#[test]
fn raw_characters_survive_a_long_http2_connection() {
    let site = Site::serving(|request: Request<Incoming>| async move {
        reply(200, format!("{} {}", request.uri().query().unwrap(), request.headers()["x-turn"].to_str().unwrap()))
    })
    .with("");
    let program = r#"package main
import ("fmt"; "io"; "math/rand"; "net/http"; "strings"; "time")
func main() {
    random := rand.New(rand.NewSource(1))
    http.DefaultClient.Timeout = 20 * time.Second
    for i := 0; i < 400; i++ {
        query := fmt.Sprintf("q=%s%d", []string{">", "="}[random.Intn(2)], random.Intn(40))
        turn := strings.Repeat("t", random.Intn(60)) + "."
        request, _ := http.NewRequest("GET", "https://api.test/?" + query, nil)
        request.Header.Set("X-Turn", turn)
        reply, err := http.DefaultClient.Do(request)
        if err != nil { panic(err) }
        body, _ := io.ReadAll(reply.Body)
        if reply.ProtoMajor != 2 || string(body) != strings.ReplaceAll(query, ">", "%3E") + " " + turn { panic(string(body)) }
    }
}"#;
    site.machine.write("main.go", program);
    site.run("go run main.go").succeeds();
    assert_eq!(site.requests().len(), 400);
}

#[test]
fn a_body_that_looks_like_a_request_is_not_escaped() {
    let site = Site::serving(|request: Request<Incoming>| async {
        reply(200, request.into_body().collect().await.unwrap().to_bytes())
    });
    let site = site.with(WRITE);
    let run = site.python(
        r"import http.client
link, body = http.client.HTTPSConnection('api.test'), b'\r\n\r\nGET /<a> HTTP/1.1\r\n\r\n'
for sent in [body, iter([body[:9], body[9:]]), body]:
    link.request('POST', '/?a>b', sent)
    print(link.getresponse().read() == body, end=' ')",
    );
    assert_eq!(run.succeeds().stdout, "True True True ");
    assert_eq!(site.requests(), ["POST /?a%3Eb"; 3]);
}

#[test]
fn a_reply_may_have_a_large_head_and_many_headers() {
    let site = Site::serving(|request: Request<Incoming>| async move {
        let (count, size) = request.uri().query().unwrap().split_once('x').unwrap();
        let value: hyper::header::HeaderValue = "v".repeat(size.parse().unwrap()).parse().unwrap();
        let name = |number: usize| HeaderName::try_from(format!("x-{number}")).unwrap();
        let mut reply = reply(200, "hello");
        reply.headers_mut().extend((0..count.parse().unwrap()).map(|number| (name(number), value.clone())));
        reply
    })
    .with("");
    for version in ["--http1.1", "--http2"] {
        let count = |shape: &str| format!("get -i {version} https://api.test/?{shape} | grep -c '^x-[0-9]'");
        assert_eq!(site.run(&[count("2x30000"), count("900x10")].join("\n")).succeeds().stdout, "2\n900\n");
    }
    assert_eq!(site.codes(&["--http1.1 https://api.test/?1100x1", "--http2 https://api.test/?20x30000"]), "502 502");
}

#[test]
fn a_reply_s_old_fashioned_headers_are_tidied() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.profile(&host_at(listener.local_addr().unwrap(), "api.test", ""));
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert_ne!(stream.read(&mut [0; 4096]).unwrap(), 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\nFolded: a\r\n b\r\nSpaced : c\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    site.run("get -i http://api.test/").says("Folded: a b\r\n").says("Spaced: c\r\n").says("[200]");
}
