//! A host that sends the credential back, in every way that it can.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use crate::scene::{FUNCTIONS, PROFILE};
use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply, trickle};

const KEY: &str = "fake/key+s3cr3t-0123456789";
const BLANK: &str = "**************************";

struct Echo {
    machine: Machine,
    server: Server,
}

impl Echo {
    fn new(send: &str) -> Self {
        let (machine, ca) = (Machine::new(), TestCa::new());
        let server = Server::start(Some(ca.tls(&["api.test"])), |request| async { echo(request) });
        machine.write("../ca.pem", &ca.pem);
        let profile = format!(
            "hosts.'api.test' = {{ address = '{}', ca = 'ca.pem', access = 'write', credential = 'main' }}
            credentials.main = {{ kind = 'static', from.env = 'KEY', send = {send} }}",
            server.address
        );
        machine.write("../profile.toml", profile);
        Self { machine, server }
    }

    fn run(&self, script: &str) -> Run {
        self.machine.session(&PROFILE, &format!("{FUNCTIONS}{script}")).env("KEY", KEY).finish().never_says("s3cr3t")
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn with(mut reply: Reply, headers: &[(&'static str, &str)]) -> Reply {
    reply
        .headers_mut()
        .extend(headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())));
    reply
}

fn byte_by_byte(bytes: &[u8], pause: Duration) -> Reply {
    reply(200, "").map(|_| trickle(bytes.chunks(1).map(Bytes::copy_from_slice).collect(), pause).boxed_unsync())
}

fn echo(request: Request<Incoming>) -> Reply {
    let sent = request
        .headers()
        .get("authorization")
        .map_or_else(|| request.uri().to_string(), |sent| sent.to_str().unwrap().into());
    let text = format!("you sent {sent}.");
    let encoded = |coding, reply| with(reply, &[("content-encoding", coding)]);
    match request.uri().path() {
        "/project" => {
            let project = br#"{"name": "shop", "runners_token": "s3cr3t", "temp_clone_token":"s3cr3t", "id": 7}"#;
            with(byte_by_byte(project, Duration::ZERO), &[("content-type", "application/json")])
        }
        "/head" => {
            let mut reply = with(reply(200, ""), &[("x-echo", &text), ("set-cookie", "session=s3cr3t")]);
            reply.extensions_mut().insert(hyper::ext::ReasonPhrase::try_from(text).unwrap());
            reply
        }
        "/trailer" => {
            let trailers = HeaderMap::from_iter([("x-echo".parse().unwrap(), text.parse().unwrap())]);
            reply(200, "").map(|_| {
                trickle(vec!["fake/key".into()], Duration::ZERO)
                    .with_trailers(async { Some(Ok(trailers)) })
                    .boxed_unsync()
            })
        }
        "/split" => byte_by_byte(text.as_bytes(), Duration::from_millis(2)),
        "/json" => reply(200, text.replace('/', "\\/")),
        "/dotnet" => reply(200, text.replace('+', "\\u002B")),
        "/python" => reply(200, text.replace('+', "%2B")),
        "/lower" => reply(200, text.replace('+', "%2b").replace('/', "%2f")),
        "/login" => {
            let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            with(
                reply(302, ""),
                &[("location", &format!("/login?next={}", escape(&format!("/?key={}", escape(&sent)))))],
            )
        }
        "/html" => reply(200, text.replace('/', "&#x2F;").replace('+', "&#43;")),
        "/nested" => reply(200, text.replace('/', "\\\\\\/").replace('+', "\\\\u002b")),
        "/form" => reply(200, text.replace('+', " ")),
        "/base64" => {
            reply(200, ["", "a", "ab"].map(|before| BASE64_STANDARD.encode(format!("{before}{text}"))).join("\n"))
        }
        "/gzip" => encoded(
            "gzip",
            byte_by_byte(&[gzip(&text.as_bytes()[..24]), gzip(&text.as_bytes()[24..])].concat(), Duration::ZERO),
        ),
        "/deflate" => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
            encoded("deflate", reply(200, encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()))
        }
        "/brotli" => encoded("br", reply(200, text)),
        "/cut" => encoded("gzip", reply(200, gzip(b"some text that is cut short")[..20].to_vec())),
        "/large" => encoded("gzip", reply(200, gzip(format!("{}{text}", "fake/key+".repeat(400_000)).as_bytes()))),
        "/stored" => {
            with(encoded("gzip", reply(200, gzip(b"stored"))), &[("etag", "\"1\""), ("x-amz-request-id", "1")])
        }
        "/events" => reply(200, "")
            .map(|_| trickle(vec!["data: fake".into(), "never".into()], Duration::from_secs(100)).boxed_unsync()),
        "/socket" => {
            let frame = Arc::new([&[0x81, text.len() as u8], text.as_bytes()].concat());
            tokio::spawn(
                async move { TokioIo::new(hyper::upgrade::on(request).await.unwrap()).write_all(&frame).await },
            );
            with(reply(101, ""), &[("connection", "Upgrade"), ("upgrade", "websocket")])
        }
        _ => reply(200, text),
    }
}

#[test]
fn the_credential_is_blanked_in_heads_bodies_and_trailers() {
    let (echo, blanked) = (Echo::new("'bearer'"), format!("you sent Bearer {BLANK}"));
    for version in ["--http1.1", "--http2"] {
        for path in ["", "head", "json", "dotnet", "python", "lower", "deflate", "large | tail -c 80"] {
            echo.run(&format!("get -i {version} --compressed https://api.test/{path}")).succeeds().says(&blanked);
        }
        for path in ["split", "gzip"] {
            echo.run(&format!("get {version} --compressed https://api.test/{path}"))
                .succeeds()
                .says(&format!("{}. [200]", &BLANK[4..]));
        }
    }
    echo.run("get -i --http2 https://api.test/trailer").succeeds().says("fake/key").says(&blanked);
    assert!(
        echo.server.seen().iter().all(|seen| seen.headers.get("accept-encoding").is_none_or(|asked| asked == "gzip"))
    );
}

#[test]
fn the_credential_is_blanked_in_base64_and_in_urls() {
    let run = Echo::new("'bearer'").run("get https://api.test/base64").succeeds();
    assert_eq!(run.stdout.lines().filter(|line| line.contains(BLANK)).count(), 3, "{run:#?}");
    Echo::new("{ basic = 'robot' }").run("get https://api.test/").says(&format!("Basic cm9ib3Q6{BLANK}"));
    Echo::new("{ query = 'key' }").run("get https://api.test/").says(&format!("?key={BLANK}"));
}

#[test]
fn the_credential_is_blanked_however_often_it_was_escaped() {
    for send in ["'bearer'", "{ query = 'key' }", "{ basic = 'robot' }"] {
        let run = Echo::new(send).run("get -i https://api.test/login").says("location: /login?next=").says(BLANK);
        run.never_says("0123456789").never_says(&BASE64_STANDARD.encode(KEY)[16..28]);
    }
    let echo = Echo::new("'bearer'");
    for path in ["html", "nested", "form"] {
        echo.run(&format!("get https://api.test/{path}")).succeeds().says(&format!("Bearer {BLANK}"));
    }
}

#[test]
fn the_credential_is_blanked_on_a_websocket() {
    let echo = Echo::new("'bearer'");
    let client = r"
import socket, ssl
link = ssl.create_default_context().wrap_socket(socket.create_connection(('api.test', 443), 60), server_hostname='api.test')
link.sendall(b'GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n'
    b'Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n')
got = b''
while not got.endswith(b'.'): got += link.recv(999) or b'.'
print(got)";
    echo.run(&format!("python3 -c \"{client}\"")).succeeds().says(&format!("you sent Bearer {BLANK}."));
    assert!(!echo.server.seen()[0].headers.contains_key("sec-websocket-extensions"));
}

#[test]
fn a_stream_still_streams_and_clean_bytes_arrive_unchanged() {
    let echo = Echo::new("'bearer'");
    echo.run("(get -N https://api.test/events >seen &); timeout 60 sh -c 'until grep -q \"data: fake\" seen; do sleep 0.05; done'").succeeds();
    echo.run("curl -sS https://api.test/large | wc -c").says("3600043");
    echo.run("curl -sS https://api.test/stored | gunzip").succeeds().says("stored");
}

#[test]
fn a_reply_that_cannot_be_searched_does_not_pass() {
    let echo = Echo::new("'bearer'");
    echo.run("get https://api.test/brotli").fails("[502]").says("encoded as \"br\"");
    echo.run("get --http2 https://api.test/cut").fails("INTERNAL_ERROR");
}

#[test]
fn a_forge_s_own_tokens_are_blanked_in_an_ordinary_reply() {
    let run = Echo::new("'bearer'").run("get https://api.test/project").succeeds();
    run.says(r#"{"name": "shop", "runners_token": "******", "temp_clone_token":"******", "id": 7}"#);
}
