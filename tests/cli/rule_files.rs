//! Cedar files as large and as odd as people and generators write them.

use crate::support::{Machine, Run};

fn under(machine: &Machine, annotations: &str, condition: &str, script: &str) -> Run {
    let rule = format!(
        "// (((\n@id(\"own\") @why(\"Not (((this.\") {annotations}\nforbid (principal, action, resource) when {{ {condition} }};"
    );
    machine.write("../own.cedar", rule);
    machine.write("../p.toml", "policy.files = ['own.cedar']");
    machine.inside(&["-p", "../p.toml"], script)
}

const MATCH: &str = r#"resource.name == "touch refused""#;

fn nested(depth: usize) -> [String; 3] {
    [
        format!("{}{MATCH}{}", "(".repeat(depth), ")".repeat(depth)),
        format!("{}{MATCH}", "if false then false else ".repeat(depth)),
        format!("{0}resource.name{1} == {0}\"touch refused\"{1}", "[".repeat(depth), "]".repeat(depth)),
    ]
}

fn alternatives(count: usize) -> String {
    (0..count).map(|number| format!("resource.name == \"{number}\" || ")).collect::<String>() + MATCH
}

#[test]
fn a_rule_within_the_limits_is_enforced() {
    let machine = Machine::new();
    for condition in nested(490).into_iter().take(2).chain([alternatives(3000)]) {
        under(&machine, "", &condition, "touch allowed; touch refused").fails("Not (((this.");
        assert!(machine.has("allowed") && !machine.has("refused"));
    }
}

#[test]
fn a_rule_past_the_limits_is_refused_with_its_line() {
    let machine = Machine::new();
    for condition in nested(2000) {
        under(&machine, "", &condition, "true").exits(125).says("own.cedar:3").says("nested more than 500 deep");
    }
    for condition in [
        alternatives(15_000),
        format!("{} > 0", "1 + ".repeat(15_000) + "1"),
        format!("resource{}", ".a".repeat(15_000)),
    ] {
        under(&machine, "", &condition, "true").exits(125).says("own.cedar:3").says("more than 10,000");
    }
}

#[test]
fn an_unknown_annotation_is_named() {
    let machine = Machine::new();
    under(&machine, "@reveiw", MATCH, "true").succeeds().says("`own` has @reveiw").says("@review and @audit.");
    under(&machine, "@review", MATCH, "true").succeeds().never_says("stockade");
}
