//! HTTP passes through as it was meant, and what could be read two ways does not pass.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::{HeaderMap, Request, Response, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::{Notify, mpsc};

use crate::site::{NAMES, Site, TUNNEL, WRITE, host_at};
use crate::support::{Finish, Reply, Server, binary, reply};

struct Frames(mpsc::UnboundedReceiver<Frame<Bytes>>);

impl Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|frame| frame.map(Ok))
    }
}

/// Sends each frame back as it arrives, and then a trailer.
async fn echo(mut request: Request<Incoming>) -> Reply {
    let (sender, frames) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(frame)) = request.body_mut().frame().await {
            let _ = sender.send(frame);
        }
        let _ = sender.send(Frame::trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 7.into())])));
    });
    Response::builder().header("trailer", "grpc-status").body(Frames(frames).boxed_unsync()).unwrap()
}

async fn websocket_echo(request: Request<Incoming>) -> Reply {
    tokio::spawn(async {
        let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
        tokio::io::copy(&mut from, &mut to).await
    });
    let mut response = reply(101, "");
    response.headers_mut().insert("connection", "Upgrade".parse().unwrap());
    response.headers_mut().insert("upgrade", "websocket".parse().unwrap());
    response
}

#[test]
fn the_server_hears_the_version_that_the_client_spoke() {
    let site = Site::new().with("");
    let script = "for version in 1.1 2; do get --http$version -w ' %{http_version},' https://api.test/; done";
    site.run(script).says("hello 1.1,hello 2,");
    assert_eq!(
        site.server.seen().iter().map(|seen| seen.version).collect::<Vec<_>>(),
        [Version::HTTP_11, Version::HTTP_2]
    );
}

#[test]
fn an_http2_client_reaches_a_server_that_has_only_http1() {
    let mut site = Site::new();
    let mut tls = site.ca.tls(NAMES);
    tls.alpn_protocols.clear();
    site.server = Server::start(Some(tls), echo);
    let site = site.with(WRITE);
    site.run("echo sent | get --http2 -H 'Cookie: a=1' -H 'Cookie: b=2' -T - https://api.test/")
        .says("sent\n")
        .says("[200]");
    let seen = &site.server.seen()[0];
    assert_eq!(seen.version, Version::HTTP_11);
    assert_eq!([&seen.headers["host"], &seen.headers["cookie"]], ["api.test", "a=1; b=2"]);
}

#[test]
fn http2_streams_both_ways_and_keeps_trailers() {
    // The second message is sent only once the first has come back.
    let client = r#"timeout 60 node -e '
const session = require("http2").connect("https://api.test");
const call = session.request({ ":method": "POST", te: "trailers" });
call.once("data", () => call.end("two")).on("data", data => console.log(`got ${data}`));
call.on("trailers", trailers => console.log("status", trailers["grpc-status"])).on("end", () => session.close());
call.write("one")'"#;
    for keys in [WRITE, TUNNEL] {
        let site = Site::serving(echo).with(keys);
        site.run(client).succeeds().says("got one").says("got two").says("status 7");
        assert_eq!(site.server.seen()[0].headers["te"], "trailers");
    }
}

#[test]
fn http1_streams_both_ways_and_keeps_trailers() {
    let run = Site::serving(echo).with(WRITE).python(
        r"
link = dial(); lines = link.makefile('rb')
link.send(b'POST / HTTP/1.1\r\nHost: api.test\r\nTE: trailers\r\nConnection: TE\r\nTransfer-Encoding: chunked\r\n\r\n')
for chunk, awaited in [(b'3\r\none\r\n', b'one'), (b'3\r\ntwo\r\n', b'two'), (b'0\r\n\r\n', b'grpc-status')]:
    link.send(chunk)
    print(next(line for line in lines if line.startswith(awaited)).decode().strip())",
    );
    assert_eq!(run.succeeds().stdout, "one\ntwo\ngrpc-status: 7\n");
}

