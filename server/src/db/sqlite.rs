//! The database as one SQLite file, which serves one replica.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::types::{ToSql, ValueRef};

use super::{SqlConnection, SqlEngine, SqlRow, SqlValue, TIMEOUT};
use crate::error::Result;

pub(super) fn engine(path: PathBuf) -> Result<SqlEngine> {
    // It holds the keys. SQLite gives its other files the same mode.
    File::options().append(true).create(true).mode(0o600).open(&path)?;
    let connect = move || {
        let connection = rusqlite::Connection::open(&path)?;
        connection.busy_timeout(TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")?;
        Ok(Box::new(connection) as Box<dyn SqlConnection>)
    };
    Ok(SqlEngine {
        connect: Box::new(connect),
        begin_writing: "BEGIN IMMEDIATE",
        migration_lock: "",
        readers: 4,
        writers: 1,
    })
}

impl SqlConnection for rusqlite::Connection {
    fn query(&mut self, statement: &str, values: &[SqlValue]) -> Result<Vec<SqlRow>> {
        // To SQLite `$2` is a name, and `?2` a place.
        let mut statement = self.prepare_cached(&statement.replace('$', "?"))?;
        let values = values.iter().map(|value| match value {
            SqlValue::Int(number) => number as &dyn ToSql,
            SqlValue::Text(text) => text,
        });
        let columns: Arc<[_]> = statement.column_names().map(str::to_owned).collect();
        let rows = statement.query_map(rusqlite::params_from_iter(values), |row| {
            let cell = |column| match row.get_ref(column)? {
                ValueRef::Integer(number) => Ok(SqlValue::Int(number)),
                _ => row.get(column).map(SqlValue::Text),
            };
            let values = (0..columns.len()).map(cell).collect::<rusqlite::Result<_>>()?;
            Ok(SqlRow { columns: Arc::clone(&columns), values })
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        Ok(self.execute_batch(statements)?)
    }
}
