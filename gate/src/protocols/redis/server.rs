//! The gate's own connections to the server: the one that it relays, and one on which it asks whether keys exist.

use net::{BoxError, Duplex, timeout};
use profiles::Host;
use secrecy::{ExposeSecret, SecretSlice};
use tokio::io::AsyncReadExt;

use super::wire;
use crate::Gate;
use crate::permit::Ticket;
use crate::protocols::database::{ServerTls, TIMEOUT, send};

const MAX_STATUS: usize = 1024;
/// So that neither side waits for the other to read.
const KEYS_AT_ONCE: usize = 256;

pub struct ServerLogin {
    has_tls: bool,
    /// The whole AUTH command: the session's, or else the client's own once it has sent one.
    command: Option<SecretSlice<u8>>,
}

impl ServerLogin {
    /// Redis has no way to offer TLS, so a client that uses it shows that its server does.
    pub async fn open(
        gate: &Gate,
        ticket: &Ticket,
        host: &Host,
        client_has_tls: bool,
    ) -> Result<(Box<dyn Duplex>, Self), BoxError> {
        let login = gate.credentials.login(&gate.supervisor, ticket, "").await?;
        let command = login.map(|(user, password)| {
            let user = Some(user.as_bytes()).filter(|user| !user.is_empty());
            auth(&Vec::from_iter(user.into_iter().chain([password.expose_secret().as_bytes()])))
        });
        let login = Self { has_tls: client_has_tls || ServerTls::of(host, ticket) == ServerTls::Required, command };
        Ok((login.connect(gate, ticket).await?, login))
    }

    async fn connect(&self, gate: &Gate, ticket: &Ticket) -> Result<Box<dyn Duplex>, BoxError> {
        let mut stream = gate.upstream.dial(ticket).await?;
        if self.has_tls {
            stream = gate.upstream.start_tls(ticket, stream, &[]).await?;
        }
        if let Some(command) = &self.command {
            send(&mut stream, command.expose_secret().into()).await?;
            let reply = status(&mut stream).await?;
            // Only its code, since the rest could repeat the password.
            let code = reply.split(' ').next().unwrap_or_default().trim_start_matches('-');
            (reply == "+OK").then_some(()).ok_or_else(|| {
                format!("it refused the login, with {code:.20}\nCheck the credential's user and password.")
            })?;
        }
        Ok(stream)
    }
}

fn auth(login: &[&[u8]]) -> SecretSlice<u8> {
    let mut command = Vec::new();
    wire::encode(&[&[&b"AUTH"[..]], login].concat(), &mut command);
    command.into()
}

/// The options of a HELLO: its user and password, and all the others.
pub fn split_login<'w>(mut options: &'w [&'w [u8]]) -> (Option<&'w [&'w [u8]]>, Vec<&'w [u8]>) {
    let (mut login, mut others) = (None, Vec::new());
    while let Some(name) = options.first() {
        let is_login = name.eq_ignore_ascii_case(b"auth");
        let (option, rest) = options.split_at(options.len().min(if is_login { 3 } else { 2 }));
        match is_login {
            true => login = Some(&option[1..]),
            false => others.extend(option),
        }
        options = rest;
    }
    (login, others)
}

/// A reply of one line. It reads no byte past that.
async fn status(stream: &mut (impl AsyncReadExt + Unpin)) -> Result<String, BoxError> {
    let mut line = Vec::new();
    while !line.ends_with(b"\r\n") {
        (line.len() < MAX_STATUS).then_some(()).ok_or("it does not speak Redis's protocol")?;
        line.push(stream.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(line.trim_ascii_end()).into())
}

/// The client's own connection may be in a transaction, where nothing is answered until the end.
pub struct Prober<'a> {
    gate: &'a Gate,
    ticket: &'a Ticket,
    login: ServerLogin,
    stream: Option<Box<dyn Duplex>>,
}

impl<'a> Prober<'a> {
    pub fn new(gate: &'a Gate, ticket: &'a Ticket, login: ServerLogin) -> Self {
        Self { gate, ticket, login, stream: None }
    }

    pub fn log_in_as(&mut self, login: &[&[u8]]) {
        (self.login.command, self.stream) = (Some(auth(login)), None);
    }

    /// One answer for each key. With no proof, it is false.
    pub async fn are_absent(&mut self, database: u32, keys: &[&[u8]]) -> Vec<bool> {
        let mut absent = Vec::new();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            match timeout(TIMEOUT, self.ask(database, keys)).await {
                Ok(Ok(answers)) => absent.extend(answers),
                _ => break,
            }
        }
        absent.resize(keys.len(), false);
        absent
    }

    async fn ask(&mut self, database: u32, keys: &[&[u8]]) -> Result<Vec<bool>, BoxError> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => Box::new(tokio::io::BufReader::new(self.login.connect(self.gate, self.ticket).await?)),
        };
        let mut commands = Vec::new();
        wire::encode(&[b"SELECT", database.to_string().as_bytes()], &mut commands);
        keys.iter().for_each(|key| wire::encode(&[b"EXISTS", key], &mut commands));
        send(&mut stream, commands).await?;
        // A user that may not choose a database is in the first.
        let is_there = status(&mut stream).await? == "+OK" || database == 0;
        let mut absent = Vec::new();
        for _ in keys {
            absent.push(status(&mut stream).await? == ":0" && is_there);
        }
        self.stream = Some(stream);
        Ok(absent)
    }
}
