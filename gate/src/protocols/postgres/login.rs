//! The gate's own connection to the server, up to where it takes queries.

use net::{BoxError, Duplex};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use profiles::Host;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncReadExt;

use super::machine::{GUARD, READ_ONLY_DEFAULT, check_setting};
use super::wire::{self, MAX_GREETING};
use crate::Gate;
use crate::permit::Ticket;
use crate::protocols::database::{ServerTls, send};

const STOP_WHEN_GONE: &str = "SET client_connection_check_interval = '250ms'";
const MAX_GREETINGS: usize = 256;
const MAX_GREETING_BYTES: usize = 1 << 20;
const MAX_REPLY: usize = 1 << 20;

#[derive(Clone)]
pub struct BackendLogin {
    pub user: String,
    /// The session's, or the client's own once the server has asked for one.
    pub password: Option<SecretString>,
    /// Those of the client's first message, but for its user.
    pub parameters: Vec<(String, String)>,
    pub is_read_only: bool,
}

pub struct ServerConnection {
    pub stream: Box<dyn Duplex>,
    /// What it said between the login and being ready, to pass on.
    pub greeting: Vec<u8>,
    pub cancel_key: Vec<u8>,
    /// It is a pooler, whose connections to the real server other clients use too.
    pub is_pooled: bool,
    /// As it reports that setting, which it does from PostgreSQL 14 on.
    is_read_only: Option<bool>,
}

/// The server's own refusal, to pass on as it is.
#[derive(Debug, thiserror::Error)]
#[error("{}", wire::text_of_error(.0))]
pub struct Refused(pub Vec<u8>);

/// With whether a password may be sent on it as it is.
pub async fn connect(gate: &Gate, ticket: &Ticket, entry: &Host) -> Result<(Box<dyn Duplex>, bool), BoxError> {
    let mut stream = gate.upstream.dial(ticket).await?;
    let tls = ServerTls::of(entry, ticket);
    if tls == ServerTls::Needless {
        // Any user of this machine could have taken the port, so a brokered password never goes there as it is.
        return Ok((stream, entry.credential.is_none()));
    }
    send(&mut stream, wire::untagged(&[&wire::TLS_REQUEST.to_be_bytes()])).await?;
    match stream.read_u8().await? {
        b'S' => Ok((gate.upstream.start_tls(ticket, stream, &["postgresql"]).await?, true)),
        b'N' if tls == ServerTls::IfOffered => Ok((stream, false)),
        _ => {
            Err("it does not offer TLS, which a host with a `credential` or a `ca` needs\nTurn `ssl` on in the server."
                .into())
        }
    }
}

impl BackendLogin {
    /// `client` is asked for its password, if one is needed and the gate has none.
    pub async fn open(
        &mut self,
        gate: &Gate,
        ticket: &Ticket,
        entry: &Host,
        mut client: Option<&mut Box<dyn Duplex>>,
    ) -> Result<ServerConnection, BoxError> {
        let mut server = match self.start(gate, ticket, entry, client.as_deref_mut(), self.is_read_only).await {
            // A pooler refuses a parameter that it does not track.
            Err(error)
                if self.is_read_only && error.is::<Refused>() && error.to_string().contains(READ_ONLY_DEFAULT) =>
            {
                ServerConnection { is_pooled: true, ..self.start(gate, ticket, entry, client, false).await? }
            }
            server => server?,
        };
        server.is_pooled = server.is_pooled || !server.is_its_own_backend().await?;
        if server.is_pooled {
            if self.is_read_only
                && server.query(&format!("{GUARD} SHOW transaction_read_only")).await?.as_deref() != Some("on")
            {
                return Err("it is a pooler that cannot keep a transaction read-only\n\
                            Connect to the server itself, or through PgBouncer."
                    .into());
            }
        } else if self.is_read_only && server.is_read_only != Some(true) {
            return Err("it does not report that it is read-only\nUse PostgreSQL 14 or later.".into());
        } else if server.is_read_only.is_some() {
            // From the same version on, the server can stop a statement whose client has gone. Some systems cannot.
            server.query(STOP_WHEN_GONE).await?;
        }
        Ok(server)
    }

    async fn start(
        &mut self,
        gate: &Gate,
        ticket: &Ticket,
        entry: &Host,
        client: Option<&mut Box<dyn Duplex>>,
        asks_read_only: bool,
    ) -> Result<ServerConnection, BoxError> {
        let (mut stream, is_private) = connect(gate, ticket, entry).await?;
        // The last of a name counts, also over `options`.
        let own = [("user", self.user.as_str())].into_iter().chain(asks_read_only.then_some((READ_ONLY_DEFAULT, "on")));
        let pairs = self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own);
        let pairs: String = pairs.flat_map(|(name, value)| [name, "\0", value, "\0"]).collect();
        send(&mut stream, wire::untagged(&[&wire::VERSION.to_be_bytes(), pairs.as_bytes(), b"\0"])).await?;
        self.authenticate(&mut stream, is_private, client).await?;

