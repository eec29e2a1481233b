//! The gate's own SSH connection: the server must have a known key, and only then is the user's key used.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use policy::git::wire::{self, FLUSH};
use policy::{Call, Finding, git};
use profiles::{Host, HostName, Repository};
use russh::client::{Config, Handle, Handler, Msg};
use russh::keys::agent::client::AgentClient;
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{Channel, Preferred};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::BoxError;
use crate::gate::{Gate, reply};
use crate::permit::{Permit, Ruled};
use crate::upstream::DialError;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Target {
    pub user: String,
    pub host: HostName,
    pub port: u16,
    /// As git wrote it, with or without a slash at its start.
    pub path: String,
}

/// A command that runs on the server.
pub struct Running {
    pub channel: Channel<Msg>,
    pub connection: Handle<KnownKeys>,
}

pub struct KnownKeys(Vec<PublicKey>);

impl Handler for KnownKeys {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(
            matches!(shown, PublicKeyOrCertificate::PublicKey { key, .. } if self.0.iter().any(|known| known.key_data() == key.key_data())),
        )
    }
}

impl Target {
    pub fn parse(url: &str) -> Option<Self> {
        let (authority, path) = url.strip_prefix("ssh://")?.split_once('/')?;
        let (user, (host, port)) =
            authority.split_once('@').and_then(|(user, rest)| Some((user, HostName::with_port(rest).ok()?)))?;
        Some(Self { user: user.into(), host, port: port?, path: path.into() })
    }

    pub fn url(&self) -> String {
        format!("ssh://{}@{}:{}/{}", self.user, self.host, self.port, self.path)
    }

    pub fn repository(&self) -> Repository {
        Repository::at(&self.host, &self.path)
    }

