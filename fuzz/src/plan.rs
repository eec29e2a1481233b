//! A saved plan of Terraform's: its archive, or the entry `tfplan` by itself.

use policy::terraform::{Coverage, Plan};
use profiles::Hosts;

pub fn read(bytes: &[u8]) -> bool {
    let Ok(plan) = Plan::read(bytes).or_else(|_| Plan::decode(bytes)) else { return false };
    let (shown, has_changes) = (plan.describe(), !plan.changes.is_empty());
    // No address or value may pass for a further change.
    assert_eq!(shown.lines().filter(|line| !line.starts_with(' ')).count(), plan.changes.len(), "{shown}");
    for change in &plan.changes {
        change.environment(&Hosts::default());
    }
    Coverage::of(plan);
    has_changes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
    let value = field(2, &field(1, b"\x82\xa4name\xa1a\xa4list\x92\x01\xc3"));
    let plan = |action| {
        let change = [&[8, action][..], &value, &value, &field(3, &field(1, &field(1, b"name")))].concat();
        [&[8, 3][..], &field(3, &[field(9, &change), field(13, b"module.m[\"a.b\"].aws_iam_role.r")].concat())].concat()
    };
    [1, 3, 5, 6].map(plan).into()
}
