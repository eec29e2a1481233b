//! A company's parent proxy, with its password and its authority.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::names::own_network;
use crate::site::{Site, TUNNEL};
use crate::support::{Finish, Reply, Run, Server, reply};

const PASSWORD: &str = "fake@p4ss";
const LOGIN: &str = "robot:fake%40p4ss@";

/// Every tunnel leads to `origin`, and plain requests are answered here.
async fn relay(origin: SocketAddr, request: Request<Incoming>) -> Reply {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("robot:{PASSWORD}")));
    if request.headers().get("proxy-authorization").is_none_or(|login| *login != expected) {
        return reply(407, "");
    }
    if request.method() != "CONNECT" {
        return reply(200, format!("proxied {}", request.uri()));
    }
    if request.uri().host() == Some("blocked.test") {
        return reply(403, "");
    }
    tokio::spawn(async move {
        let mut client = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(origin).await?).await
    });
    reply(200, "")
}

fn company(keys: &str, tls: bool) -> (Site, Server) {
    let site = Site::new();
    site.profile(&format!(
        "network.ca = 'ca.pem'\nenv.pass = ['H*', 'h*']\n[hosts.'blocked.test']\n[hosts.'api.test']\n{keys}"
    ));
    let origin = site.server.address;
    let proxy = Server::start(tls.then(|| site.ca.tls(&["127.0.0.1"])), move |request| relay(origin, request));
    (site, proxy)
}

fn through(url: &str, site: &Site, script: &str) -> Run {
    site.session(&[], script).env("HTTPS_PROXY", url).env("http_proxy", url).finish()
}

#[test]
fn allowed_requests_pass_through_the_proxy_and_refused_ones_never_reach_it() {
    for (keys, scheme) in [("", "http"), (TUNNEL, "http"), ("", "https")] {
        let (site, proxy) = company(keys, scheme == "https");
        let url = format!("{scheme}://{LOGIN}{}", proxy.address);
        through(&url, &site, "code https://other.test/; code http://other.test/").says("403 403");
        assert_eq!(proxy.connections(), 0);
        through(&url, &site, "get https://api.test/").says("hello [200]");
        assert_eq!(proxy.seen()[0].headers["host"], "api.test:443");
        assert!(!site.server.seen()[0].headers.contains_key("proxy-authorization"));
    }
}

#[test]
fn plain_http_is_handed_to_the_proxy_whole() {
    let (site, proxy) = company("", false);
    through(&format!("http://{LOGIN}{}", proxy.address), &site, "get api.test/a").says("proxied http://api.test/a");
}

#[test]
fn the_proxys_password_is_neither_inside_nor_in_the_log() {
    let (site, proxy) = company("", false);
    let script = "get -v https://api.test/; env; cat /proc/[0-9]*/environ || true";
    through(&format!("http://{LOGIN}{}", proxy.address), &site, script).says("hello [200]").never_says("p4ss");
    let state = site.machine.command("grep").args(["-ra", ""]).arg(&site.machine.state).finish();
    state.says(&proxy.address.to_string()).never_says("p4ss");
}

#[test]
fn the_proxys_own_refusals_are_told_apart() {
    let (site, proxy) = company("", false);
    for request in ["get https://api.test/", "get http://api.test/"] {
        let run = through(&format!("http://robot:wr0ng@{}", proxy.address), &site, request);
        run.says("[502]").says("407").says("Check the user and password").never_says("wr0ng");
    }
    let url = format!("http://{LOGIN}{}", proxy.address);
    through(&url, &site, "get https://blocked.test/").says("[502]").says("answered 403").says("NO_PROXY");
}

#[test]
fn the_companys_authority_counts_only_when_the_profile_names_it() {
    let (site, proxy) = company("", false);
    site.profile("[hosts.'api.test']");
    let run = through(&format!("http://{LOGIN}{}", proxy.address), &site, "get https://api.test/");
    run.says("[502]").says("`ca` under [network]");
    assert!(site.requests().is_empty());
}

#[test]
fn a_dead_proxy_causes_no_direct_dial() {
    let site = Site::new();
    for keys in ["", TUNNEL] {
        site.profile(&format!("[hosts.'public.test']\n{keys}"));
        let run = |exempt: &str| {
            let mut session = own_network(&site, &[], "get -f public.test");
            session.env("ALL_PROXY", "http://127.0.0.1:3128").env("NO_PROXY", exempt).finish()
        };
        run("other.test").fails("the parent proxy http://127.0.0.1:3128/ cannot be reached");
        assert_eq!(site.machine.read("../served"), "");
        for exempt in ["other.test, .test", "other.test *.test", "public.test:80"] {
            run(exempt).succeeds().says("hello [200]");
        }
    }
}

#[test]
fn a_proxy_that_stockade_cannot_speak_to_stops_the_start() {
    let (site, _) = company("", false);
    for url in ["socks5://robot:p4ss@127.0.0.1:1080", "http://robot:p4ss/x@127.0.0.1:3128", "http://"] {
        through(url, &site, "true").exits(125).says("does not name an HTTP proxy").never_says("p4ss");
    }
}
