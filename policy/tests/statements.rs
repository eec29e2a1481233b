//! A table of SQL, and the limits of reading it.

use profiles::{ResourceKind, Verb};
use stockade_policy::sql::{self, Database, Tables};

const GRAVEST_FIRST: [&str; 6] = ["secret", "delete", "control", "unknown", "write", "read"];

fn label(text: &str) -> &'static str {
    let Ok(statements) = sql::parse(text) else { return "unread" };
    let operations = Database("postgres://db.test:5432/app".into()).operations(&statements, &mut Tables::default());
    let labels = operations.iter().map(|operation| match (operation.action.verb, operation.action.kind) {
        (_, ResourceKind::Secret) => "secret",
        (_, ResourceKind::IamPolicy) => "control",
        (Verb::Delete, _) => "delete",
        (Verb::Execute, _) => "unknown",
        (Verb::Read, _) => "read",
        _ => "write",
    });
    labels.min_by_key(|label| GRAVEST_FIRST.iter().position(|known| known == label)).unwrap_or("nothing")
}

#[test]
fn each_statement_is_taken_for_what_it_does() {
    let rows = include_str!("statements.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(": "));
    let wrong: Vec<_> = rows
        .map(|(expected, text)| (expected, label(text), text))
        .filter(|(expected, seen, _)| expected != seen)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn large_queries_are_read_up_to_the_limits() {
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!([label(&nested(1000)), label(&nested(1001))], ["read", "unread"]);
    assert_eq!([label(&"SELECT 1;".repeat(9999)), label(&"SELECT 1;".repeat(10_000))], ["read", "unread"]);
    assert_eq!(label(&format!("INSERT INTO t VALUES {}(1)", "(1, 'a'), ".repeat(50_000))), "write");
}