        let mut server = ServerConnection {
            stream,
            greeting: Vec::new(),
            cancel_key: Vec::new(),
            is_pooled: false,
            is_read_only: None,
        };
        for _ in 0..MAX_GREETINGS {
            match receive(&mut server.stream).await? {
                (b'Z', _) => return Ok(server),
                (tag, body) => server.note_greeting(tag, body)?,
            }
        }
        Err("its greeting has no end".into())
    }

    async fn authenticate(
        &mut self,
        server: &mut Box<dyn Duplex>,
        is_private: bool,
        client: Option<&mut Box<dyn Duplex>>,
    ) -> Result<(), BoxError> {
        let (method, data) = request(server).await?;
        if method == 0 {
            return Ok(());
        }
        if let (None, Some(client)) = (&self.password, client) {
            // SCRAM cannot be relayed: it is bound to one TLS connection, and here there are two.
            send(client, wire::message(b'R', &[&3u32.to_be_bytes()])).await?;
            let (_, body) = wire::read(client, MAX_GREETING).await?;
            self.password = Some(str::from_utf8(wire::string(&mut &body[..])?)?.into());
        }
        let password = self.password.as_ref().ok_or("it asks for a password")?.expose_secret().as_bytes();
        match (method, <[u8; 4]>::try_from(&data[..])) {
            (3, _) if is_private => send(server, wire::message(b'p', &[password, b"\0"])).await?,
            (5, Ok(salt)) => {
                send(server, wire::message(b'p', &[md5_hash(self.user.as_bytes(), password, salt).as_bytes(), b"\0"]))
                    .await?
            }
            (10, _) => {
                let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
                let length = (scram.message().len() as u32).to_be_bytes();
                send(server, wire::message(b'p', &[SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()])).await?;
                scram.update(&request(server).await?.1)?;
                send(server, wire::message(b'p', &[scram.message()])).await?;
                scram.finish(&request(server).await?.1)?;
            }
            _ => {
                return Err(
                    "it asks for a kind of login that the gate does not make\nLet it take scram-sha-256.".into()
                );
            }
        }
        if request(server).await?.0 == 0 { Ok(()) } else { Err("it asks for a second login".into()) }
    }
}

impl ServerConnection {
    fn note_greeting(&mut self, tag: u8, body: Vec<u8>) -> Result<(), BoxError> {
        if self.greeting.len() > MAX_GREETING_BYTES {
            return Err("its greeting has no end".into());
        }
        self.greeting.extend(wire::message(tag, &[&body]));
        if tag == b'K' {
            self.cancel_key = body;
        } else if tag == b'S' {
            check_setting(&body, false)?;
            let mut rest = &body[..];
            if wire::string(&mut rest)? == READ_ONLY_DEFAULT.as_bytes() {
                self.is_read_only = Some(rest == b"on\0");
            }
        }
        Ok(())
    }

    /// A pooler makes up the process id that it gives for cancelling.
    async fn is_its_own_backend(&mut self) -> Result<bool, BoxError> {
        let given = self.cancel_key.first_chunk().map(|id| u32::from_be_bytes(*id).to_string());
        Ok(given.is_some() && self.query("SELECT pg_catalog.pg_backend_pid()").await? == given)
    }

    /// `None` if the server answers with an error.
    async fn query(&mut self, sql: &str) -> Result<Option<String>, BoxError> {
        Ok(self.answer(wire::query(sql)).await?.ok())
    }

    /// The first value of the last row, or the server's error. The outer error ends the connection.
    pub async fn answer(&mut self, messages: Vec<u8>) -> Result<Result<String, Refused>, BoxError> {
        send(&mut self.stream, messages).await?;
        let mut answer = Ok(String::new());
        loop {
            match wire::read(&mut self.stream, MAX_REPLY).await {
                Ok((b'Z', _)) => return Ok(answer),
                Ok((b'D', row)) => answer = Ok(String::from_utf8_lossy(row.get(6..).unwrap_or_default()).into()),
                Ok((b'E', body)) => answer = Err(Refused(body)),
                Ok((b'S', body)) => self.note_greeting(b'S', body)?,
                Ok(_) => {}
                // A server says why before it hangs up.
                Err(error) => return Err(answer.map_or_else(BoxError::from, |_| error.into())),
            }
        }
    }
}

async fn receive(server: &mut Box<dyn Duplex>) -> Result<(u8, Vec<u8>), BoxError> {
    match wire::read(server, MAX_REPLY).await? {
        (b'E', body) => Err(Refused(body).into()),
        message => Ok(message),
    }
}

async fn request(server: &mut Box<dyn Duplex>) -> Result<(u32, Vec<u8>), BoxError> {
    let (tag, body) = receive(server).await?;
    let (method, data) =
        body.split_first_chunk().filter(|_| tag == b'R').ok_or("it does not speak PostgreSQL's protocol")?;
    Ok((u32::from_be_bytes(*method), data.to_vec()))
}
