//! What is particular to SSH: whose key is used, which server is believed, and what may be run.

mod config;
mod servers;

use crate::remote::{Remote, Transport};
use crate::support::{Daemon, Finish, Run};
use crate::{FUNCTIONS, PROFILE, edit_profile};

struct Agent {
    socket: std::path::PathBuf,
    _process: Daemon,
}

impl Agent {
    /// It holds these keys of the server's folder in order, each with the certificate beside it.
    fn start(remote: &Remote, keys: &[&str]) -> Self {
        let (machine, socket) = (&remote.machine, remote.machine.home.join("agent"));
        let mut agent = machine.command("ssh-agent");
        agent.arg("-Da").arg(&socket).stdout(std::process::Stdio::null());
        let _process = Daemon::start_until(&mut agent, || socket.exists());
        for key in keys {
            remote.at_server(&format!("SSH_AUTH_SOCK={} ssh-add -q {key}", socket.display()));
        }
        Self { socket, _process }
    }

    fn inside(&self, remote: &Remote, script: &str) -> Run {
        remote.machine.session(PROFILE, &format!("{FUNCTIONS}{script}")).env("SSH_AUTH_SOCK", &self.socket).finish()
    }
}

#[test]
fn the_key_stays_outside_and_serves_only_git() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    let key = remote.machine.read("../key");
    let search = "env; grep -rsa '' /run /tmp /etc/ssh \"$HOME\" || true";
    remote
        .inside(&format!("git clone {} /tmp/clone; {search}", remote.url))
        .succeeds()
        .never_says(key.lines().nth(2).unwrap());
    let (login, marker) = (remote.url.split(':').next().unwrap(), remote.folder.join("marker").display().to_string());
    for command in [
        String::new(),
        format!("touch {marker}"),
        format!("\"git-upload-pack 'x'; touch {marker} 'y'\""),
        "\"git-upload-pack '--help'\"".into(),
        "\"git-upload-pack 'a/%2e%2e/b'\"".into(),
        "\"git-upload-pack 'a%2Fb'\"".into(),
        "\"git-upload-pack 'a%27b'\"".into(),
    ] {
        remote.inside(&format!("ssh {login} {command}")).exits(255).says("passes on only git-upload-pack");
    }
    assert!(!remote.machine.has(marker));
    remote.inside(&format!("ssh -W git.test:22 {login}")).exits(255).says("open failed");
}

#[test]
fn the_server_must_have_a_known_key() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    let [right, wrong] = ["host.pub", "user.pub"]
        .map(|name| remote.at_server(&format!("cut -d' ' -f1,2 {name}")).stdout.trim().to_owned());
    let know = |text: String| remote.machine.write("../.ssh/known_hosts", text + "\n");
    know(format!("git.test {wrong}"));
    remote.inside("git fetch").fails("its host key is not the known one");
    know(format!("git.test {right}\n@revoked * {right}"));
    remote.inside("git fetch").fails("no key of this host is known");
    let hashed =
        remote.at_server(&format!("echo git.test {right} >known; ssh-keygen -qHf known >/dev/null; cat known"));
    know(hashed.stdout);
    remote.inside("git fetch").succeeds();
    know(String::new());
    edit_profile(&remote.machine, "access", &format!("host_keys = ['{right}'], access"));
    remote.inside("git fetch").succeeds();
}

#[test]
fn the_users_agent_can_sign_and_is_out_of_reach() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    let (machine, socket) = (&remote.machine, remote.machine.home.join("agent"));
    machine.write(
        "../key",
        remote.at_server("ssh-keygen -qt rsa -b 2048 -N '' -f rsa; cp rsa.pub user.pub; cat rsa").stdout,
    );
    remote.inside("git fetch").succeeds();
    edit_profile(machine, ", from.file = 'key'", "");
    remote.inside("git fetch").fails("the SSH agent cannot be reached");
    let _agent = Agent::start(&remote, &["rsa"]);
    let script = format!("{FUNCTIONS}change a; git push; ! SSH_AUTH_SOCK={} ssh-add -l", socket.display());
    machine.session(PROFILE, &script).env("SSH_AUTH_SOCK", &socket).finish().succeeds().says("topic -> topic");
}

#[test]
fn a_remote_that_is_not_granted_fails_at_once_and_names_the_fix() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    remote.machine.inside(&[], "git fetch").fails("[hosts.\"git.test:22\"]").says("kind = \"ssh\"");
}

#[test]
fn a_path_may_have_a_space_however_it_is_written() {
    for (transport, scheme, folder) in [
        (Transport::Https, "", "my tool"),
        (Transport::Ssh, "ssh://", "my tool"),
        // Git decodes nothing in this form of a URL, which is the one that Azure DevOps hands out.
        (Transport::Ssh, "", "my%20tool"),
    ] {
        let remote = Remote::new(transport, "sha1");
        remote.at_server(&format!("ln -s tool.git '{folder}.git'"));
        let url = remote.url.replace("tool.git", "my%20tool.git");
        let url = if scheme.is_empty() { url } else { format!("{scheme}{}", url.replacen(':', "", 1)) };
        remote.machine.outside(&format!("git remote set-url origin {url}"));
        remote.takes("git fetch; change a; git push");
        remote.refuses("git push origin :topic", "delete-ref");
        remote.machine.review_latest("approve").succeeds();
        remote.takes("git push origin :topic");
    }
}
