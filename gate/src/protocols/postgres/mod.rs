//! PostgreSQL. The gate answers the client's login, makes its own, and then judges every statement.
//!
//! `machine` follows the protocol, `authorizer` decides each statement, and `relay` does the I/O between them.

mod authorizer;
mod counts;
mod login;
mod machine;
mod relay;
mod wire;

use std::sync::Arc;

use ipc::CallDraft;
use ledger::{Form, ProposalState};
use net::{BoxError, Duplex, lock};
use policy::{Call, Operation, sql};
use profiles::{Access, Environment, Host, Protocol};
use tokio::net::TcpStream;

use self::authorizer::StatementAuthorizer;
use self::login::{BackendLogin, Refused, ServerConnection};
use self::machine::{ConnectionMode, Machine};
use self::relay::WireRelay;
use super::database::{accept_tls, close_with, refuse, send, unreachable, with_login_timeout};
use super::{Serving, WireProtocol};
use crate::connection::Connection;
use crate::permit::Ticket;
use crate::request::malformed;
use crate::{Gate, permit};

/// One client's, once it has said who it is.
struct PostgresSession<'a> {
    gate: &'a Arc<Gate>,
    connection: &'a Connection,
    entry: &'a Host,
    database: sql::Database,
    login: BackendLogin,
    /// The options of the protocol that it asked for. The gate has none.
    extensions: Vec<String>,
}

pub struct Postgres;

impl WireProtocol for Postgres {
    fn claims(&self, _: &Gate, call: &Call<'_>) -> bool {
        call.protocol() == Some(Protocol::Postgres)
    }

    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving {
        Box::pin(async move { serve(&gate, &connection, client).await })
    }
}

async fn serve(gate: &Arc<Gate>, connection: &Connection, client: TcpStream) {
    let mut client: Box<dyn Duplex> = Box::new(client);
    let last_word = match converse(gate, connection, &mut client).await {
        Ok(()) => Vec::new(),
        Err(error) => match error.downcast::<Refused>() {
            Ok(refused) => wire::message(b'E', &[&refused.0]),
            Err(error) => wire::error("FATAL", &error.to_string()),
        },
    };
    close_with(&mut client, last_word).await;
}

async fn converse(gate: &Arc<Gate>, connection: &Connection, client: &mut Box<dyn Duplex>) -> Result<(), BoxError> {
    let (code, first) = match first_message(gate, connection, client).await {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            return Err(refuse(gate, connection, malformed(error)).await);
        }
        first => first?,
    };
    let mut session = match PostgresSession::new(gate, connection, code, &first) {
        Ok(session) => session,
        Err(cause) => return Err(refuse(gate, connection, malformed(cause)).await),
    };
    let (database, parameters) = (&session.database, &session.login.parameters);
    let settings: Vec<_> = parameters
        .iter()
        .filter_map(|(name, value)| Some((database.login_parameter(name, value)?, name, value)))
        .collect();
    let shown: String =
        settings.iter().map(|(_, name, value)| format!("-- At the login: {name} = {value}\n")).collect();
    let operations = [database.connecting()].into_iter().chain(settings.into_iter().map(|(operation, ..)| operation));
    let call = session.call(operations.collect());
    let draft = async { CallDraft::held(Form::Statement, database.0.clone(), shown.into()) };
    let mut permitted = permit::authorize_or_propose(gate, connection, &call, draft).await?;
    if code == wire::CANCEL_REQUEST {
        let (mut server, _) = login::connect(gate, permitted.ticket(), session.entry).await?;
        return Ok(send(&mut server, wire::untagged(&[&code.to_be_bytes(), &first])).await?);
    }
    if code != wire::VERSION || !session.extensions.is_empty() {
        let count = (session.extensions.len() as u32).to_be_bytes();
        let names: String = session.extensions.iter().flat_map(|name| [name, "\0"]).collect();
        send(client, wire::message(b'v', &[&wire::VERSION.to_be_bytes(), &count, names.as_bytes()])).await?;
    }
    let server = with_login_timeout(session.log_in(permitted.ticket(), client)).await;
    permitted
        .settle(if server.is_ok() { ProposalState::Done } else { ProposalState::Failed }, "the login was tried")
        .await;
    let error = match server {
        Ok(server) => return session.relay(client, server, permitted.ticket()).await,
        Err(error) => error,
    };
    // A client often tries with no password first, and hangs up to ask its user for one.
    let has_hung_up =
        error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof);
    if error.is::<Refused>() || has_hung_up {
        permitted.ticket().interrupted(error.to_string());
        return Err(error);
    }
    Err(unreachable(gate, connection, permitted.ticket(), error).await)
}

