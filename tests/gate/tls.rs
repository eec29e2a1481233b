//! Whose certificate the gate accepts, and which hello a tunnel carries.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};

use crate::site::{Site, TUNNEL, hello, host_at};
use crate::support::{Finish, Postgres, Run, Server, TestCa};

/// As `openssl req -x509` makes it: it calls itself an authority.
fn self_signed(common_name: &str, names: &[&str], years: [i32; 2]) -> (Certificate, KeyPair) {
    let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    [params.not_before, params.not_after] = years.map(|year| date_time_ymd(year, 1, 1));
    let key = KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap(), key)
}

const ALWAYS: [i32; 2] = [1980, 4000];

fn get(presented: &(Certificate, KeyPair), trusted: &Certificate) -> Run {
    let site = Site { server: Server::start(Some(TestCa::presenting(presented)), hello), ..Site::new() }.with("");
    site.machine.write("../ca.pem", trusted.pem());
    site.run("get https://api.test/")
}

#[test]
fn a_server_s_own_certificate_may_be_its_ca() {
    for (common_name, names) in [("any", &["api.test"][..]), ("API.test", &[])] {
        let own = self_signed(common_name, names, ALWAYS);
        get(&own, &own.0).says("hello [200]");
    }
    let issued = TestCa::new().issue(&["api.test"]);
    get(&issued, &issued.0).says("hello [200]");
}

#[test]
fn its_name_and_its_dates_are_still_checked() {
    for (own, cause) in [
        (self_signed("api.test", &["other.test"], ALWAYS), "not valid for name"),
        (self_signed("other.test", &[], ALWAYS), "not valid for name"),
        (self_signed("my.api.test", &[], ALWAYS), "not valid for name"),
        (self_signed("any", &["api.test"], [1980, 1990]), "expired"),
        (self_signed("any", &["api.test"], [3990, 4000]), "not valid yet"),
    ] {
        get(&own, &own.0).says("[502]").says(cause);
    }
    let [own, twin] = [(); 2].map(|()| self_signed("api.test", &["api.test"], ALWAYS));
    get(&twin, &own.0).says("[502]").says("TLS failed");
}

#[test]
fn a_database_s_own_certificate_may_be_its_ca() {
    let machine = Site::new().machine;
    let mut postgres = Postgres::start(&machine);
    let (certificate, key) = self_signed("db.test", &[], ALWAYS);
    let folder = machine.root.path().join("postgres");
    std::fs::write(folder.join("cert"), certificate.pem()).unwrap();
    std::fs::write(folder.join("key"), key.serialize_pem()).unwrap();
    postgres.crash();
    postgres.resume(&machine);
    machine.write("../ca.pem", certificate.pem());
    let query = |name: &str| {
        let keys = "protocol = 'postgres'\nenvironment = 'test'\ncredential = 'db'\n[credentials.db]\nkind = 'static'\nfrom.env = 'PASSWORD'";
        machine
            .write("../profile.toml", host_at(([127, 0, 0, 1], postgres.port).into(), &format!("{name}:5432"), keys));
        let script = format!("psql -XAt -h {name} -U admin app -c 'SELECT 6 * 7'");
        machine.session(&["-p", "../profile.toml"], &script).env("PASSWORD", crate::support::DATABASE_PASSWORD).finish()
    };
    query("db.test").succeeds().says("42");
    query("other.test").fails("not valid for name");
}

/// Python, in which `send(PIECES)` writes each to a tunnel on its own, and waits for the tunnel to close.
const HELLOS: &str = r"
import time
def hello(name):
    out = ssl.MemoryBIO()
    try: trust.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: return out.read()[5:]
def record(data, start=b'\x16\x03\x01'): return start + len(data).to_bytes(2, 'big') + data
def send(*pieces):
    link = socket.create_connection(('api.test', 443))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        for piece in pieces: link.sendall(piece); time.sleep(0.01)
        link.shutdown(socket.SHUT_WR)
        print(link.recv(9) == b'heard', end=' ')
    except OSError: print(False, end=' ')
def in_every_way(data):
    send(record(data))
    send(b'\x16', b'\x03', record(data)[2:9], record(data)[9:])
    send(b''.join(record(data[at:at + 3]) for at in range(0, len(data), 3)))
    send(record(data, b'\x16\x00\x00'))
    for before in [b'\x15\x03\x01\x00\x02\x01\x5a', b'\x14\x03\x03\x00\x01\x01', b'\x17\x03\x03\x00\x00', record(b''),
                   b'\x00\x00\x00\x08\x04\xd2\x16\x2f']:
        send(before, record(data))
";

/// Its server keeps what each connection brought.
fn tunnel() -> (Site, Arc<Mutex<Vec<Vec<u8>>>>) {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.profile(&host_at(listener.local_addr().unwrap(), "api.test", TUNNEL));
    let heard = Arc::<Mutex<Vec<Vec<u8>>>>::default();
    let kept = Arc::clone(&heard);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(32).flatten() {
            let mut bytes = Vec::new();
            let _ = stream.read_to_end(&mut bytes);
            kept.lock().unwrap().push(bytes);
            let _ = stream.write_all(b"heard");
        }
    });
    (site, heard)
}

#[test]
fn a_tunnel_checks_the_name_however_the_hello_starts_or_is_cut() {
    let (site, heard) = tunnel();
    assert_eq!(site.python(&format!("{HELLOS}in_every_way(hello('api.test'))")).stdout, "True ".repeat(9));
    assert_eq!(site.python(&format!("{HELLOS}in_every_way(hello('other.test'))")).stdout, "False ".repeat(9));
    assert!(
        site.machine
            .verdicts()
            .iter()
            .all(|verdict| verdict == "allow granted-host" || verdict == "deny name-mismatch")
    );
    assert!(!heard.lock().unwrap().iter().any(|bytes| bytes.windows(10).any(|name| name == b"other.test")));
}

#[test]
fn a_tunnel_carries_other_protocols_that_start_like_tls() {
    let (site, heard) = tunnel();
    // Many protocols start with a length, lowest byte first.
    let starts =
        [&b"\x16"[..], b"\x16\x03\x00\x00\x07\x00\x00\x00", b"\x15\x00\x00\x01\x8d\xa2", b"\x00\x00\x00\x08\x04"];
    let script: String = starts.iter().map(|start| format!("send(bytes({start:?}))\n")).collect();
    assert_eq!(site.python(&format!("{HELLOS}{script}")).stdout, "True ".repeat(4));
    assert_eq!(*heard.lock().unwrap(), starts);
}
