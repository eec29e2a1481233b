//! What the gate cannot reach by itself: credentials, SSH logins, certificates and the session's repositories.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use gix_hash::ObjectId;
use ipc::{Base64, ClientCertificate, Connected, GitQuery, LiveCredential, PermitId, RemoteError, RootCertificates};
use policy::git::ssh_config::is_plain_name;
use policy::git::{self, Service, SshCommand};
use profiles::{HostName, Protocol};

use super::{Monitor, WithDescriptor};
use crate::async_thread::socket_pair;
use crate::credentials::Slot;
use crate::decide::Decider;
use crate::ssh::{SshClient, SshError};
use crate::upstream::{schemes_of, sign_handshake};

/// Runs git inside the walls, unable to write, so that the host never opens a repository that the session can write.
pub trait SessionGit: Send + Sync {
    /// The repositories that a push may have come from are numbered from the likeliest. `None` past the last.
    /// The output is empty if git fails.
    fn run(&self, repository: usize, arguments: &[&str], input: &[u8]) -> Option<Vec<u8>>;
}

/// Keeps the socket of the user's container engine, and judges each call to it by itself.
pub trait EngineService: Send + Sync {
    fn answer(self: Arc<Self>, call: ipc::EngineCall, gate: UnixStream);

    fn hosts_changed(&self);

    fn pause(&self);

    fn resume(&self);
}

impl Monitor {
    pub(crate) fn slot(&self, host: &HostName, port: u16) -> Option<Arc<Slot>> {
        let hosts = self.authorizer.decider.hosts();
        let (_, entry) = hosts.find(host, port)?;
        self.credentials.slots().get(entry.credential.as_ref()?).cloned()
    }

    /// The host may have been revoked while it was being dialled.
    pub(super) fn hand_over(
        &self,
        host: &HostName,
        port: u16,
        socket: OwnedFd,
        is_relayed: bool,
    ) -> WithDescriptor<Connected> {
        let id = self.connections.add(host.clone(), port, &socket)?;
        self.permits.check_host(host, port).inspect_err(|_| self.connections.close(id))?;
        Ok((Connected { id, is_relayed }, Some(socket)))
    }

    pub(crate) async fn credential(&self, host: &HostName, port: u16) -> Result<LiveCredential, RemoteError> {
        let slot = self.slot(host, port).ok_or(RemoteError::NotPermitted)?;
        slot.for_gate().await.map_err(RemoteError::failed)?.ok_or(RemoteError::NotPermitted)
    }

    /// The supervisor derives the command's operation itself, and that must be the one that the rules allowed.
    pub(super) async fn start_git(
        &self,
        permit: PermitId,
        user: &str,
        command: &str,
        version: Option<u8>,
    ) -> WithDescriptor<Connected> {
        let (host, port) = self.permits.destination(permit)?;
        let key = self.slot(&host, port).filter(|slot| slot.is_for_ssh()).ok_or(RemoteError::NotPermitted)?;
        let command = SshCommand::parse(command.as_bytes()).filter(|_| is_plain_name(user));
        let command = command.ok_or(RemoteError::NotPermitted)?;
        let Decider { reach, upstream, .. } = self.authorizer.decider.as_ref();
        let reach = reach.get();
        let repository = command.path.repository(&host);
        let operation = match command.service {
            Service::UploadPack => git::fetching(&repository),
            Service::ReceivePack => git::opening(&repository, &reach.bounds),
        };
        self.permits.use_operation(permit, &operation)?;
        let client = SshClient {
            user,
            host: &host,
            port,
            key: &key,
            config: &reach.bounds.ssh_config,
            hosts: &reach.hosts,
            upstream,
        };
        let running = client.start(&command, version).await.map_err(|error| match error {
            SshError::Private(private) => RemoteError::Dial(private),
            error => RemoteError::failed(error),
        })?;
        let (own, gates) = socket_pair().map_err(RemoteError::failed)?;
        tokio::spawn(running.relay(own));
        self.hand_over(&host, port, gates.into(), false)
    }

    pub(super) fn trust_roots(&self, host: &HostName, port: u16) -> RootCertificates {
        let roots = self.authorizer.decider.upstream.trust_roots(host, port);
        let [authorities, pinned] =
            [roots.authorities, roots.pinned].map(|list| list.iter().map(|der| Base64(der.to_vec())).collect());
        let client =
            self.authorizer.decider.upstream.certificate_for(host, port).map(|certificate| ClientCertificate {
                chain: certificate.cert.iter().map(|der| Base64(der.to_vec())).collect(),
                schemes: schemes_of(&certificate),
            });
        RootCertificates { authorities, pinned, client }
    }

    pub(super) fn sign_handshake(
        &self,
        host: &HostName,
        port: u16,
        scheme: u16,
        message: &[u8],
    ) -> Result<Base64, RemoteError> {
        let certificate = self.authorizer.decider.upstream.certificate_for(host, port);
        certificate
            .and_then(|certificate| sign_handshake(&certificate, scheme, message))
            .map(Base64)
            .ok_or(RemoteError::NotPermitted)
    }

    /// A register outlasts the session, so the gate may touch only those of the session's own servers.
    pub(super) fn check_mcp_server(&self, server: &str) -> Result<(), RemoteError> {
        let entry = server.parse().ok().and_then(|url| net::destination(&url).ok()).and_then(|(host, port)| {
            self.authorizer.decider.hosts().find(&host, port).map(|(_, entry)| entry.protocol)
        });
        let is_own =
            entry == Some(Some(Protocol::Mcp)) || self.stdio_server.get().is_some_and(|(own, _)| own == server);
        is_own.then_some(()).ok_or(RemoteError::NotPermitted)
    }

    /// The output can be large, so it goes on a socket of its own.
    pub(super) fn read_git(&self, id: u64, repository: usize, query: GitQuery) {
        let read = || {
            let count;
            let (arguments, ids) = match &query {
                GitQuery::Objects { ids } => (["cat-file", "--batch", "--buffer"], ids),
                GitQuery::Ancestors { tips, max_count } => {
                    count = format!("-n{max_count}");
                    (["rev-list", "--stdin", &count], tips)
                }
            };
            // Git would also take a ref's name, or an option.
            let line = |id: &String| ObjectId::from_hex(id.as_bytes()).map(|id| format!("{id}\n"));
            let input: String =
                ids.iter().map(line).collect::<Result<_, _>>().map_err(|_| RemoteError::NotPermitted)?;
            let output = self.session_git.get().and_then(|git| git.run(repository, &arguments, input.as_bytes()));
            output.map(|output| Ok((output, UnixStream::pair().map_err(RemoteError::failed)?))).transpose()
        };
        match read() {
            Ok(Some((output, (mut own, gates)))) => {
                self.reply_with(id, Ok((true, Some(gates.into()))));
                // The gate checks each object against its id, so it notices one that is cut short.
                let _ = own.write_all(&output);
            }
            unread => self.reply_with(id, unread.map(|_| (false, None))),
        }
    }
}
