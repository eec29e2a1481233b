//! MySQL's SQL and packets, and Redis's commands and replies.

#[allow(dead_code)]
#[path = "../../gate/src/protocols/mysql/wire.rs"]
mod mysql_wire;
#[allow(dead_code)]
#[path = "../../gate/src/protocols/redis/wire.rs"]
mod redis_wire;

use policy::mysql::{Context, Dialect, OwnTables, Query, Server};
use policy::redis::{Command, Database};
use profiles::Host;

use self::mysql_wire::{Greeting, Login, Reply};

pub fn mysql_sql(bytes: &[u8]) -> bool {
    let read = |mode| {
        let dialect = Dialect::new("utf8mb4", mode).expect("it is a dialect");
        let query = Query::parse(bytes, dialect);
        Context::in_database("app".into()).operations(
            &Server(String::new()),
            &Host::default(),
            &query,
            &OwnTables::default(),
        );
        assert!(query.read_write().all(|word| bytes[word].eq_ignore_ascii_case(b"write")));
        // A count must be one statement, or the gate itself would run the rest.
        for (_, clauses) in query.counts() {
            assert!(Query::parse(format!("SELECT 1 {clauses}").as_bytes(), dialect).is_single(), "{clauses}");
        }
        !query.is_unread()
    };
    ["", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"].map(read)[0]
}

pub fn mysql_statements() -> Vec<Vec<u8>> {
    [
        "SELECT 'a\\'b', \"c\", `d``e`, 1.5e3, x'00', @a, @@session.b FROM t JOIN u.v -- c\n# d\n/* e */",
        "/*!50000 DROP TABLE a, b.c */; /*M!100100 SET STATEMENT a = 1 FOR DELETE FROM t WHERE id IN (1) */",
        "CREATE TABLE a (id int); ALTER TABLE a DROP COLUMN b, RENAME TO c; RENAME TABLE c TO d; TRUNCATE d",
        "CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW BEGIN IF 1 THEN DELETE a FROM a JOIN b; END IF; END",
        "PREPARE p FROM 'DELETE FROM t'; EXECUTE p; DEALLOCATE PREPARE p; USE other; KILL QUERY 7",
        "START TRANSACTION READ WRITE; SET NAMES utf8mb4, sql_mode = 'ANSI'; GRANT ALL ON a.* TO b IDENTIFIED BY 'c'",
        "DELETE FROM a.t WHERE id > 1; LOAD DATA LOCAL INFILE 'f' INTO TABLE t",
    ]
    .map(Into::into)
    .into()
}

/// What the gate writes again must read as what it read.
pub fn mysql_packet(bytes: &[u8]) -> bool {
    let greeting = Greeting::parse(bytes).map(|greeting| greeting.payload());
    let login = Login::parse(bytes, u32::MAX).map(|login| login.payload());
    assert_eq!(greeting.as_deref().and_then(Greeting::parse).map(|again| again.payload()), greeting);
    assert_eq!(login.as_deref().and_then(|login| Login::parse(login, u32::MAX)).map(|again| again.payload()), login);
    for start in [Reply::Result, Reply::Prepared] {
        let step = |reply: Reply, packet: &[u8]| reply.after(packet, packet.len()).ok().filter(|next| next.goes_on());
        bytes.split(|byte| *byte == b'\n').try_fold(start, step);
    }
    mysql_wire::text_of_error(bytes);
    greeting.is_some() || login.is_some()
}

pub fn mysql_packets() -> Vec<Vec<u8>> {
    let (version, nonce, plugin) = (b"8".into(), vec![1; 20], b"caching_sha2_password".into());
    let greeting = Greeting { version, connection: 1, nonce, capabilities: u32::MAX, collation: 8, status: 2, plugin };
    vec![greeting.payload(), [&[0xff; 9][..], &[0; 23], b"user\0\x02abapp\0plugin\0\x02\0\0"].concat()]
}

/// A command reads the same however it is cut, and once it is encoded again. A reply passes unchanged.
pub fn redis(bytes: &[u8]) -> bool {
    let (mut buffer, mut passed) = (bytes.into(), Vec::new());
    if redis_wire::ReplyReader::default().pass(&mut buffer, &mut passed, |line, output| output.extend(line)).is_ok() {
        assert_eq!([&passed, &buffer[..]].concat(), bytes);
    }
    let read = |bytes: &[u8]| redis_wire::CommandReader::default().next(bytes).ok().flatten();
    let Some(whole) = read(bytes) else { return false };
    let mut reader = redis_wire::CommandReader::default();
    assert_eq!(
        (1..=bytes.len()).find_map(|end| reader.next(&bytes[..end]).expect("its whole is sound")),
        Some(whole.clone())
    );
    let (words, mut encoded) = (Vec::from_iter(whole.0.into_iter().map(|word| &bytes[word])), Vec::new());
    redis_wire::encode(&words, &mut encoded);
    assert!(
        read(&encoded).expect("it is a command").0.into_iter().map(|word| &encoded[word]).eq(words.iter().copied())
    );
    let command = Command::read(&words);
    Database { server: "", host: &Host::default(), number: 0 }.operation(&command, true, command.keys().count() > 1);
    true
}

pub fn redis_commands() -> Vec<Vec<u8>> {
    ["*3\r\n$6\r\nconfig\r\n$3\r\nget\r\n$2\r\nr*\r\n", "MSET a 1 b 2\r\n", "BLPOP a b 0\n+OK\r\n$1\r\na\r\n"]
        .map(Into::into)
        .into()
}
