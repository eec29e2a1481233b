//! The gate's own connection to the server, up to where it takes queries.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use profiles::Host;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::counts::answer;
use super::wire::{self, LARGEST_GREETING};
use crate::BoxError;
use crate::gate::Gate;
use crate::permit::Permit;
use crate::upstream::Duplex;

pub const READ_ONLY: &str = "default_transaction_read_only";
const STOP_WHEN_GONE: &str = "SET client_connection_check_interval = '250ms'";

/// In these a byte of a longer character can look like a quote or a backslash.
const UNSAFE_ENCODINGS: &[&str] = &["SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "UHC", "GB18030", "JOHAB"];
const MOST_GREETINGS: usize = 256;

#[derive(Clone)]
pub struct Login {
    pub user: String,
    /// The session's, or the client's own once the server has asked for one.
    pub password: Option<SecretString>,
    /// Those of the client's first message, but for its user.
    pub parameters: Vec<(String, String)>,
    pub is_read_only: bool,
}

pub struct Server {
    pub stream: Box<dyn Duplex>,
    /// What it said after the login, to pass on.
    pub greeting: Vec<u8>,
    pub cancel_key: Vec<u8>,
}

/// The server's own refusal, to pass on as it is.
#[derive(Debug, thiserror::Error)]
#[error("{}", wire::text_of_error(.0))]
pub struct Refused(pub Vec<u8>);

/// With whether a password may be sent on it as it is.
pub async fn connect(gate: &Gate, permit: &Permit, entry: &Host) -> Result<(Box<dyn Duplex>, bool), BoxError> {
    let mut stream = gate.upstream.dial(permit).await?;
    let is_loopback = entry.address.map_or(permit.destination().0.is_loopback(), |address| address.ip.is_loopback());
    let needs_tls = entry.credential.is_some() || entry.ca.is_some();
    // A server on this machine often has a certificate that nothing could verify.
    if is_loopback && !needs_tls {
        return Ok((stream, true));
    }
    send(&mut stream, wire::untagged(&[&wire::TLS_REQUEST.to_be_bytes()])).await?;
    match stream.read_u8().await? {
        b'S' => Ok((gate.upstream.start_tls(permit, stream, "postgresql").await?, true)),
        b'N' if !needs_tls => Ok((stream, false)),
        _ => {
            Err("it does not offer TLS, which a host with a `credential` or a `ca` needs\nTurn `ssl` on in the server."
                .into())
        }
    }
}

impl Login {
    /// `client` is asked for its password, if one is needed and the gate has none.
    pub async fn open(
        &mut self,
        gate: &Gate,
        permit: &Permit,
        entry: &Host,
        client: Option<&mut Box<dyn Duplex>>,
    ) -> Result<Server, BoxError> {
        let (mut stream, is_private) = connect(gate, permit, entry).await?;
        // The last of a name counts, also over `options`.
        let own = [("user", self.user.as_str())].into_iter().chain(self.is_read_only.then_some((READ_ONLY, "on")));
        let pairs = self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own);
        let pairs: String = pairs.flat_map(|(name, value)| [name, "\0", value, "\0"]).collect();
        send(&mut stream, wire::untagged(&[&wire::VERSION.to_be_bytes(), pairs.as_bytes(), b"\0"])).await?;
        self.authenticate(&mut stream, is_private, client).await?;

        let (mut server, mut is_enforced) = (Server { stream, greeting: Vec::new(), cancel_key: Vec::new() }, false);
        for _ in 0..MOST_GREETINGS {
            let (tag, body) = receive(&mut server.stream).await?;
            server.greeting.extend(wire::message(tag, &[&body]));
            match tag {
                b'S' => is_enforced |= check_setting(&body, self.is_read_only)? == READ_ONLY,
                b'K' => server.cancel_key = body,
                // From the same version on, the server can stop a statement whose client has gone. Some systems cannot.
                b'Z' if is_enforced => {
                    let _ = answer(&mut server.stream, wire::message(b'Q', &[STOP_WHEN_GONE.as_bytes(), b"\0"])).await;
                    return Ok(server);
                }
                b'Z' if !self.is_read_only => return Ok(server),
                b'Z' => return Err("it does not report whether it is read-only\nUse PostgreSQL 14 or later.".into()),
                _ => {}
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
            let (_, body) = wire::read(client, LARGEST_GREETING).await?;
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

/// The server reports each change to the settings that the gate relies on. Returns the setting's name.
pub fn check_setting(mut body: &[u8], is_read_only: bool) -> std::io::Result<String> {
    let (name, value) =
        (String::from_utf8_lossy(wire::string(&mut body)?), String::from_utf8_lossy(wire::string(&mut body)?));
    let is_sound = match name.as_ref() {
        READ_ONLY => !is_read_only || value == "on",
        "standard_conforming_strings" => value == "on",
        "client_encoding" => !UNSAFE_ENCODINGS.contains(&value.as_ref()),
        _ => true,
    };
    if is_sound {
        Ok(name.into())
    } else {
        Err(wire::broken(format!(
            "{name} is {value}, and the gate cannot hold to its rules so\nLeave that setting as it is."
        )))
    }
}

pub async fn send(to: &mut Box<dyn Duplex>, bytes: Vec<u8>) -> std::io::Result<()> {
    to.write_all(&bytes).await?;
    to.flush().await
}

pub async fn receive(server: &mut Box<dyn Duplex>) -> Result<(u8, Vec<u8>), BoxError> {
    match wire::read(server, 1 << 20).await? {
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
