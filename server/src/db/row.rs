//! The values that go into a statement, and the rows that come out. A column is read by its name and its type, and a
//! mistake in either is an error.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::error::{Result, ServerError};

#[derive(Clone)]
pub enum SqlValue {
    Int(i64),
    Text(String),
}

macro_rules! value_from {
    ($variant:ident: $($kind:ty),*) => {
        $(impl From<$kind> for SqlValue {
            fn from(value: $kind) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
value_from!(Int: i64, bool);
value_from!(Text: String, &String, &str);

/// The values of a statement that is put together from parts.
#[derive(Default)]
pub struct SqlParameters(pub Vec<SqlValue>);

impl SqlParameters {
    /// Returns what stands for it in the statement.
    pub fn add(&mut self, value: impl Into<SqlValue>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("`{0}` gave no row")]
    NoRow(&'static str),
    #[error("the result has no column `{0}`")]
    NoColumn(&'static str),
    #[error("the column `{0}` does not hold text")]
    NotText(&'static str),
    #[error("the column `{0}` does not hold an integer")]
    NotAnInteger(&'static str),
    #[error("the column `{0}` holds a number that is out of range")]
    OutOfRange(&'static str),
}

impl From<RowError> for ServerError {
    fn from(cause: RowError) -> Self {
        Self::database(cause)
    }
}

pub struct SqlRow {
    pub(super) columns: Arc<[String]>,
    pub(super) values: Vec<SqlValue>,
}

impl SqlRow {
    fn value(&self, column: &'static str) -> Result<&SqlValue, RowError> {
        let found = self.columns.iter().zip(&self.values).find(|(name, _)| *name == column);
        found.map(|(_, value)| value).ok_or(RowError::NoColumn(column))
    }

    pub fn text(&self, column: &'static str) -> Result<&str> {
        match self.value(column)? {
            SqlValue::Text(text) => Ok(text),
            SqlValue::Int(_) => Err(RowError::NotText(column).into()),
        }
    }

    pub fn int(&self, column: &'static str) -> Result<i64> {
        match self.value(column)? {
            SqlValue::Int(number) => Ok(*number),
            SqlValue::Text(_) => Err(RowError::NotAnInteger(column).into()),
        }
    }

    /// An integer that is not negative.
    pub fn count(&self, column: &'static str) -> Result<u64> {
        Ok(self.int(column)?.try_into().map_err(|_| RowError::OutOfRange(column))?)
    }

    pub fn json<T: DeserializeOwned>(&self, column: &'static str) -> Result<T> {
        Ok(serde_json::from_str(self.text(column)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::{DatabaseLocation, DatabasePool};

    /// The value, or the cause that the server would log.
    fn read<T>(query: &'static str, get: impl Fn(&SqlRow) -> Result<T>) -> Result<T, String> {
        let folder = tempfile::tempdir().unwrap();
        let db =
            DatabasePool::open(DatabaseLocation::Sqlite(folder.path().join("server.db")), Default::default()).unwrap();
        db.write_blocking(|db| get(&db.one_row(query, &[])?)).map_err(|error| error.detail().unwrap())
    }

    #[test]
    fn a_column_is_read_only_by_its_own_name_and_type() {
        let row = "SELECT 'a' AS word, 7 AS number, -1 AS negative";
        let text = |column| read(row, |row| row.text(column).map(str::to_owned));
        assert_eq!(text("word").unwrap(), "a");
        assert_eq!(text("words").unwrap_err(), "the result has no column `words`");
        assert_eq!(text("number").unwrap_err(), "the column `number` does not hold text");

        let count = |column| read(row, |row| row.count(column));
        assert_eq!(count("number").unwrap(), 7);
        assert_eq!(count("word").unwrap_err(), "the column `word` does not hold an integer");
        assert!(count("negative").unwrap_err().contains("out of range"));
    }

    #[test]
    fn a_null_or_a_missing_row_is_not_read_as_empty() {
        let text = |query| read(query, |row| row.text("value").map(str::to_owned));
        assert_eq!(text("SELECT '' AS value").unwrap(), "");
        assert!(text("SELECT NULL AS value").unwrap_err().contains("Null"));
        assert!(text("SELECT value FROM settings").unwrap_err().contains("gave no row"));
    }
}
