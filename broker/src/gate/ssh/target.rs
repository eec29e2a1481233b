//! The gate's own SSH connection to a repository, through any jump hosts.

use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use policy::git::ssh_config::{Destination, Hop, Proxy};
use policy::git::wire::{self, FLUSH};
use policy::git::{Service, SshCommand, SshPath};
use policy::{Call, Finding, git};
use profiles::{HostName, Repository};
use russh::Channel;
use russh::client::Msg;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::host_keys::HostKeys;
use super::login::{self, Connection};
use crate::BoxError;
use crate::gate::{Gate, reply};
use crate::permit::{Permit, Ruled};
use crate::upstream::{DialError, Duplex};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

const ESCAPED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'~').remove(b'+');

#[derive(Clone)]
pub struct Target {
    pub user: String,
    pub host: HostName,
    pub port: u16,
    /// With or without a slash at its start.
    pub path: SshPath,
}

/// A command that runs on the server.
pub struct Running {
    pub channel: Channel<Msg>,
    /// To each jump host, and to the server.
    pub connections: Vec<Connection>,
}

impl Target {
    pub fn parse(url: &str) -> Option<Self> {
        let (authority, path) = url.strip_prefix("ssh://")?.split_once('/')?;
        let (user, server) = authority.split_once('@')?;
        let (host, port) = HostName::with_port(server).ok()?;
        let [user, path] = [user, path].map(|part| percent_decode_str(part).decode_utf8_lossy());
        Some(Self { user: user.into(), host, port: port?, path: SshPath::new(&path)? })
    }

    pub fn url(&self) -> String {
        let [user, path] = [&self.user, self.path.as_str()].map(|part| utf8_percent_encode(part, ESCAPED_IN_URL));
        format!("ssh://{user}@{}:{}/{path}", self.host, self.port)
    }

    pub fn repository(&self) -> Repository {
        self.path.repository(&self.host)
    }

    pub fn call<'a>(&'a self, gate: &'a Gate, operation: policy::Operation) -> Call<'a> {
        Call { operations: vec![operation], ..Call::new(&self.host, self.port, &gate.hosts, true) }
    }

    pub async fn run(
        &self,
        gate: &Gate,
        permit: &mut Permit,
        service: Service,
        version: Option<&str>,
    ) -> Result<Running, String> {
        let started = async {
            let connections = self.connect(gate, permit).await?;
            let channel = connections.last().ok_or("it has no route")?.channel_open_session().await?;
            if let Some(version) = version {
                channel.set_env(false, "GIT_PROTOCOL", version).await?;
            }
            channel.exec(false, SshCommand { service, path: self.path.clone() }.to_string()).await?;
            Ok::<_, BoxError>(Running { channel, connections })
        };
        let started =
            tokio::time::timeout(REPLY_TIMEOUT, started).await.unwrap_or_else(|_| Err("no answer in a minute".into()));
        started
            .map_err(|cause| format!("cannot reach {}:{}: {cause}{}", self.host, self.port, self.advice(gate)))
            .inspect_err(|problem| permit.failed(problem))
    }

    /// Where `ssh` outside the session would have gone another way.
    fn advice(&self, gate: &Gate) -> String {
        let config = &gate.bounds.ssh_config;
        let route = config.route(&self.user, &self.host, self.port).unwrap_or_default();
        if matches!(route.first().and_then(|hop| hop.settings.proxy.as_ref()), Some(Proxy::Command)) {
            return "\nThe gate runs no ProxyCommand of ~/.ssh/config. Use ProxyJump there.".into();
        }
        match config.resolve(&Destination::named(self.host.as_str())) {
            Ok(Hop { host, port, .. }) if self.port == 22 && (&host, port) != (&self.host, self.port) => {
                format!("\nYour ~/.ssh/config leads this name to {host}:{port}. List that in the profile in its place.")
            }
            _ => String::new(),
        }
    }

