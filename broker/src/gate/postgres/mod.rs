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
use std::time::Duration;

use ledger::{Form, ProposalState};
use policy::{Call, Finding, Operation, sql};
use profiles::{Access, Environment, Host};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::authorizer::Authorizer;
use self::login::{Login, Refused, Server, send};
use self::machine::{Machine, Mode};
use self::relay::Relay;
use super::review::{self, Asked};
use super::{Dialled, Gate, reply};
use crate::permit::Permit;
use crate::upstream::{DialError, Duplex};
use crate::{BoxError, lock};

const TIMEOUT: Duration = Duration::from_secs(60);

/// One client's, once it has said who it is.
struct Connection<'a> {
    gate: &'a Arc<Gate>,
    dialled: &'a Dialled,
    entry: &'a Host,
    database: sql::Database,
    login: Login,
    /// The options of the protocol that it asked for. The gate has none.
    extensions: Vec<String>,
}

pub async fn serve(gate: &Arc<Gate>, dialled: &Dialled, client: TcpStream) {
    let mut client: Box<dyn Duplex> = Box::new(client);
    let last_word = match converse(gate, dialled, &mut client).await {
        Ok(()) => Vec::new(),
        Err(error) => match error.downcast::<Refused>() {
            Ok(refused) => wire::message(b'E', &[&refused.0]),
            Err(error) => wire::error("FATAL", &error.to_string()),
        },
    };
    let _ = timeout(TIMEOUT, async { (send(&mut client, last_word).await, client.shutdown().await) }).await;
}

async fn converse(gate: &Arc<Gate>, dialled: &Dialled, client: &mut Box<dyn Duplex>) -> Result<(), BoxError> {
    let turn_away = |finding| reply::text_of(&gate.judge.turn_away(&gate.call(dialled, false, Some(finding))));
    let (code, first) = match first_message(gate, dialled, client).await {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            return Err(turn_away(Finding::Malformed(error.to_string())).into());
        }
        first => first?,
    };
    let mut connection = Connection::new(gate, dialled, code, &first)
        .map_err(|cause| turn_away(Finding::Malformed(cause.to_string())))?;
    let (database, parameters) = (&connection.database, &connection.login.parameters);
    let settings: Vec<_> = parameters
        .iter()
        .filter_map(|(name, value)| Some((database.login_parameter(name, value)?, name, value)))
        .collect();
    let shown: String =
        settings.iter().map(|(_, name, value)| format!("-- At the login: {name} = {value}\n")).collect();
    let operations = [database.connecting()].into_iter().chain(settings.into_iter().map(|(operation, ..)| operation));
    let call = connection.call(operations.collect());
    let asked = async { Asked::held(Form::Statement, database.0.clone(), shown.into()) };
    let mut leave = review::obtain(gate, dialled, &call, asked).await.map_err(|refusal| reply::text_of(&refusal))?;
    if code == wire::CANCEL_REQUEST {
        let (mut server, _) = login::connect(gate, &leave.permit, connection.entry).await?;
        return Ok(send(&mut server, wire::untagged(&[&code.to_be_bytes(), &first])).await?);
    }
    if code != wire::VERSION || !connection.extensions.is_empty() {
        let count = (connection.extensions.len() as u32).to_be_bytes();
        let names: String = connection.extensions.iter().flat_map(|name| [name, "\0"]).collect();
        send(client, wire::message(b'v', &[&wire::VERSION.to_be_bytes(), &count, names.as_bytes()])).await?;
    }
    let server = timeout(TIMEOUT, connection.log_in(&leave.permit, client))
        .await
        .unwrap_or_else(|_| Err("no answer in a minute".into()));
    leave.settle(if server.is_ok() { ProposalState::Done } else { ProposalState::Failed }, "the login was tried").await;
    let server = server.map_err(|error| match error.downcast_ref() {
        Some(DialError::Private(ip)) => turn_away(Finding::PrivateAddress(*ip)).into(),
        // A client often tries with no password first, and hangs up to ask its user for one.
        _ if error.is::<Refused>()
            || error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof) =>
        {
            leave.permit.interrupted(error.to_string());
            error
        }
        _ => {
            let problem = format!("cannot reach {}:{}: {error}", dialled.host, dialled.port);
            leave.permit.failed(&problem);
            format!("Stockade allowed this, but it {problem}").into()
        }
    })?;
    connection.relay(client, server, &mut leave.permit).await
}

