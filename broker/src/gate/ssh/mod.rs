//! Git over SSH. The gate answers as the server, and makes a connection of its own with the user's key.
//! Only git's two commands are passed on: no shell, no forwarding and no agent.

mod command;
mod host_keys;
mod login;
mod target;

use std::sync::Arc;
use std::time::Duration;

use russh::Channel;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session, VerifiedPublicKey};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

pub use self::target::Target;
use super::{Dialled, Gate};

const MAX_CHANNELS: usize = 8;

struct SshServer {
    gate: Arc<Gate>,
    dialled: Arc<Dialled>,
    user: String,
    /// They end with the connection.
    commands: JoinSet<()>,
}

pub async fn serve(gate: &Arc<Gate>, dialled: &Arc<Dialled>, stream: TcpStream) {
    let mut config = Config::default();
    (config.keys, config.max_channels) = (vec![gate.authority.ssh_key().clone()], MAX_CHANNELS);
    (config.auth_rejection_time, config.inactivity_timeout) = (Duration::ZERO, None);
    let greeter = SshServer {
        gate: Arc::clone(gate),
        dialled: Arc::clone(dialled),
        user: String::new(),
        commands: JoinSet::new(),
    };
    if let Ok(session) = russh::server::run_stream(config.into(), stream, greeter).await {
        let _ = session.await;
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
            Arc::clone(&self.dialled),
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
