//! Real name resolution, on a network of the test's own that has no way out.

use std::process::Command;

use crate::site::{Site, TUNNEL, offered_flag, offered_lines};
use crate::support::{Finish, Run, binary};

/// Runs `"$@"` as an ordinary user, beside a resolver that records each query and a web server.
/// 11.0.0.1 and 2600::1 count as public and 192.0.2.1 does not. Here all are only further addresses of loopback.
const NETWORK: &str = r#"
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
for address in 11.0.0.1 192.0.2.1 2600::1; do ip address add $address dev lo; done
for file in hosts resolv.conf nsswitch.conf; do mount --bind ../$file /etc/$file; done
if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi
python3 -c "
import http.server, os, socket, threading
http.server.ThreadingHTTPServer.address_family = socket.AF_INET6
web = http.server.ThreadingHTTPServer(('::', 80), http.server.SimpleHTTPRequestHandler)
dns = socket.socket(type=socket.SOCK_DGRAM); dns.bind(('127.0.0.1', 53))
if os.fork(): os._exit(0)
threading.Thread(target=web.serve_forever).start()
while True:
    query, asker = dns.recvfrom(999)
    open('../lookups', 'a').write(repr(query[12:]))
    dns.sendto(query[:2] + b'\x81\x83' + query[4:], asker)
" 2> ../served
unshare --map-user=1000 --map-group=1000 "$@"
"#;

const HOSTS: &str = "11.0.0.1 public.test\n2600::1 six.test\n192.0.2.1 intranet.test\n\
    127.0.0.1 inward.test\n::ffff:127.0.0.1 mapped.test\n0.0.0.0 zero.test\n";

fn on_own_network(site: &Site, flags: &[&str], script: &str) -> Run {
    own_network(site, flags, script).finish()
}

pub fn own_network(site: &Site, flags: &[&str], script: &str) -> Command {
    beside_the_resolver(site, &site.session(flags, script))
}

fn beside_the_resolver(site: &Site, stockade: &Command) -> Command {
    let files = [("hosts", HOSTS), ("resolv.conf", "nameserver 127.0.0.1\n"), ("nsswitch.conf", "hosts: files dns\n")];
    for (name, text) in files.into_iter().chain([("lookups", ""), ("project/index.html", "hello")]) {
        site.machine.write(format!("../{name}"), text);
    }
    // The servers end with the PID namespace.
    let mut unshare = site.machine.command("unshare");
    unshare.args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", NETWORK, "sh"]);
    unshare.arg(binary()).args(stockade.get_args());
    unshare
}

#[test]
fn the_flag_in_a_refusal_reaches_a_host_by_its_real_name() {
    let site = Site::new();
    site.profile("");
    // The server has no POST, so its 501 shows that the request arrived.
    for (script, reply) in [("get http://public.test/", "hello [200]"), ("get -d x http://public.test/", "[501]")] {
        let refusal = on_own_network(&site, &[], script).says("Rule: unlisted-host");
        assert_eq!(site.machine.read("../served"), "");
        on_own_network(&site, &["--host", offered_flag(&refusal.stdout)], script).says(reply);
    }
}

#[test]
fn a_host_flag_grants_reading_from_that_name_and_not_from_its_address() {
    let site = Site::new();
    site.profile("");
    let script = "code public.test; code -d x public.test; code 11.0.0.1; code -H 'Host: public.test' 11.0.0.1";
    on_own_network(&site, &["--host", "public.test:80"], script).says("200 403 403 403");
    on_own_network(&site, &["--host", "11.0.0.1"], script).says("403 403 200 403");
}

#[test]
fn an_allowed_name_that_leads_to_loopback_is_refused() {
    let site = Site::new();
    for keys in ["", TUNNEL] {
        site.profile(&format!("[hosts.'*.test']\n{keys}"));
        on_own_network(&site, &[], "for name in inward mapped zero; do code $name.test; done").succeeds();
        assert_eq!(site.machine.verdicts(), ["allow granted-host", "deny private-address"].repeat(3));
        assert_eq!(site.machine.read("../served"), "");
        on_own_network(&site, &[], "get public.test").says("hello [200]");
    }
}

#[test]
fn the_address_in_a_refusal_allows_the_request() {
    let site = Site::new();
    for pattern in ["inward.test", "inward.test:80", "*.test", "*.test:80"] {
        let table = format!("[hosts.\"{pattern}\"]");
        site.profile(&table);
        let refusal = on_own_network(&site, &[], "get inward.test").says("Rule: private-address").says(&table);
        site.machine.write("../more.toml", format!("version = 1\n{}", offered_lines(&refusal.stdout)));
        on_own_network(&site, &["-p", "../more.toml"], "get inward.test").says("hello [200]");
    }
}

