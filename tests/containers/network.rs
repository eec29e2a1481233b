//! Containers reach each other, and the outside only through the gate.

use crate::host::{GET, Host, SERVE};
use crate::site::{Site, TOKEN};
use crate::support::{Finish, Live, Server, reply};

on_each_engine!(
    containers_find_each_other_and_the_session_finds_their_ports,
    an_address_that_is_used_again_leads_only_to_its_new_container,
    the_outside_is_reached_only_through_the_gate
);

fn containers_find_each_other_and_the_session_finds_their_ports(host: &Host) {
    let script = format!(
        "{GET}; docker network create front >/dev/null; docker network create back >/dev/null
        docker run -d --name one --network front --network-alias shop -p 8080:80 {SERVE} first >/dev/null
        docker run -d --name two --network back -p 80 {SERVE} second >/dev/null
        get localhost:8080; get localhost:$(docker port two 80 | sed s/.*://)
        docker run --rm --network front plain sh -c 'wget -qO- one; wget -qO- shop; wget -qO- two 2>&1 || true'
        docker network connect front two; docker exec one wget -qO- two; docker run --rm --network container:two plain wget -qO- localhost
        docker run --rm --network none plain ls /sys/class/net; docker run -p 8080:80 plain true 2>&1 | grep -c allocated
        echo ready >&2; docker rm -f one >/dev/null; python3 -m http.server 8080 >/dev/null 2>&1 & get localhost:8080 | grep -c '<title>'"
    );
    let said = host.inside(&script).succeeds().stdout;
    assert_eq!(said, "first\nsecond\nfirst\nfirst\nwget: bad address 'two'\nsecond\nsecond\nlo\n1\n1\n");

    let port = crate::support::free_port();
    let script =
        format!("{GET}; docker run -d -p 8080:80 {SERVE} published >&2; get localhost:8080 >&2; echo ready; read go");
    let session = Live::start(&mut host.session(&["--publish", &format!("{port}:8080")], &script));
    assert_eq!(host.machine.outside(&format!("curl -sS 127.0.0.1:{port}")).stdout, "published\n");
    session.resume().succeeds();
}

fn an_address_that_is_used_again_leads_only_to_its_new_container(host: &Host) {
    // `holder` keeps the first namespace alive, as an engine or an unclosed socket does for a moment.
    let script = format!(
        "{GET}; docker run -d --name one -p 8080:80 {SERVE} served >/dev/null; get localhost:8080
        docker run -d --name holder --network container:one plain sleep 600 >/dev/null; docker exec holder grep -c eth0 /proc/net/dev
        docker restart -t 0 one >/dev/null; get localhost:8080; docker exec holder grep -c eth0 /proc/net/dev || true"
    );
    assert_eq!(host.inside(&script).succeeds().stdout, "served\n1\nserved\n0\n");
}

fn the_outside_is_reached_only_through_the_gate(host: &Host) {
    let (site, hosts_own) =
        (Site::start(&host.machine), Server::start(None, |_| async { reply(200, "the-hosts-own") }));
    host.engine.build(&host.machine, "curl", "busybox; add /usr/bin/curl", &[]);
    host.machine
        .write("Dockerfile", "FROM curl\nRUN curl -sS https://api.test/in-a-build; curl -sS https://other.test/");
    let port = hosts_own.address.port();
    let script = format!(
        "docker run --rm --add-host gateway.test:host-gateway curl sh -c 'curl -sS https://api.test/from-inside; curl -sS https://other.test/
            curl -sS -X PUT https://api.test/; for name in localhost gateway.test; do curl -sSm 5 $name:{port} || true; done'
        docker network create --internal closed; ! docker run --rm --network closed curl curl -sSm 5 https://api.test/from-closed || exit
        docker build . | grep -c -e welcome -e unlisted-host"
    );
    host.under(&site.profile("ca.pem"), &script)
        .succeeds()
        .says("welcome")
        .says("no-route")
        .says("unlisted-host")
        .says("\n2\n")
        .never_says(TOKEN);
    assert_eq!(["/from-inside", "/in-a-build", "/from-closed"].map(|path| site.calls(path)), [1, 1, 0]);
    assert!(hosts_own.seen().is_empty());

    host.machine.write("../later.toml", format!("hosts.'later.test:8088'.address = '{}'", hosts_own.address));
    let script = "docker run -d --name app curl sleep 600 >/dev/null; ! docker exec app curl -s later.test:8088 || exit; echo ready; read go
        docker exec app curl -sS later.test:8088";
    let session = Live::start(&mut host.session(&[], script));
    host.stockade(&["allow", "-p", "../later.toml"]).finish().succeeds();
    session.resume().succeeds().says("the-hosts-own");
}
