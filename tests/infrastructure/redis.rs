//! A real Redis with a password, on a port of this machine. Its databases 0 and 1 each have the key `theirs`.

use std::process::Stdio;

use crate::support::{Daemon, Finish, Machine, Run, TestCa, free_port};
use crate::{ALLOWED, check, edit_profile, inside};

const PASSWORD: &str = "fake-redis-password";

struct Redis {
    _server: Daemon,
    port: u16,
    tls_port: u16,
    machine: Machine,
}

impl Redis {
    fn start(environment: &str) -> Self {
        let (machine, ca, [port, tls_port]) = (Machine::new(), TestCa::new(), [(); 2].map(|()| free_port()));
        let (certificate, key) = ca.issue(&["cache.test"]);
        for (name, text) in [("ca.pem", ca.pem.clone()), ("cert", certificate.pem()), ("key", key.serialize_pem())] {
            machine.write(format!("../{name}"), text);
        }
        machine.write("../password", PASSWORD);
        let arguments = format!(
            "--bind 127.0.0.1 --port {port} --requirepass {PASSWORD} --tls-port {tls_port} --tls-cert-file cert \
             --tls-key-file key --tls-auth-clients no"
        );
        let mut server = machine.command("redis-server");
        server.args(arguments.split(' ')).args(["--save", ""]).current_dir(&machine.home).stdout(Stdio::null());
        let is_ready = || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok();
        let profile = format!(
            "review.ask = []\ncredentials.cache = {{ kind = 'static', from.file = 'password' }}
            [hosts.'localhost:{port}']\nprotocol = 'redis'\naccess = 'write'\nenvironment = '{environment}'\ncredential = 'cache'\n"
        );
        machine.write("../profile.toml", profile);
        let redis = Self { _server: Daemon::start_until(&mut server, is_ready), port, tls_port, machine };
        redis.as_owner("SET theirs 1");
        redis.as_owner("-n 1 SET theirs 1");
        redis
    }

    /// Past Stockade altogether.
    fn as_owner(&self, command: &str) -> String {
        let mut client = self.machine.command("redis-cli");
        client.env("REDISCLI_AUTH", PASSWORD).args(["-p", &self.port.to_string()]).args(command.split(' '));
        client.finish().succeeds().stdout.trim().into()
    }

    #[track_caller]
    fn check(&self, rows: &[(&str, &str)]) -> Run {
        let commands =
            Vec::from_iter(rows.iter().map(|(_, command)| format!("redis-cli -e -p {} {command}", self.port)));
        check(
            &self.machine,
            &Vec::from_iter(rows.iter().zip(&commands).map(|((rule, _), command)| (*rule, &**command))),
        )
    }

    fn python(&self, program: &str) -> Run {
        let start = format!("import redis, socket\nPORT = {}\ncache = redis.Redis(port=PORT)\n", self.port);
        self.machine.write("client.py", start + program);
        inside(&self.machine, "driver-python client.py")
    }
}

#[test]
fn each_command_has_its_verdict_and_the_password_stays_outside() {
    let redis = Redis::start("staging");
    redis.as_owner("SET counter 1");
    #[rustfmt::skip]
    let run = redis.check(&[
        (ALLOWED, "GET theirs"), (ALLOWED, "INCR counter"), (ALLOWED, "EXPIRE counter 0"), (ALLOWED, "CONFIG GET maxmemory"), (ALLOWED, "AUTH anything"),
        (ALLOWED, "SET mine 1"), (ALLOWED, "EXPIRE mine 100"), (ALLOWED, "DEL mine"),
        (ALLOWED, "RPUSH queue a"), (ALLOWED, "LPOP queue"),
        ("delete-data", "DEL theirs"), ("delete-data", "uNlInK mine theirs"), ("delete-data", "GETDEL theirs"),
        ("delete-data", "EXPIRE theirs 0"), ("delete-data", "RENAME theirs other"),
        ("delete-data", "GETEX theirs PXAT 1"), ("delete-data", "FLUSHDB"), ("delete-data", "FLUSHALL"), ("delete-data", "SWAPDB 0 1"),
        ("read-secret", "CONFIG GET requirepass"), ("read-secret", "CONFIG GET '*'"), ("read-secret", "ACL LIST"),
        ("write-secret", "CONFIG SET requirepass other"),
        ("change-controls", "CONFIG SET maxmemory 1"), ("change-controls", "ACL SETUSER guest on"),
        ("unknown-write", "EVAL \"redis.call('flushall')\" 0"), ("unknown-write", "NEWER.COMMAND a"),
    ]);
    run.never_says(PASSWORD);
    assert_eq!(
        [redis.as_owner("KEYS *"), redis.as_owner("GET theirs"), redis.as_owner("TTL theirs")],
        ["theirs", "1", "-1"]
    );
}