#[test]
fn a_server_sent_event_arrives_before_the_next_is_sent() {
    let confirmed = Arc::new(Notify::new());
    let site = Site::serving(move |request: Request<Incoming>| {
        let (confirmed, (sender, frames)) = (Arc::clone(&confirmed), mpsc::unbounded_channel());
        async move {
            if request.uri().path() == "/confirm" {
                confirmed.notify_one();
                return reply(204, "");
            }
            tokio::spawn(async move {
                sender.send(Frame::data("data: one\n\n".into()))?;
                confirmed.notified().await;
                sender.send(Frame::data("data: two\n\n".into()))
            });
            Response::builder().header("content-type", "text/event-stream").body(Frames(frames).boxed_unsync()).unwrap()
        }
    });
    // The gap is longer than the gate's limits on connecting and on silence.
    let script =
        "get -N https://api.test/events | { read first; echo $first; sleep 21; code https://api.test/confirm; cat; }";
    site.with("").run(script).succeeds().says("data: one\n204 \ndata: two");
}

#[test]
fn large_bodies_arrive_whole() {
    let site = Site::serving(|request: Request<Incoming>| async {
        reply(200, request.into_body().collect().await.unwrap().to_bytes())
    })
    .with(WRITE);
    site.run(
        "head -c 9000000 /dev/urandom > /tmp/sent
        for version in 1.1 2; do
            curl -fsS -m 60 --http$version -T /tmp/sent https://api.test/ | cmp - /tmp/sent
            cat /tmp/sent | curl -fsS -m 60 --http$version -T - https://api.test/ | cmp - /tmp/sent
        done",
    )
    .succeeds();
    let outcomes = site.machine.records("outcome");
    assert_eq!(outcomes.len(), 4);
    assert!(
        outcomes.iter().all(|outcome| outcome["bytes_sent"] == 9_000_000 && outcome["bytes_received"] == 9_000_000)
    );
}

#[test]
fn separate_clients_share_one_connection_to_the_server() {
    for request in ["--http1.1 https://api.test/", "--http2 https://api.test/"] {
        let site = Site::new().with("");
        assert_eq!(site.codes(&[request; 4]), "200 200 200 200");
        assert_eq!(site.server.connections(), 1);
    }
}

#[test]
fn each_request_on_a_connection_is_judged() {
    let site = Site::new().with("");
    let run = site.python(
        r"
link = dial()
for method, host in [(b'HEAD', b'api'), (b'DELETE', b'api'), (b'HEAD', b'other'), (b'HEAD', b'api')]:
    ask(b'%s / HTTP/1.1\r\nHost: %s.test\r\n\r\n' % (method, host), link)",
    );
    assert_eq!(run.succeeds().stdout, "200 403 403 200 ");
    assert_eq!(site.requests(), ["HEAD /"; 2]);
}

#[test]
fn a_websocket_carries_frames_and_needs_write_access() {
    let client = r"
link = dial()
ask(b'GET / HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n', link)
";
    let site = Site::serving(websocket_echo).with("");
    assert_eq!(site.python(client).stdout, "403 ");
    assert_eq!(site.server.connections(), 0);
    let frames =
        r"for frame in [b'\x81\x03one', b'\x81\x03two']: link.send(frame); print(link.recv(99) == frame, end=' ')";
    assert_eq!(site.with(WRITE).python(&format!("{client}{frames}")).stdout, "101 True True ");
}

#[test]
fn an_upgrade_to_cleartext_http2_is_ignored() {
    let site = Site::without_tls().with("");
    site.run("get -v --http2 -w ' over %{http_version}' http://api.test/").says("Upgrade: h2c").says("hello over 1.1");
    let headers = &site.server.seen()[0].headers;
    assert!(!headers.contains_key("upgrade") && !headers.contains_key("http2-settings"), "{headers:?}");
}

#[test]
fn a_server_cannot_switch_protocols_unasked() {
    let site = Site::serving(websocket_echo).with(WRITE);
    site.run("get --http1.1 https://api.test/").says("[502]").says("not asked for");
}

