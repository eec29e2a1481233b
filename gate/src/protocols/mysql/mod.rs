//! MySQL and MariaDB. The gate makes its own login, and then judges every statement.
//!
//! The protocol has one command at a time. `wire` has its packets, `peer` reads and writes them, `login` comes first,
//! and `session` takes each command from there.

mod login;
mod peer;
mod session;
mod wire;

use std::io::ErrorKind;
use std::sync::Arc;

use ipc::CallDraft;
use ledger::{Form, ProposalState};
use net::{BoxError, lock, timeout};
use policy::Call;
use policy::mysql::Server;
use profiles::Protocol;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use self::login::Handshake;
use self::peer::{Peer, Refused};
use self::session::MysqlSession;
use super::database::{ServerTls, TIMEOUT, refuse, unreachable, with_login_timeout};
use super::{Serving, WireProtocol};
use crate::connection::Connection;
use crate::permit::{Permitted, Ticket};
use crate::request::malformed;
use crate::{Gate, permit};

pub struct Mysql;

impl WireProtocol for Mysql {
    fn claims(&self, _: &Gate, call: &Call<'_>) -> bool {
        call.protocol() == Some(Protocol::Mysql)
    }

    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving {
        Box::pin(async move {
            let mut client = Peer::new(Box::new(client));
            let last_word =
                converse(&gate, &connection, &mut client).await.err().map(|error| match error.downcast::<Refused>() {
                    Ok(refused) => refused.0,
                    Err(error) => wire::error(&error.to_string(), client.number > 0),
                });
            let say = async {
                if let Some(last_word) = last_word {
                    client.send(&last_word).await?;
                }
                client.stream.shutdown().await
            };
            let _ = timeout(TIMEOUT, say).await;
        })
    }
}

async fn converse(gate: &Gate, connection: &Connection, client: &mut Peer) -> Result<(), BoxError> {
    let url = Server(format!("mysql://{}:{}", connection.host, connection.port));
    // The server speaks first, so it is dialled before the client can name a database.
    let mut permitted = connect(gate, connection, &url, "").await?;
    permitted.settle(ProposalState::Done, "the login was tried").await;
    let ticket = permitted.ticket();
    let opened = with_login_timeout(open(gate, connection, &url, ticket, client)).await;
    let ended = match opened {
        Ok((session, id)) => {
            let own = |is_open| {
                let mut servers = lock(&gate.memory.mysql);
                let connections = Arc::make_mut(&mut servers.entry(url.0.clone()).or_default().connections);
                if is_open { connections.insert(id) } else { connections.remove(&id) }
            };
            own(true);
            let ended = tokio::select! {
                ended = session.run(client) => ended,
                () = connection.is_abandoned(|| ticket.received.total()) => Ok(()),
            };
            own(false);
            ended.map_err(Into::into)
        }
        Err(error) if error.is::<std::io::Error>() || error.is::<ipc::Refusal>() || error.is::<Refused>() => Err(error),
        Err(error) => return Err(unreachable(gate, connection, ticket, error).await),
    };
    let Err(error) = ended else { return Ok(()) };
    match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(ErrorKind::InvalidData) => Err(refuse(gate, connection, malformed(error)).await),
        // One side has hung up.
        Some(_) => Ok(()),
        None => {
            ticket.interrupted(error.to_string());
            Err(error)
        }
    }
}

async fn connect(
    gate: &Gate,
    connection: &Connection,
    url: &Server,
    database: &str,
) -> Result<Permitted<()>, ipc::Refusal> {
    let call = Call { operations: vec![url.connecting(database)], ..connection.call(&gate.hosts, false, None) };
    let draft = async { CallDraft::held(Form::Statement, url.0.clone(), database.into()) };
    permit::authorize_or_propose(gate, connection, &call, draft).await
}

/// With the server's id of the connection.
async fn open<'a>(
    gate: &'a Gate,
    connection: &'a Connection,
    url: &'a Server,
    ticket: &'a Ticket,
    client: &mut Peer,
) -> Result<(MysqlSession<'a>, u32), BoxError> {
    let (_, host) = gate.hosts.find(&connection.host, connection.port).ok_or("its host is not listed")?;
    let mut server = Peer::new(gate.upstream.dial(ticket).await?);
    let greeting = login::greeting(&mut server).await?;
    let (id, is_mariadb) = (greeting.connection, greeting.version.windows(7).any(|part| part == b"MariaDB"));
    let mut handshake = Handshake { gate, connection, client, server: &mut server, greeting };
    let login = handshake.meet_client().await?;
    if !login.database.is_empty() {
        let database =
            str::from_utf8(&login.database).map_err(|_| wire::broken("its database's name is not in UTF-8"))?;
        connect(gate, connection, url, database).await?.settle(ProposalState::Done, "the login was tried").await;
    }
    let welcome = handshake.log_in(ticket, ServerTls::of(host, ticket), login).await?;
    let session = MysqlSession::start(gate, connection, (url, host), ticket, server, is_mariadb).await?;
    client.send(&welcome).await?;
    Ok((session, id))
}
