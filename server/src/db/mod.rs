//! One way to both databases: the same statements, with `$1` for a value, and only text and integers.

mod postgres;
pub mod settings;
mod sqlite;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::fault::{Fault, Result};

const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

/// How long work waits for a connection.
const TIMEOUT: Duration = Duration::from_secs(10);

pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

#[derive(Clone)]
pub enum Value {
    Int(i64),
    Text(String),
}

pub struct Row(Vec<Value>);

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::db::Value::from($value)),*] };
}
pub(crate) use values;

trait Connection: Send {
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>>;
    fn script(&mut self, statements: &str) -> Result<()>;
}

/// What differs between the two.
struct Engine {
    connect: Box<dyn Fn() -> Result<Box<dyn Connection>> + Send + Sync>,
    begin_writing: &'static str,
    /// It keeps other replicas from migrating too.
    migration_lock: &'static str,
    readers: usize,
    writers: usize,
}

pub struct Database {
    engine: Engine,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
}

pub struct Transaction(Box<dyn Connection>);

impl Database {
    /// Brings its tables up to date.
    pub fn open(location: Location) -> Result<Arc<Self>> {
        let engine = match location {
            Location::Sqlite(path) => sqlite::engine(path)?,
            Location::Postgres(url) => postgres::engine(&url)?,
        };
        let [readers, writers] = [engine.readers, engine.writers].map(|count| Arc::new(Semaphore::new(count)));
        let database = Self { engine, idle: Mutex::default(), readers, writers };
        database.write_here(|db| {
            db.0.script(database.engine.migration_lock)?;
            db.0.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
            let done = db.rows("SELECT version FROM migrations", &[])?.len();
            let newer =
                || Fault::refused("the database is from a newer Stockade\nUpgrade this one, or restore a backup.");
            for (migration, version) in MIGRATIONS.get(done..).ok_or_else(newer)?.iter().zip(done as i64 + 1..) {
                db.0.script(migration)?;
                db.run("INSERT INTO migrations VALUES ($1)", values![version])?;
            }
            Ok(())
        })?;
        Ok(Arc::new(database))
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.aside(&self.readers, "BEGIN", work).await
    }

    /// All or nothing. On PostgreSQL others write too, so `work` locks what it reads, by changing that first.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.aside(&self.writers, self.engine.begin_writing, work).await
    }

    /// It blocks.
    pub fn write_here<T>(&self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.transact(self.engine.begin_writing, work)
    }

    async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        places: &Arc<Semaphore>,
        begin: &'static str,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (database, place) =
            (Arc::clone(self), tokio::time::timeout(TIMEOUT, Arc::clone(places).acquire_owned()).await??);
        tokio::task::spawn_blocking(move || (database.transact(begin, work), drop(place)).0).await?
    }

    fn transact<T>(&self, begin: &str, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        // One that was kept may have outlived its server.
        let kept = std::iter::from_fn(|| idle().pop()).find_map(|mut kept| kept.script(begin).is_ok().then_some(kept));
        let fresh = || (self.engine.connect)().and_then(|mut fresh| fresh.script(begin).map(|()| fresh));
        let mut db = Transaction(kept.map_or_else(fresh, Ok)?);
        let result = work(&mut db);
        let ended = db.0.script(if result.is_ok() { "COMMIT" } else { "ROLLBACK" });
        if ended.is_ok() {
            idle().push(db.0);
        }
        result.and_then(|value| ended.map(|()| value))
    }
}

impl Transaction {
    pub fn rows(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>> {
        // PostgreSQL cannot store one, and both must answer alike.
        if values.iter().any(|value| matches!(value, Value::Text(text) if text.contains('\0'))) {
            return Err(Fault::invalid("the request holds a NUL\nLeave it out."));
        }
        self.0.query(statement, values)
    }

    pub fn row(&mut self, statement: &str, values: &[Value]) -> Result<Option<Row>> {
        Ok(self.rows(statement, values)?.pop())
    }

    pub fn run(&mut self, statement: &str, values: &[Value]) -> Result<()> {
        self.rows(statement, values).map(drop)
    }
}

/// The values of a statement that is put together from parts.
#[derive(Default)]
pub struct Bound(pub Vec<Value>);

impl Bound {
    /// Returns what stands for it in the statement.
    pub fn add(&mut self, value: impl Into<Value>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }
}

impl Row {
    pub fn text(&self, column: usize) -> &str {
        if let Some(Value::Text(text)) = self.0.get(column) { text } else { "" }
    }

    pub fn int(&self, column: usize) -> i64 {
        if let Some(Value::Int(number)) = self.0.get(column) { *number } else { 0 }
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(column))?)
    }
}

macro_rules! value_from {
    ($variant:ident: $($kind:ty),*) => {
        $(impl From<$kind> for Value {
            fn from(value: $kind) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
value_from!(Int: i64, bool);
value_from!(Text: String, &String, &str);

pub fn now() -> i64 {
    ledger::after(Duration::ZERO)
}

pub fn ago(span: Duration) -> i64 {
    now().saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX))
}