#[test]
fn conflicting_lengths_get_400_and_reach_no_server() {
    let site = Site::new().with(WRITE);
    let run = site.python(
        r"
def post(headers, link): ask(b'POST / HTTP/1.1\r\nHost: api.test\r\n%s\r\n\r\n0\r\n\r\n' % headers, link)
length, chunked = b'Content-Length: 5\r\n', b'Transfer-Encoding: chunked\r\n'
for headers in [length + chunked, chunked + length, length + b'Content-Length: 4', chunked + chunked,
                b'Transfer-Encoding: gzip, chunked', b'Content-Length: +5', b'Content-Length : 5']:
    post(headers.strip(), dial())
used = dial(); post(chunked.strip(), used); post(length + chunked.strip(), used)",
    );
    assert_eq!(run.succeeds().stdout, "400 400 400 400 400 400 400 200 400 ");
    assert_eq!(site.requests(), ["POST /"]);
}

#[test]
fn a_malformed_request_gets_400_and_harms_no_other_connection() {
    let site = Site::new().with(WRITE);
    let run = site.python(
        r"
other = dial(); other.send(b'GET /other HTTP/1.1\r\n')
for head in [b'GET /a b HTTP/1.1\r\nHost: api.test', b'GET / HTTP/1.1\r\nno colon', b'GET / HTTP/1.1', b'\x00\xff',
             b'GET / HTTP/1.1\r\nHost: api.test\r\nHost: api.test', b'CONNECT api.test:443 HTTP/1.1\r\nHost: api.test',
             b'TRACE / HTTP/1.1\r\nHost: api.test']:
    ask(head + b'\r\n\r\n')
ask(b'Host: api.test\r\n\r\n', other)",
    );
    assert_eq!(run.succeeds().stdout, "400 400 400 400 400 400 400 200 ");
    assert_eq!(site.requests(), ["GET /other"]);
}

#[test]
fn a_head_over_64_kib_is_refused() {
    let site = Site::new().with("");
    let run = site.python(
        r"head = lambda size: b'GET /%d HTTP/1.1\r\nHost: api.test\r\nPad: %s\r\n\r\n' % (size, b'x' * size)
ask(head(60000))
for size in [66000, 1000000]:
    plain = socket.create_connection(('api.test', 80))
    try: plain.sendall(head(size))
    except ConnectionError: pass
    print(plain.recv(65536).split()[1].decode(), end=' ')",
    );
    // Which status it is depends on how the head was split into reads.
    assert_eq!(run.succeeds().stdout.replace("431", "400"), "200 400 400 ");
    assert_eq!(site.requests(), ["GET /60000"]);
}

#[test]
fn a_server_that_is_down_gives_502_and_harms_no_other_host() {
    let site = Site::new();
    // Bound, so that no other test takes the port, but not listening.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    site.profile(&(site.host("api.test", "") + &host_at(down.local_addr().unwrap(), "other.test", "")));
    site.run("get https://other.test/; get https://api.test/").says("[502]").says("server is up").says("hello [200]");
}

#[test]
fn the_gate_recovers_after_its_descriptors_run_out() {
    let site = Site::without_tls().with("");
    // Each process inside stays under the limit that their connections together exceed.
    let flood = "import os, select, socket
address = (socket.gethostbyname('api.test'), 80)
def hold(depth):
    links = [socket.socket() for _ in range(40)]
    failed = any([link.connect_ex(address) for link in links]) or select.select(links, [], [], 0.5)[0]
    if failed: print('ran out', flush=True)
    elif depth and os.fork(): os.wait()
    elif depth: [link.close() for link in links]; hold(depth - 1)
hold(5)";
    let script = format!("python3 -c \"{flood}\"; curl -fsS -m 60 --retry 5 --retry-all-errors http://api.test/");
    let mut limited = site.machine.command("prlimit");
    limited.arg("--nofile=100").arg(binary()).args(["run", "-p", "../profile.toml", "--", "sh", "-ec", &script]);
    limited.finish().succeeds().says("ran out").says("hello");
}
