//! One target for each parser that reads a sandbox's bytes. None may panic, hang or grow without bound.

mod databases;
mod docker;
mod git;
mod plan;
mod postgres;
mod repository;
mod requests;
mod scrub;
mod ssh;
#[allow(dead_code)]
#[path = "../../gate/src/protocols/postgres/wire.rs"]
mod wire;

use policy::sql::{self, Database, Tables};

pub struct FuzzTarget {
    pub name: &'static str,
    /// Returns whether the input was taken for a sound one.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget { name: "push", run: git::push, seeds: git::pushes },
    FuzzTarget { name: "pack", run: git::pack, seeds: git::packs },
    FuzzTarget { name: "repository", run: repository::read, seeds: repository::seeds },
    FuzzTarget { name: "requests", run: requests::derive, seeds: requests::seeds },
    FuzzTarget { name: "scrub", run: scrub::echo, seeds: scrub::seeds },
    FuzzTarget { name: "ssh", run: ssh::command, seeds: ssh::commands },
    FuzzTarget { name: "docker", run: docker::read, seeds: docker::seeds },
    FuzzTarget { name: "sql", run: read_sql, seeds: statements },
    FuzzTarget { name: "mysql-sql", run: databases::mysql_sql, seeds: databases::mysql_statements },
    FuzzTarget { name: "mysql", run: databases::mysql_packet, seeds: databases::mysql_packets },
    FuzzTarget { name: "redis", run: databases::redis, seeds: databases::redis_commands },
    FuzzTarget { name: "plan", run: plan::read, seeds: plan::seeds },
    FuzzTarget { name: "postgres-state", run: postgres::converse, seeds: postgres::seeds },
    FuzzTarget {
        name: "postgres",
        run: read_messages,
        seeds: || vec![wire::message(b'B', &[b"\0\0\0\x01\0\0\0\x01\0\0\0\x01a\0\0"])],
    },
];

struct Blank;

impl policy::Memory for Blank {
    fn made(&self, _: &str) -> Option<String> {
        Some(String::new())
    }
}

fn read_sql(bytes: &[u8]) -> bool {
    let Ok(statements) = sql::parse(&String::from_utf8_lossy(bytes)) else { return false };
    let operations = Database(String::new()).operations(&statements, &mut Tables::default());
    assert_eq!(operations.is_empty(), statements.is_empty());
    // A count must be one statement, or the gate itself would run the rest.
    for text in
        statements.iter().flat_map(sql::Statement::counts).flat_map(|count| count.exact.iter().chain(&count.plan))
    {
        assert!(sql::parse(text).is_ok_and(|parsed| parsed.len() == 1) || sql::parse(text).is_err(), "{text}");
    }
    true
}

fn statements() -> Vec<Vec<u8>> {
    let rows = include_str!("../../policy/tests/statements.txt").lines().filter_map(|line| line.split_once(": "));
    rows.filter(|(label, _)| *label != "unread" && !label.starts_with('#')).map(|(_, text)| text.into()).collect()
}

fn read_messages(bytes: &[u8]) -> bool {
    let (mut buffer, mut has_values) = (bytes.into(), false);
    while let Ok(Some((tag, length))) = wire::header(AsRef::as_ref(&buffer), 1 << 20)
        && let Some(body) = wire::take(&mut buffer, length)
    {
        assert_eq!(wire::message(tag, &[&body]).len(), 5 + length);
        let (mut rest, error) = (&body[..], wire::error("ERROR", &wire::text_of_error(&body)));
        assert_eq!(wire::header(&error, usize::MAX).ok(), Some(Some((b'E', error.len() - 5))));
        has_values |=
            wire::string(&mut rest).and_then(|_| wire::string(&mut rest)).is_ok() && wire::parameters(rest).is_some();
    }
    has_values
}

#[test]
fn each_seed_is_sound_so_that_fuzzing_starts_deep() {
    for target in TARGETS {
        for seed in (target.seeds)() {
            assert!((target.run)(&seed), "{}: {}", target.name, String::from_utf8_lossy(&seed));
        }
    }
}