#[test]
fn a_host_with_only_an_ipv6_address_is_reached_by_name_and_by_address() {
    let site = Site::new();
    site.profile("");
    let script = "code six.test; code -g 'http://[2600::1]/'";
    on_own_network(&site, &["--host", "six.test"], script).says("200 403");
    on_own_network(&site, &["--host", "[2600::1]"], script).says("403 200");
    on_own_network(&site, &["--host", "six.test=tunnel"], script).says("200 403");
}

#[test]
fn a_private_host_may_lead_into_a_network_but_not_to_this_machine() {
    let site = Site::new();
    for (keys, codes) in [("", "403 403"), ("private = true", "200 403")] {
        site.profile(&format!("[hosts.'*.test']\n{keys}"));
        on_own_network(&site, &[], "code intranet.test; code inward.test").says(codes);
    }
}

#[test]
fn a_name_that_does_not_resolve_and_a_port_that_is_closed_each_say_so() {
    let site = Site::new();
    site.profile("[hosts.'nowhere.test']\n[hosts.'public.test:81']\naccess = 'write'\ninspect = false");
    on_own_network(&site, &[], "get nowhere.test").says("[502]").says("its name does not resolve");
    on_own_network(&site, &[], "get public.test:81").fails("cannot reach public.test:81").says("refused");
}

#[test]
fn only_the_name_of_an_allowed_request_is_ever_resolved() {
    let site = Site::new();
    site.profile("[hosts.'allowed.test']\n[hosts.'readonly.test']");
    let script = "getent hosts overudp.test; RES_OPTIONS=use-vc getent hosts overtcp.test; getent hosts readonly.test
        code http://denied.test/; code https://denied.test/; code -d x http://readonly.test/; code http://allowed.test/; false";
    on_own_network(&site, &[], script)
        .says("overudp.test")
        .says("overtcp.test")
        .says("403 403 403 502")
        .says("--host denied.test");
    let lookups = site.machine.read("../lookups");
    assert!(lookups.contains("allowed"), "{lookups}");
    assert!(!["overudp", "overtcp", "denied", "readonly"].iter().any(|name| lookups.contains(name)), "{lookups}");

    site.profile("review.ask = ['unlisted-host']");
    on_own_network(&site, &[], "get http://asked.test/").says("review");
    assert_eq!(site.machine.read("../lookups"), "");
    for words in [&["log"][..], &["review", "list"], &["explain", "--url", "http://asked.test/"]] {
        beside_the_resolver(&site, &site.machine.stockade(words)).finish().says("asked.test");
        assert_eq!(site.machine.read("../lookups"), "");
    }
}

#[test]
fn a_name_that_could_be_read_two_ways_is_refused_before_any_lookup() {
    let site = Site::new();
    site.profile("[hosts.'*.api.test']\n[hosts.'public.test']");
    let script = r#"python3 - <<'END'
import socket, ssl
socket.setdefaulttimeout(60)
server = open('/etc/resolv.conf').read().split('nameserver')[1].split()[0]
lax = ssl._create_unverified_context()
def look_up(label):
    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.sendto(b'id\1\0\0\1' + bytes(6) + bytes([len(label)]) + label + b'\3api\4test\0\0\1\0\1', (server, 53))
    return dns.recv(999)[7] == 1
def get(target, host, hello=None):
    try:
        link = socket.create_connection(('public.test', 80))
        link = lax.wrap_socket(link, server_hostname=hello) if hello else link
        link.send(b'GET %s HTTP/1.1\r\nHost: %s\r\n\r\n' % (target, host))
        return link.recv(999)[9:12] not in [b'400', b'403']
    except ssl.SSLError: return False
print('passed', [label for label in [b'fine', b'a\0b', b'a\nb', b'a@b', b'a%2eb', b'a.b', b'a/b', b'\xd0\xb0'] if look_up(label)])
names = [b'public.test\0.evil.test', b'evil.test@public.test', b'public.test@evil.test', b'public%2etest',
         b'public.test.evil.test', b'public.test\t.evil.test', b'public.test..', b'PUBLIC.test.']
print('as host', [name for name in names if get(b'/', name)])
print('as target', [name for name in names if get(b'http://%s/' % name, b'public.test')])
print('as hello', [name for name in names[1:] if get(b'/', b'public.test', name)])
END"#;
    let run = on_own_network(&site, &[], script).succeeds().says("passed [b'fine']");
    run.says("as host [b'PUBLIC.test.']").says("as target [b'PUBLIC.test.']").says("as hello [b'PUBLIC.test.']");
    assert_eq!(site.machine.read("../lookups"), "");
}
