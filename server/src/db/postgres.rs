//! The database as a PostgreSQL server, which serves any number of replicas.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use postgres::config::{Host, SslMode};
use postgres::types::{ToSql, Type};
use postgres::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{SqlConnection, SqlEngine, SqlRow, SqlValue};
use crate::error::{Result, StartupError};

const TIMEOUT: Duration = Duration::from_secs(5);

/// A replica that hangs in a transaction must not keep the others from its locks. To compile a query takes longer than to run it.
const TIMEOUTS: &str = "SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off";

pub(super) fn engine(url: &str) -> Result<SqlEngine> {
    let (mut config, authorities) = parse(url)?;
    config.connect_timeout(TIMEOUT).tcp_user_timeout(2 * TIMEOUT).keepalives_idle(TIMEOUT).application_name("stockade");
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        None => rustls_native_certs::load_native_certs().certs,
        Some(path) => CertificateDer::pem_file_iter(&path)
            .and_then(Iterator::collect)
            .map_err(|cause| StartupError::DatabaseRoots { path, cause })?,
    });
    let tls = ClientConfig::builder_with_provider(crate::crypto()).with_safe_default_protocol_versions()?;
    let tls = MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth());
    let connect = move || {
        let mut client = config.connect(tls.clone())?;
        client.batch_execute(TIMEOUTS)?;
        Ok(Box::new(client) as Box<dyn SqlConnection>)
    };
    Ok(SqlEngine {
        connect: Box::new(connect),
        begin_writing: "BEGIN ISOLATION LEVEL READ COMMITTED",
        migration_lock: "SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(7807333)",
        readers: 6,
        writers: 6,
    })
}

/// TLS is verified or it is off, which must be asked for anywhere but on this machine.
fn parse(url: &str) -> Result<(Config, Option<PathBuf>)> {
    let (bare, query) = url.split_once('?').unwrap_or((url, ""));
    let (own, rest): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
    let setting = |name: &str| {
        form_urlencoded::parse(own.join("&").as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    };
    let mut config: Config = format!("{bare}?{}", rest.join("&")).parse().map_err(|_| StartupError::DatabaseUrl)?;
    let is_here = |host: &Host| match host {
        Host::Tcp(name) => name.parse::<profiles::HostName>().is_ok_and(|name| name.is_loopback()),
        Host::Unix(_) => true,
    };
    let authorities = setting("sslrootcert").filter(|name| name != "system").map(PathBuf::from);
    let is_plain = match setting("sslmode") {
        Some(mode) => mode == "disable",
        None => authorities.is_none() && config.get_hosts().iter().all(is_here),
    };
    config.ssl_mode(if is_plain { SslMode::Disable } else { SslMode::Require });
    Ok((config, authorities))
}

impl SqlConnection for Client {
    fn query(&mut self, statement: &str, values: &[SqlValue]) -> Result<Vec<SqlRow>> {
        let values = values.iter().map(|value| match value {
            SqlValue::Int(number) => (number as &(dyn ToSql + Sync), Type::INT8),
            SqlValue::Text(text) => (text as _, Type::TEXT),
        });
        let rows = self.query_typed(statement, &values.collect::<Vec<_>>())?;
        let columns: Arc<[_]> =
            rows.iter().take(1).flat_map(|row| row.columns()).map(|column| column.name().to_owned()).collect();
        let convert = |row: &postgres::Row| {
            let cell = |(index, column): (usize, &postgres::Column)| match *column.type_() {
                Type::INT8 => row.try_get(index).map(SqlValue::Int),
                _ => row.try_get(index).map(SqlValue::Text),
            };
            let values = row.columns().iter().enumerate().map(cell).collect::<Result<_, _>>()?;
            Ok(SqlRow { columns: Arc::clone(&columns), values })
        };
        rows.iter().map(convert).collect()
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        Ok(self.batch_execute(statements)?)
    }
}
