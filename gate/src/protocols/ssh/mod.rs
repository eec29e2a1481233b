//! Git over SSH. The gate answers as the server, and has the supervisor start the same command on the real one.
//! Only git's two commands are passed on: no shell, no forwarding and no agent.

mod command;

use std::sync::Arc;
use std::time::Duration;

use ipc::AuthScheme;
use policy::Call;
use russh::Channel;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session, VerifiedPublicKey};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{Serving, WireProtocol};
use crate::Gate;
use crate::connection::Connection;

const MAX_CHANNELS: usize = 8;

struct SshServer {
    gate: Arc<Gate>,
    connection: Arc<Connection>,
    user: String,
    /// They end with the connection.
    commands: JoinSet<()>,
}

pub struct GitOverSsh;

impl WireProtocol for GitOverSsh {
    fn claims(&self, gate: &Gate, call: &Call<'_>) -> bool {
        gate.credentials.of(call).is_some_and(|info| info.kind == AuthScheme::Ssh)
    }

    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving {
        let mut config = Config::default();
        config.keys = vec![gate.certificates.ssh_key()];
        config.max_channels = MAX_CHANNELS;
        config.auth_rejection_time = Duration::ZERO;
        config.inactivity_timeout = None;
        let server = SshServer { gate, connection, user: String::new(), commands: JoinSet::new() };
        Box::pin(async {
            if let Ok(session) = russh::server::run_stream(config.into(), client, server).await {
                let _ = session.await;
            }
        })
    }
}

impl Handler for SshServer {
    type Error = russh::Error;

    /// Only the session can reach the gate, so there is nothing to prove.
    async fn auth_none(&mut self, user: &str) -> Result<Auth, Self::Error> {
        self.user = user.into();
        Ok(Auth::Accept)
    }

    async fn auth_publickey(&mut self, user: &str, _: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        self.auth_none(user).await
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        while self.commands.try_join_next().is_some() {}
        self.commands.spawn(command::serve(
            Arc::clone(&self.gate),
            Arc::clone(&self.connection),
            self.user.clone(),
            channel,
        ));
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: russh::ChannelId,
        _: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }

    /// So that it can be told why it is refused.
    async fn shell_request(&mut self, channel: russh::ChannelId, session: &mut Session) -> Result<(), Self::Error> {
        session.channel_success(channel)
    }
}