#[test]
fn each_database_has_its_own_environment() {
    let redis = Redis::start("production");
    edit_profile(&redis.machine, "credential = 'cache'", "credential = 'cache'\ndatabases = { 1 = 'test' }");
    let refused = "irreversible-in-production";
    #[rustfmt::skip]
    redis.check(&[
        (ALLOWED, "GET theirs"), (refused, "SET theirs 2"), (ALLOWED, "-n 1 SET a 1"),
        (refused, "-n 1 FLUSHALL"), (refused, "-n 1 MOVE a 0"), (refused, "-n 1 EVAL 'return 1' 0"), (ALLOWED, "-n 1 FLUSHDB"),
    ]);
    // Neither SELECT leaves the database 0.
    let after = |start: &str| format!("printf '{start}\\nFLUSHDB\\n' | redis-cli -p {}", redis.port);
    for start in ["SELECT 99", "MULTI\\nSELECT 1\\nDISCARD"] {
        inside(&redis.machine, &after(start)).says(refused);
    }
    let copies = r#"printf 'SET a 1\nCOPY a b\nCOPY a c DB 0\nCOPY a d "DB\\x00" 0\nPUBLISH news a\nFLUSHDB\n'"#;
    let run = inside(&redis.machine, &format!("{copies} | redis-cli -p {} -n 1", redis.port));
    assert_eq!((run.stdout.matches(refused).count(), redis.as_owner("DBSIZE")), (3, "1".into()));
    assert_eq!([redis.as_owner("GET theirs"), redis.as_owner("-n 1 DBSIZE")], ["1", "0"]);
}

#[test]
fn a_refusal_keeps_its_place_in_a_pipeline_and_spoils_a_transaction() {
    let redis = Redis::start("staging");
    let program = "
for protocol in 2, 3:
    cache = redis.Redis(port=PORT, protocol=protocol)
    replies = cache.pipeline(transaction=False).get('theirs').delete('theirs').echo('last').execute(raise_on_error=False)
    assert replies[::2] == [b'1', b'last'] and 'delete-data' in str(replies[1]), replies
    try:
        cache.pipeline().set('half', 1).flushdb().execute()
    except redis.ResponseError as error:
        assert 'delete-data' in str(error), error
    listener = cache.pubsub()
    listener.subscribe('news')
    assert listener.get_message(timeout=60)['type'] == 'subscribe'
    cache.publish('news', 'hello')
    assert listener.get_message(timeout=60)['data'] == b'hello'
    cache.set('large', b'\\r\\n' * 3_000_000)
    assert cache.getdel('large') == b'\\r\\n' * 3_000_000";
    redis.python(program).succeeds().never_says("pending");
    assert_eq!(redis.as_owner("KEYS *"), "theirs");
}

#[test]
fn what_cannot_be_read_one_way_is_refused() {
    let redis = Redis::start("staging");
    let program = r#"
def reply_to(data):
    with socket.create_connection(('localhost', PORT), 60) as connection:
        connection.sendall(data)
        return connection.recv(4096)
assert reply_to(b'PING\r\n') == b'+PONG\r\n'
assert b'delete-data' in reply_to(b'flushall\n')
for data in [b'*3\r\n$6\r\nCONFIG\r\n$3\r\nGET\r\n$13\r\nrequirepass\x001\r\n', b'*1\r\n$999999999999\r\n', b'*1\r\n:1\r\n', b'*1\r\n$3\r\nFLUSHALL\r\n', b'"\\x66lushall"\r\n', b'a' * 100_000]:
    assert b'malformed-request' in reply_to(data), data[:40]"#;
    redis.python(program).succeeds();
    assert_eq!(redis.as_owner("GET theirs"), "1");
}

#[test]
fn a_remote_server_gets_its_password_only_over_tls() {
    let redis = Redis::start("staging");
    let remote = |port| format!("'cache.test:6379']\naddress = '127.0.0.1:{port}'\nca = 'ca.pem'");
    edit_profile(&redis.machine, &format!("'localhost:{}']", redis.port), &remote(redis.tls_port));
    let get = "redis-cli -e -h cache.test GET theirs";
    inside(&redis.machine, &format!("{get}; redis-cli -e --tls --sni cache.test -h cache.test PING"))
        .succeeds()
        .says("1\nPONG");
    redis.machine.write("../password", "fake-wrong-password");
    inside(&redis.machine, get).fails("refused the login, with WRONGPASS");
}

#[test]
fn an_approved_deletion_runs_once() {
    let redis = Redis::start("staging");
    edit_profile(&redis.machine, "ask = []", "ask = ['delete-data']");
    redis.check(&[("delete-data", "DEL theirs")]);
    redis.machine.review_latest("approve").succeeds();
    redis.check(&[("delete-data", "-n 1 DEL theirs"), (ALLOWED, "DEL theirs")]);
    assert_eq!([redis.as_owner("DBSIZE"), redis.as_owner("-n 1 DBSIZE")], ["0", "1"]);
}
