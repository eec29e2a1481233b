//! Builds the conditions of a search. What a person has typed is always a parameter, and never a pattern.

use std::collections::BTreeSet;

use crate::access::Caller;
use crate::db::{SqlParameters, Transaction};
use crate::error::{BadRequest, Result};

const MAX_WORDS: usize = 10;

/// For a column that `Conditions::words` searches.
pub fn words<'t>(parts: impl IntoIterator<Item = &'t str>) -> String {
    Vec::from_iter(parts.into_iter().map(views::plain)).join(" ").to_lowercase()
}

/// For a column that `Conditions::line` searches.
pub fn lines<'t>(names: impl IntoIterator<Item = &'t str>) -> String {
    let names = BTreeSet::from_iter(names.into_iter().filter(|name| !name.is_empty()).map(views::plain));
    names.iter().map(|name| format!("\n{name}")).collect::<String>() + "\n"
}

pub struct Conditions {
    pub parameters: SqlParameters,
    parts: Vec<String>,
}

impl Conditions {
    /// What the caller may see, within one project if that is given.
    pub fn of(caller: &Caller, project: Option<&str>) -> Self {
        let mut parameters = SqlParameters::default();
        let parts = vec![caller.scope(project, &mut parameters)];
        Self { parameters, parts }
    }

    pub fn and(&mut self, condition: impl FnOnce(&mut SqlParameters) -> String) {
        self.parts.push(format!("({})", condition(&mut self.parameters)));
    }

    pub fn equal(&mut self, column: &str, value: Option<impl Into<crate::db::SqlValue>>) {
        if let Some(value) = value {
            self.and(|parameters| format!("{column} = {}", parameters.add(value)));
        }
    }

    fn holds(&mut self, column: &str, text: &str) {
        let escaped = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        self.and(|parameters| format!("{column} LIKE {} ESCAPE '!'", parameters.add(format!("%{escaped}%"))));
    }

    /// Each word of `typed` is somewhere in the column.
    pub fn words(&mut self, typed: Option<&String>) -> Result<()> {
        let typed = typed.map(|text| text.to_lowercase()).unwrap_or_default();
        if typed.split_whitespace().count() > MAX_WORDS {
            return Err(BadRequest::TooManyWords { limit: MAX_WORDS }.into());
        }
        typed.split_whitespace().for_each(|word| self.holds("words", word));
        Ok(())
    }

    pub fn line(&mut self, column: &str, name: Option<&String>) {
        if let Some(name) = name {
            self.holds(column, &format!("\n{name}\n"));
        }
    }

    /// `column` starts with a day in UTC, with `separator` between its parts.
    pub fn day(&mut self, column: &str, day: Option<&String>, separator: &str) -> Result<()> {
        let Some(day) = day else { return Ok(()) };
        let start = humantime::parse_rfc3339(&format!("{day}T00:00:00Z"))
            .ok()
            .filter(|_| day.as_str() < "9999")
            .ok_or(BadRequest::Day)?;
        let next =
            format!("{:.10}", humantime::format_rfc3339(start + std::time::Duration::from_hours(24)).to_string());
        let [from, to] = [day, &next].map(|day| day.replace('-', separator));
        self.and(|parameters| format!("{column} >= {} AND {column} < {}", parameters.add(from), parameters.add(to)));
        Ok(())
    }

    pub fn text(&self) -> String {
        self.parts.join(" AND ")
    }

    /// `sum` is like `count(*)`.
    pub fn total(&self, db: &mut Transaction, table: &str, sum: &str) -> Result<u64> {
        let query = format!("SELECT CAST(COALESCE({sum}, 0) AS BIGINT) AS total FROM {table} WHERE {}", self.text());
        db.row(&query, &self.parameters.0)?.map_or(Ok(0), |row| row.count("total"))
    }
}
