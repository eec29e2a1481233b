//! Real servers, and the issuer that they fetch their keys from.

use std::fs;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Finish, Machine, Server, reply, wait_until};

/// It ends when dropped.
pub struct Daemon(Child);

impl Daemon {
    /// Returns once curl succeeds with the arguments `health`.
    pub fn start(server: &mut Command, machine: &Machine, health: &[&str]) -> Self {
        Self::start_until(server, || machine.command("curl").arg("-sf").args(health).finish().status == Some(0))
    }

    pub fn start_until(server: &mut Command, is_ready: impl Fn() -> bool) -> Self {
        let mut daemon = Self(server.spawn().expect("cannot start a server; scripts/test installs it"));
        wait_until("the server is ready", || {
            assert_eq!(daemon.0.try_wait().unwrap(), None, "{server:?} has stopped");
            is_ready()
        });
        daemon
    }

    /// Returns its exit status.
    pub fn stop(mut self, signal: Signal) -> Option<i32> {
        kill(Pid::from_raw(self.0.id().try_into().unwrap()), signal).unwrap();
        self.0.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A Vault in memory, whose root token is `root`.
pub fn vault_server(machine: &Machine, address: &str) -> Command {
    let mut server = machine.command("vault");
    server.args(["server", "-dev", "-dev-no-store-token", "-dev-root-token-id=root", "-dev-listen-address", address]);
    server.stdout(Stdio::null()).stderr(Stdio::null());
    server
}

/// Makes the machine an identity, and serves what it exports.
pub fn publish_identity(machine: &Machine) -> Server {
    let site = machine.home.join("site");
    let issuer = Server::start(None, move |request| {
        let file = fs::read(site.join(&request.uri().path()[1..]));
        async { file.map_or_else(|_| reply(404, ""), |bytes| reply(200, bytes)) }
    });
    machine.stockade(&["identity", "init", "--issuer", &format!("http://{}", issuer.address)]).finish().succeeds();
    machine.stockade(&["identity", "export", "../site"]).finish().succeeds();
    issuer
}
