//! Queries that tell a reviewer how many rows a statement would touch. None of them runs the statement.

use super::names::{self, Tokens, has, starts, take, take_name};

#[derive(Clone)]
pub struct Count {
    pub table: String,
    /// A `SELECT count(*)`.
    pub exact: Option<String>,
    /// A plain EXPLAIN, in JSON. If there is one, both take the statement's own parameters.
    pub plan: Option<String>,
}

impl Count {
    pub(super) fn of_table(table: &str) -> Self {
        Self { table: table.into(), exact: Some(format!("SELECT count(*) FROM {}", quoted(table))), plan: None }
    }

    /// `tokens` start at a DELETE or an UPDATE.
    pub(super) fn of_rows(tokens: Tokens<'_, '_>, sql: &str) -> Option<Self> {
        let depth = tokens.first()?.depth;
        let tokens = &tokens[..tokens.iter().position(|token| token.depth < depth).unwrap_or(tokens.len())];
        let text = |tokens: Tokens<'_, '_>| names::text(tokens, sql);
        let place =
            |words| tokens.iter().skip(2).position(|token| token.depth == depth && token.is(words)).map(|at| at + 2);
        let mut rest = &tokens[1..];
        take(&mut rest, "from");
        let source = tokens.len() - rest.len();
        let table = take_name(&mut rest)?;
        let end = place("returning").unwrap_or(tokens.len());
        let condition = tokens.get(place("where").unwrap_or(end)..end)?;
        // A function in the condition would run, so such a one is only planned.
        let calls = (1..condition.len()).any(|at| {
            condition[at].is("(")
                && condition[at - 1].name().is_some()
                && !starts(&condition[at - 1..], "where|and|or|not|in|any|exists")
        });
        let is_countable = !calls && place("using from").is_none() && !has(condition, "current of");
        let source = text(tokens.get(source..place("set where returning").unwrap_or(end))?)?;
        let exact =
            is_countable.then(|| format!("SELECT count(*) FROM {source} {}", text(condition).unwrap_or_default()));
        Some(Self { table, exact, plan: Some(format!("EXPLAIN (FORMAT JSON) {}", text(tokens)?)) })
    }
}

/// A plain name may be a keyword that the statement had in quotes.
fn quoted(name: &str) -> String {
    if name.contains('"') { name.into() } else { format!("\"{}\"", name.replace('.', "\".\"")) }
}