    async fn connect(&self, gate: &Gate, permit: &Permit) -> Result<Vec<Connection>, BoxError> {
        let mut route =
            gate.bounds.ssh_config.route(&self.user, &self.host, self.port).map_err(|error| error.to_string())?;
        let server = route.pop().ok_or("it has no route")?;
        let mut connections = Vec::new();
        for hop in route {
            let connection = self.log_in(gate, permit, &hop, connections.last()).await;
            connections
                .push(connection.map_err(|cause| format!("at its jump host {}:{}, {cause}", hop.host, hop.port))?);
        }
        connections.push(self.log_in(gate, permit, &server, connections.last()).await?);
        Ok(connections)
    }

    async fn log_in(
        &self,
        gate: &Gate,
        permit: &Permit,
        hop: &Hop,
        previous: Option<&Connection>,
    ) -> Result<Connection, BoxError> {
        let mut call = self.call(gate, git::fetching(&self.repository()));
        let slot = gate.slot(&call).ok_or("its host has no SSH key")?;
        let entry = gate.hosts.find(&hop.host, hop.port).map(|(_, entry)| entry);
        let known = HostKeys::of(hop, entry.map_or(&[], |entry| &entry.host_keys))?;
        let stream: Box<dyn Duplex> = match previous {
            Some(previous) => {
                let address = entry.and_then(|entry| entry.address);
                let host = address.map_or_else(|| hop.host.as_str().to_owned(), |address| address.ip.to_string());
                let port = address.and_then(|address| address.port).unwrap_or(hop.port);
                let opened = previous.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await;
                let advice =
                    |cause| format!("the jump host did not connect to it: {cause}\nTry `ssh` outside the session.");
                Box::new(opened.map_err(advice)?.into_stream())
            }
            None if (&hop.host, hop.port) != permit.destination() => {
                gate.upstream.dial_jump_host(permit, &hop.host, hop.port).await?
            }
            None => match gate.upstream.dial(permit).await {
                Err(DialError::Private(ip)) => {
                    call.finding = Some(Finding::PrivateAddress(ip));
                    return Err(reply::text_of(&gate.judge.turn_away(&call)).into());
                }
                stream => stream?,
            },
        };
        let mut connection = login::handshake(stream, known).await?;
        login::authenticate(&mut connection, hop, slot.ssh_key(permit).await?).await?;
        Ok(connection)
    }

    /// The gate's own fetch. With no request, the list of refs.
    pub async fn upload_pack(&self, gate: &Gate, request: Option<Vec<u8>>, most: usize) -> Result<Bytes, String> {
        let Ok(Ruled::Permitted(mut permit)) =
            gate.judge.authorize(&self.call(gate, git::fetching(&self.repository()))).await
        else {
            return Err("a rule does not allow that read".into());
        };
        let Running { mut channel, connections: _open } =
            self.run(gate, &mut permit, Service::UploadPack, None).await?;
        let read = async {
            let mut reply = read_section(&mut channel.make_reader(), most).await?;
            channel.data(request.as_deref().unwrap_or(FLUSH)).await?;
            if request.is_some() {
                reply.clear();
                channel.make_reader().take(most as u64).read_to_end(&mut reply).await?;
            }
            Ok::<_, BoxError>(reply)
        };
        let reply = tokio::time::timeout(REPLY_TIMEOUT, read)
            .await
            .map_err(|_| "no answer in a minute")?
            .map_err(|cause| cause.to_string())?;
        permit.received.add(reply.len());
        Ok(reply.into())
    }
}

/// Packet lines, up to and with a flush.
async fn read_section(from: &mut (impl AsyncRead + Unpin), most: usize) -> Result<Vec<u8>, BoxError> {
    let mut section = Vec::new();
    while section.len() <= most {
        let mut prefix = [0; 4];
        from.read_exact(&mut prefix).await?;
        section.extend(prefix);
        match wire::length(&prefix).map_err(|error| error.to_string())? {
            0 => return Ok(section),
            length => from.take(length as u64 - 4).read_to_end(&mut section).await?,
        };
    }
    Err("its list of refs is too long".into())
}
