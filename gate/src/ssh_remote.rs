//! A repository on an SSH server. The supervisor logs in and starts git there, and the gate gets that command's streams.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ipc::{GateRequest, Refusal, RemoteError, SshOutput};
use net::{BoxError, DialError};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use policy::git::wire::{self, FLUSH};
use policy::git::{self, Service, SshCommand, SshPath};
use policy::{Call, Finding, Operation};
use profiles::{HostName, Hosts, Repository};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use crate::Gate;
use crate::permit::{self, Ticket};
use crate::server_socket::{ServerSocket, SupervisorsCopy};

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const ESCAPED_IN_URL: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'~').remove(b'+');

#[derive(Clone)]
pub struct SshRemote {
    pub user: String,
    pub host: HostName,
    pub port: u16,
    /// With or without a slash at its start.
    pub path: SshPath,
}

#[derive(Debug, thiserror::Error)]
pub enum SshRemoteError {
    #[error("cannot reach {host}:{port}: {cause}")]
    Unreachable { host: HostName, port: u16, cause: BoxError },
    #[error("a rule does not allow that read")]
    NotAllowed,
    #[error("no answer in a minute")]
    Timeout,
    #[error("{0}")]
    Read(BoxError),
}

/// What a command on the server prints.
pub struct CommandOutput {
    socket: OwnedReadHalf,
    unread: BytesMut,
    _copy: SupervisorsCopy,
}

pub enum OutputPiece {
    Stdout(Bytes),
    Stderr(Bytes),
    ExitStatus(u32),
}

impl SshRemote {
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

    pub fn call<'a>(&'a self, hosts: &'a Hosts, operation: Operation) -> Call<'a> {
        Call { operations: vec![operation], ..Call::new(&self.host, self.port, hosts, true) }
    }

    /// Returns the command's input, and its output.
    pub async fn start(
        &self,
        gate: &Gate,
        ticket: &mut Ticket,
        service: Service,
        version: Option<u8>,
    ) -> Result<(OwnedWriteHalf, CommandOutput), SshRemoteError> {
        let command = SshCommand { service, path: self.path.clone() }.to_string();
        let request = GateRequest::StartGitOverSsh { permit: ticket.id, user: self.user.clone(), command, version };
        let started = match ServerSocket::ask(&gate.supervisor, &request).await {
            Ok(socket) => Ok::<_, BoxError>(socket),
            Err(RemoteError::Dial(DialError::Private(ip))) => Err(self.refuse_address(gate, ip).await.into()),
            Err(error) => Err(error.into()),
        };
        let unreachable = |cause| SshRemoteError::Unreachable { host: self.host.clone(), port: self.port, cause };
        let socket = started.map_err(unreachable).inspect_err(|error| ticket.failed(&error.to_string()))?;
        let (socket, _copy) = socket.into_parts();
        let (output, input) = socket.into_split();
        Ok((input, CommandOutput { socket: output, unread: BytesMut::new(), _copy }))
    }

    async fn refuse_address(&self, gate: &Gate, ip: IpAddr) -> Refusal {
        let mut call = self.call(&gate.hosts, git::fetching(&self.repository()));
        permit::refuse_for(gate, &mut call, Finding::PrivateAddress(ip)).await
    }

    /// The gate's own fetch. With no request, the list of refs.
    pub async fn upload_pack(
        &self,
        gate: &Gate,
        request: Option<Vec<u8>>,
        max: usize,
    ) -> Result<Bytes, SshRemoteError> {
        let call = self.call(&gate.hosts, git::fetching(&self.repository()));
        let permitted = permit::authorize(gate, &call, request).await.map_err(|_| SshRemoteError::NotAllowed)?;
        let (request, mut ticket) = permitted.into_parts();
        let (mut input, mut output) = self.start(gate, &mut ticket, Service::UploadPack, None).await?;
        let read = async {
            let mut reply = output.read_section(max).await?;
            input.write_all(request.as_deref().unwrap_or(FLUSH)).await?;
            if request.is_some() {
                reply.clear();
                while reply.len() < max && output.append_stdout(&mut reply).await? {}
            }
            Ok(reply)
        };
        let reply = net::timeout(FETCH_TIMEOUT, read).await.map_err(|_| SshRemoteError::Timeout)?;
        let reply = reply.map_err(SshRemoteError::Read)?;
        ticket.received.add(reply.len());
        Ok(reply.into())
    }
}

impl CommandOutput {
    /// `None` once the command has ended. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> io::Result<Option<OutputPiece>> {
        loop {
            if let Some(piece) = self.take() {
                return Ok(Some(piece));
            }
            self.unread.reserve(64 << 10);
            if self.socket.read_buf(&mut self.unread).await? == 0 {
                return Ok(None);
            }
        }
    }

    fn take(&mut self) -> Option<OutputPiece> {
        let [stream, length @ ..] = *self.unread.first_chunk::<5>()?;
        let end = Some(5 + u32::from_be_bytes(length) as usize).filter(|end| *end <= self.unread.len())?;
        let data = self.unread.split_to(end).freeze().slice(5..);
        Some(match data.first_chunk() {
            _ if stream == SshOutput::Stdout as u8 => OutputPiece::Stdout(data),
            Some(status) if stream == SshOutput::ExitStatus as u8 => {
                OutputPiece::ExitStatus(u32::from_be_bytes(*status))
            }
            _ => OutputPiece::Stderr(data),
        })
    }

    /// Returns false at the end.
    async fn append_stdout(&mut self, to: &mut Vec<u8>) -> io::Result<bool> {
        let piece = self.next().await?;
        if let Some(OutputPiece::Stdout(data)) = &piece {
            to.extend_from_slice(data);
        }
        Ok(piece.is_some())
    }

    /// Packet lines, up to and with a flush. The server then waits, so nothing follows those.
    async fn read_section(&mut self, max: usize) -> Result<Vec<u8>, BoxError> {
        let mut section = Vec::new();
        let mut next_line = 0;
        while section.len() <= max {
            while let Some(prefix) = section.get(next_line..).and_then(<[u8]>::first_chunk::<4>) {
                match wire::length(prefix)? {
                    0 => return Ok(section),
                    length => next_line += length,
                }
            }
            if !self.append_stdout(&mut section).await? {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
        Err("its list of refs is too long".into())
    }
}