    /// The path goes into a shell's command line, so only what is safe there is taken.
    pub fn is_plain(&self) -> bool {
        let is_word = |text: &str, others: &str| {
            !text.is_empty()
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_alphanumeric() || others.contains(c))
        };
        is_word(&self.user, "-_.") && is_word(&self.path, "-_./~+@ ") && !self.path.split('/').any(|part| part == "..")
    }

    pub fn call<'a>(&'a self, gate: &'a Gate, deed: policy::Deed) -> Call<'a> {
        Call { deeds: vec![deed], ..Call::new(&self.host, self.port, &gate.hosts, true) }
    }

    pub async fn run(
        &self,
        gate: &Gate,
        permit: &mut Permit,
        program: &str,
        version: Option<&str>,
    ) -> Result<Running, String> {
        let started = async {
            let connection = self.log_in(gate, permit).await?;
            let channel = connection.channel_open_session().await?;
            if let Some(version) = version {
                channel.set_env(false, "GIT_PROTOCOL", version).await?;
            }
            channel.exec(false, format!("{program} '{}'", self.path)).await?;
            Ok::<_, BoxError>(Running { channel, connection })
        };
        let started =
            tokio::time::timeout(PATIENCE, started).await.unwrap_or_else(|_| Err("no answer in a minute".into()));
        started
            .map_err(|cause| format!("cannot reach {}:{}: {cause}", self.host, self.port))
            .inspect_err(|problem| permit.failed(problem))
    }

    async fn log_in(&self, gate: &Gate, permit: &Permit) -> Result<Handle<KnownKeys>, BoxError> {
        let mut call = self.call(gate, git::fetching(&self.repository()));
        let ((_, entry), slot) = call.grant.zip(gate.slot(&call)).ok_or("its host has no SSH key")?;
        let known = self.known_keys(entry)?;
        let is_known = |algorithm: &&russh::keys::Algorithm| {
            known.iter().any(|key| {
                key.algorithm() == **algorithm
                    || (key.algorithm().is_rsa() && algorithm.as_str().starts_with("rsa-sha2"))
            })
        };
        let key = Cow::Owned(
            Preferred::DEFAULT
                .key
                .iter()
                .filter(is_known)
                .filter(|algorithm| algorithm.as_str() != "ssh-rsa")
                .cloned()
                .collect(),
        );
        let mut config = Config::default();
        config.preferred.key = key;
        let stream = match gate.upstream.dial(permit).await {
            Err(DialError::Private(ip)) => {
                call.finding = Some(Finding::PrivateAddress(ip));
                return Err(reply::text_of(&gate.judge.turn_away(&call)).into());
            }
            stream => stream?,
        };
        let mut connection = russh::client::connect_stream(config.into(), stream, KnownKeys(known)).await.map_err(|error| match error {
            russh::Error::UnknownKey => "its host key is not the known one\nSomeone may be in between. Check the key before you change `host_keys` or known_hosts.".into(),
            error => error.to_string(),
        })?;
        match self.authenticate(&mut connection, slot.ssh_key(permit).await?).await? {
            true => Ok(connection),
            false => Err(format!(
                "it takes none of the keys for the user {}\nCheck that `ssh` can log in with the same key.",
                self.user
            )
            .into()),
        }
    }

    fn known_keys(&self, entry: &Host) -> Result<Vec<PublicKey>, BoxError> {
        let mut keys = entry
            .host_keys
            .iter()
            .map(|text| text.parse())
            .collect::<Result<Vec<PublicKey>, _>>()
            .map_err(|cause| format!("one of its `host_keys` cannot be read: {cause}\nPaste it again."))?;
        let files = std::env::home_dir()
            .map(|home| home.join(".ssh/known_hosts"))
            .into_iter()
            .chain([PathBuf::from("/etc/ssh/ssh_known_hosts")]);
        for file in files.filter(|_| entry.host_keys.is_empty()) {
            let listed = russh::keys::known_hosts::known_host_keys_path(self.host.as_str(), self.port, &file);
            let listed = listed
                .map_err(|cause| format!("its key in {} cannot be read: {cause}\nMend that line.", file.display()))?;
            let text = std::fs::read_to_string(&file).unwrap_or_default();
            let is_revoked = |key: &PublicKey| {
                let own = key.to_openssh().unwrap_or_default();
                text.lines().any(|line| {
                    line.starts_with("@revoked") && own.split(' ').nth(1).is_some_and(|own| line.contains(own))
                })
            };
            keys.extend(listed.into_iter().map(|(_, key)| key).filter(|key| !is_revoked(key)));
        }
        keys.retain(|key| key.algorithm().is_rsa() || key.algorithm() == russh::keys::Algorithm::Ed25519);
        let advice = "no Ed25519 or RSA key of this host is known\nConnect to it once with `ssh` outside the session, or give its entry `host_keys`.";
        if keys.is_empty() { Err(advice.into()) } else { Ok(keys) }
    }

    async fn authenticate(
        &self,
        connection: &mut Handle<KnownKeys>,
        key: Option<Arc<PrivateKey>>,
    ) -> Result<bool, BoxError> {
        let hash = |is_rsa: bool| is_rsa.then_some(HashAlg::Sha256);
        if let Some(key) = key {
            let hash = hash(key.algorithm().is_rsa());
            return Ok(connection
                .authenticate_publickey(&self.user, PrivateKeyWithHashAlg::new(key, hash))
                .await?
                .success());
        }
        let advice =
            |cause| format!("the SSH agent cannot be reached: {cause}\nStart one, or give the credential a `from`.");
        let mut agent = AgentClient::connect_env().await.map_err(advice)?;
        for identity in agent.request_identities().await.map_err(advice)? {
            let key = identity.public_key().into_owned();
            let hash = hash(key.algorithm().is_rsa());
            if connection.authenticate_publickey_with(&self.user, key, hash, &mut agent).await?.success() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The gate's own fetch. With no request, the list of refs.
    pub async fn upload_pack(&self, gate: &Gate, request: Option<Vec<u8>>, most: usize) -> Result<Bytes, String> {
        let Ok(Ruled::Permitted(mut permit)) =
            gate.judge.authorize(&self.call(gate, git::fetching(&self.repository()))).await
        else {
            return Err("a rule does not allow that read".into());
        };
        let Running { mut channel, connection: _open } = self.run(gate, &mut permit, "git-upload-pack", None).await?;
        let read = async {
            let mut reply = read_section(&mut channel.make_reader(), most).await?;
            channel.data(request.as_deref().unwrap_or(FLUSH)).await?;
            if request.is_some() {
                reply.clear();
                channel.make_reader().take(most as u64).read_to_end(&mut reply).await?;
            }
            Ok::<_, BoxError>(reply)
        };
        let reply = tokio::time::timeout(PATIENCE, read)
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
        match wire::length(&prefix)? {
            0 => return Ok(section),
            length => from.take(length as u64 - 4).read_to_end(&mut section).await?,
        };
    }
    Err("its list of refs is too long".into())
}