/// Its code and the rest, after any turn to TLS.
async fn first_message(
    gate: &Gate,
    dialled: &Dialled,
    client: &mut Box<dyn Duplex>,
) -> std::io::Result<(u32, Vec<u8>)> {
    for _ in 0..3 {
        let body = wire::read_body(client, wire::MAX_GREETING).await?;
        match body.split_first_chunk().map(|(code, rest)| (u32::from_be_bytes(*code), rest)) {
            Some((wire::GSS_REQUEST, _)) => send(client, b"N".into()).await?,
            Some((wire::TLS_REQUEST, _)) => {
                let mut config =
                    Arc::unwrap_or_clone(gate.authority.server_for(&dialled.host).map_err(std::io::Error::other)?);
                config.alpn_protocols = vec![b"postgresql".into()];
                send(client, b"S".into()).await?;
                let plain = std::mem::replace(client, Box::new(tokio::io::empty()));
                *client = Box::new(TlsAcceptor::from(Arc::new(config)).accept(crate::for_tls(plain)).await?);
            }
            Some((code, rest)) if code >> 16 == 3 || code == wire::CANCEL_REQUEST => return Ok((code, rest.to_vec())),
            _ => break,
        }
    }
    Err(wire::broken("this host speaks PostgreSQL's protocol, in version 3"))
}

impl<'a> Connection<'a> {
    fn new(gate: &'a Arc<Gate>, dialled: &'a Dialled, code: u32, mut first: &[u8]) -> Result<Self, BoxError> {
        let (_, entry) = gate.hosts.find(&dialled.host, dialled.port).ok_or("its host is not listed")?;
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
            dialled.host,
            dialled.port,
            percent_encoding::utf8_percent_encode(&name, crate::scrub::RESERVED)
        ));
        parameters.push(("database".into(), name));
        let is_read_only = entry.access == Access::Read || entry.environment == Environment::Production;
        let login = Login { user, password: None, parameters, is_read_only };
        Ok(Self { gate, dialled, entry, database, login, extensions })
    }

    fn call(&self, operations: Vec<Operation>) -> Call<'a> {
        Call { operations, ..self.gate.call(self.dialled, false, None) }
    }

    async fn log_in(&mut self, permit: &Permit, client: &mut Box<dyn Duplex>) -> Result<Server, BoxError> {
        if let Some(slot) = self.gate.slot(&self.call(Vec::new())) {
            let (user, password) = slot.password(permit).await?;
            (self.login.user, self.login.password) = (user.unwrap_or_else(|| self.login.user.clone()), Some(password));
        }
        self.login.open(self.gate, permit, self.entry, Some(client)).await
    }

    async fn relay(
        &self,
        client: &mut Box<dyn Duplex>,
        Server { stream, greeting, cancel_key, is_pooled, .. }: Server,
        permit: &mut Permit,
    ) -> Result<(), BoxError> {
        send(client, [wire::message(b'R', &[&0u32.to_be_bytes()]), greeting, wire::message(b'Z', &[b"I"])].concat())
            .await?;
        let memory = &self.gate.memory;
        lock(&memory.cancel_keys).push(cancel_key.clone());
        let path = self.login.parameters.iter().filter(|(name, _)| {
            ["options", "search_path", "role"].iter().any(|known| name.eq_ignore_ascii_case(known))
        });
        let tables = memory.tables(&self.database.0, &self.login.user, format!("{:?}", Vec::from_iter(path)));
        let relay = Relay::new(Machine::new(Mode { is_read_only: self.login.is_read_only, is_pooled }, tables), permit);
        let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(stream));
        let ended = tokio::select! {
            ended = relay.requests(Authorizer::new(self, permit), from_client, to_server) => ended,
            ended = relay.replies(from_server, to_client) => ended,
        };
        drop(relay);
        lock(&memory.cancel_keys).retain(|key| *key != cancel_key);
        match ended {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                permit.failed(&format!("a connection to {} was closed: {error}", self.database.0));
                Err(format!("Stockade closed this connection: {error}").into())
            }
            _ => Ok(()),
        }
    }
}
