//! The SQL reader against PostgreSQL's own parser and catalog.

use std::collections::BTreeSet;

use policy::sql::{self, Tables};
use profiles::{ResourceKind, Verb};

use crate::database::Database;
use crate::support::{Finish, Machine};

/// With `write` if any statement is more than a read.
fn classes(statements: &[sql::Statement]) -> BTreeSet<&'static str> {
    let operations = sql::Database("postgres://db.test:5432/app".into()).operations(statements, &mut Tables::default());
    let classes = operations.iter().flat_map(|operation| match (operation.action.verb, operation.action.kind) {
        (Verb::Read, ResourceKind::Secret) => &["secret"][..],
        (Verb::Read, _) => &[],
        (_, ResourceKind::IamPolicy) => &["control", "write"],
        (Verb::Delete, _) => &["delete", "write"],
        (Verb::Execute, _) => &["unknown", "write"],
        _ => &["write"],
    });
    classes.copied().collect()
}

#[test]
fn the_reader_finds_all_that_the_servers_parser_finds_and_is_not_misled_by_names() {
    let machine = Machine::new();
    machine.write("oracle.py", include_str!("oracle.py"));
    machine.write("statements.txt", include_str!("../../../policy/tests/statements.txt"));
    let cases = machine.command("driver-python").args(["oracle.py", "statements.txt"]).finish().succeeds().json_lines();
    let (mut wrong, mut compared) = (Vec::new(), [0, 0]);
    for case in &cases {
        let (text, is_exact) = (case["sql"].as_str().unwrap(), case["is_exact"] == true);
        let expected: BTreeSet<_> =
            case["classes"].as_array().unwrap().iter().map(|class| class.as_str().unwrap()).collect();
        let Ok(statements) = sql::parse(text) else {
            // To refuse is safe, and wrong only for an ordinary form.
            wrong.extend(is_exact.then(|| format!("{text:?} is not read")));
            continue;
        };
        let found = classes(&statements);
        let is_same = found == expected && case["statements"] == statements.len();
        if !found.is_superset(&expected) || (is_exact && !is_same) {
            wrong.push(format!("{text:?} is taken for {found:?}, and is {expected:?}"));
        }
        compared[usize::from(is_exact)] += 1;
    }
    assert!(wrong.is_empty(), "{} are wrong: {:#?}", wrong.len(), &wrong[..wrong.len().min(25)]);
    assert!(compared.iter().all(|count| *count > 2000), "only {compared:?} were compared");
}

#[test]
fn a_function_that_is_called_by_number_is_the_one_that_the_gate_takes_it_for() {
    let known: Vec<_> = (0..10_000).filter_map(|oid| Some(format!("{oid}|{}", sql::function_by_oid(oid)?))).collect();
    // Those two reach the server's files, and are left to SELECT.
    let listed = "SELECT oid, proname FROM pg_proc WHERE proname ~ '^lo(_|read|write)' AND proname !~ 'import|export' ORDER BY oid";
    assert_eq!(known.join("\n"), Database::start("test").as_owner(listed));
}
