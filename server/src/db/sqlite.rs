//! One file, for one replica.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rusqlite::types::{ToSql, ValueRef};

use super::{Connection, Engine, Row, TIMEOUT, Value};
use crate::fault::Result;

pub(super) fn engine(path: PathBuf) -> Result<Engine> {
    // It holds the keys. SQLite gives its other files the same mode.
    File::options().append(true).create(true).mode(0o600).open(&path)?;
    let connect = move || {
        let connection = rusqlite::Connection::open(&path)?;
        connection.busy_timeout(TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")?;
        Ok(Box::new(connection) as Box<dyn Connection>)
    };
    Ok(Engine {
        connect: Box::new(connect),
        begin_writing: "BEGIN IMMEDIATE",
        migration_lock: "",
        readers: 4,
        writers: 1,
    })
}

impl Connection for rusqlite::Connection {
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>> {
        // To SQLite `$2` is a name, and `?2` a place.
        let mut statement = self.prepare_cached(&statement.replace('$', "?"))?;
        let values = values.iter().map(|value| match value {
            Value::Int(number) => number as &dyn ToSql,
            Value::Text(text) => text,
        });
        let columns = statement.column_count();
        let rows = statement.query_map(rusqlite::params_from_iter(values), |row| {
            let cell = |column| match row.get_ref(column)? {
                ValueRef::Integer(number) => Ok(Value::Int(number)),
                _ => row.get(column).map(Value::Text),
            };
            (0..columns).map(cell).collect::<rusqlite::Result<_>>().map(Row)
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        Ok(self.execute_batch(statements)?)
    }
}
