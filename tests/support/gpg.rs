//! A real OpenPGP key with no passphrase, in the machine's home.

use std::process::Command;

use super::Machine;

pub struct GpgKey {
    /// Armoured.
    pub public: String,
    stop_agent: Command,
}

impl GpgKey {
    pub fn of(machine: &Machine, identity: &str) -> Self {
        let mut stop_agent = machine.command("gpgconf");
        stop_agent.args(["--kill", "gpg-agent"]);
        let script = format!(
            "gpg -q --batch --passphrase '' --quick-generate-key '{identity}' ed25519 sign never; gpg --export --armor"
        );
        Self { public: machine.outside(&script).stdout, stop_agent }
    }
}

impl Drop for GpgKey {
    fn drop(&mut self) {
        let _ = self.stop_agent.status();
    }
}
