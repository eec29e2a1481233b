//! Servers and clients that stall, hang up or crawl. None holds up another, and nothing of them is left.

use std::sync::atomic::Ordering;

use crate::site::{Site, usage};
use crate::support::{Live, wait_until};

#[test]
fn a_stalled_or_resetting_upstream_costs_only_its_own_calls() {
    let site = Site::new(600, "");
    let script = "get https://api.test/ >/dev/null; echo ready; read go
        for version in --http1.1 --http2; do for path in stall half reset; do
            curl $version -m 1 -sZ --parallel-immediate \"https://api.test/$path?[1-15]\" >/dev/null 2>&1 || true
        done; done; echo ready; read go; get https://api.test/reset; get https://api.test/";
    let session = Live::start(&mut site.session(script));
    let (_, descriptors) = usage(session.id());
    let session = session.resume_until_ready();
    wait_until("their connections are closed", || usage(session.id()).1 <= descriptors + 4);
    session.resume().succeeds().says("[502]").says("[200]");
    let allowed = site.machine.verdicts().len();
    assert_eq!(site.machine.records("outcome").len(), allowed);
}

#[test]
fn while_the_token_service_is_dead_nothing_is_sent_and_afterwards_it_is() {
    let site = Site::new(600, "");
    site.tokens_are_down.store(true, Ordering::SeqCst);
    let retry = "for _ in $(seq 100); do get https://api.test/later | grep -q '.200.$' && break; sleep 0.1; done";
    let session = Live::start(
        &mut site.session(&format!("get -Z 'https://api.test/[1-20]' >said 2>&1; echo ready; read go; {retry}")),
    );
    assert!(site.api.seen().is_empty() && site.tokens.seen().len() <= 8 && site.machine.read("said").contains("[502]"));
    site.tokens_are_down.store(false, Ordering::SeqCst);
    session.resume().succeeds();
    assert_eq!(site.api.seen().len(), 1);
}

#[test]
fn clients_that_send_a_byte_a_second_hold_up_nobody() {
    let site = Site::new(600, "");
    let program = r#"import socket, ssl, time, urllib.request
tls = ssl.create_default_context()
def dial(start):
    client = tls.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
    client.sendall(b"POST / HTTP/1.1\r\nHost: api.test\r\n" + start)
    return client
form = b"Content-Type: application/x-www-form-urlencoded\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n"
slow = [dial(start) for start in [b"X-Slow: ", b"Content-Length: 1000\r\n\r\n", form] for _ in range(10)]
for _ in range(3):
    for client in slow:
        client.sendall(b"a")
    print(urllib.request.urlopen("https://api.test/", b"quick=1", timeout=30).read())
    time.sleep(1)
"#;
    site.machine.write("slow.py", program);
    let script = "get https://api.test/ >/dev/null; echo ready; read go; python3 slow.py >said; echo ready; read go";
    let session = Live::start(&mut site.session(script));
    let (memory, descriptors) = usage(session.id());
    let session = session.resume_until_ready();
    wait_until("their connections are closed", || usage(session.id()).1 <= descriptors + 4);
    assert!(usage(session.id()).0 < memory + (16 << 10));
    session.resume().succeeds();
    assert_eq!(site.machine.read("said").matches("quick=1").count(), 3);
}