/// Its code and the rest, after any turn to TLS.
async fn first_message(
    gate: &Gate,
    connection: &Connection,
    client: &mut Box<dyn Duplex>,
) -> std::io::Result<(u32, Vec<u8>)> {
    for _ in 0..3 {
        let body = wire::read_body(client, wire::MAX_GREETING).await?;
        match body.split_first_chunk().map(|(code, rest)| (u32::from_be_bytes(*code), rest)) {
            Some((wire::GSS_REQUEST, _)) => send(client, b"N".into()).await?,
            Some((wire::TLS_REQUEST, _)) => {
                send(client, b"S".into()).await?;
                accept_tls(gate, connection, client, &["postgresql"]).await?;
            }
            Some((code, rest)) if code >> 16 == 3 || code == wire::CANCEL_REQUEST => return Ok((code, rest.to_vec())),
            _ => break,
        }
    }
    Err(wire::broken("this host speaks PostgreSQL's protocol, in version 3"))
}

impl<'a> PostgresSession<'a> {
    fn new(gate: &'a Arc<Gate>, connection: &'a Connection, code: u32, mut first: &[u8]) -> Result<Self, BoxError> {
        let (_, entry) = gate.hosts.find(&connection.host, connection.port).ok_or("its host is not listed")?;
        let mut parameters: Vec<(String, String)> = Vec::new();
        if code == wire::CANCEL_REQUEST && !lock(&gate.memory.cancel_keys).iter().any(|key| key == first) {
            return Err("it cancels a query that is not this session's".into());
        }
        while code != wire::CANCEL_REQUEST && first != b"\0" {
            let (name, value) =
                (str::from_utf8(wire::string(&mut first)?)?, str::from_utf8(wire::string(&mut first)?)?);
            if name.is_empty()
                || name == "replication"
                || parameters.iter().any(|(known, _)| known.eq_ignore_ascii_case(name))
            {
                return Err(format!("its parameter `{name:.40}` is given twice, or asks for another protocol").into());
            }
            parameters.push((name.into(), value.into()));
        }
        let extensions =
            parameters.extract_if(.., |(name, _)| name.starts_with("_pq_.")).map(|(name, _)| name).collect();
        let user = parameters.extract_if(.., |(name, _)| name == "user").next().unwrap_or_default().1;
        let mut name = parameters.extract_if(.., |(name, _)| name == "database").next().unwrap_or_default().1;
        name = if name.is_empty() { user.clone() } else { name };
        // The server would cut a longer one short, and so take another than the rules saw.
        if name.len() > sql::MAX_NAME {
            return Err("its database's name is over 63 bytes".into());
        }
        let database = sql::Database(format!(
            "postgres://{}:{}/{}",
            connection.host,
            connection.port,
            percent_encoding::utf8_percent_encode(&name, net::scrub::RESERVED)
        ));
        let is_read_only = entry.access == Access::Read || entry.environment_of(&name) == Environment::Production;
        parameters.push(("database".into(), name));
        let login = BackendLogin { user, password: None, parameters, is_read_only };
        Ok(Self { gate, connection, entry, database, login, extensions })
    }

    fn call(&self, operations: Vec<Operation>) -> Call<'a> {
        Call { operations, ..self.connection.call(&self.gate.hosts, false, None) }
    }

    async fn log_in(&mut self, ticket: &Ticket, client: &mut Box<dyn Duplex>) -> Result<ServerConnection, BoxError> {
        if let Some((user, password)) =
            self.gate.credentials.login(&self.gate.supervisor, ticket, &self.login.user).await?
        {
            (self.login.user, self.login.password) = (user, Some(password));
        }
        self.login.open(self.gate, ticket, self.entry, Some(client)).await
    }

    async fn relay(
        &self,
        client: &mut Box<dyn Duplex>,
        ServerConnection { stream, greeting, cancel_key, is_pooled, .. }: ServerConnection,
        ticket: &mut Ticket,
    ) -> Result<(), BoxError> {
        send(client, [wire::message(b'R', &[&0u32.to_be_bytes()]), greeting, wire::message(b'Z', &[b"I"])].concat())
            .await?;
        let memory = &self.gate.memory;
        lock(&memory.cancel_keys).push(cancel_key.clone());
        let path = self.login.parameters.iter().filter(|(name, _)| {
            ["options", "search_path", "role"].iter().any(|known| name.eq_ignore_ascii_case(known))
        });
        let tables = memory.tables(&self.database.0, &self.login.user, format!("{:?}", Vec::from_iter(path)));
        let relay = WireRelay::new(
            Machine::new(ConnectionMode { is_read_only: self.login.is_read_only, is_pooled }, tables),
            ticket,
        );
        let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(stream));
        let ended = tokio::select! {
            ended = relay.requests(StatementAuthorizer::new(self, ticket), from_client, to_server) => ended,
            ended = relay.replies(from_server, to_client) => ended,
        };
        drop(relay);
        lock(&memory.cancel_keys).retain(|key| *key != cancel_key);
        match ended {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                ticket.failed(&format!("a connection to {} was closed: {error}", self.database.0));
                Err(format!("Stockade closed this connection: {error}").into())
            }
            _ => Ok(()),
        }
    }
}
