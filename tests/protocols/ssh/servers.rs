//! A real sshd, as companies set one up: few algorithms, and certificates.

use super::Agent;
use crate::edit_profile;
use crate::remote::{Remote, Transport};

const LIST: &str = "git ls-remote origin topic";

fn keygen(remote: &Remote, name: &str, kind: &str) {
    remote.at_server(&format!("ssh-keygen -q -N '' -f {name} -t {kind}"));
}

/// It has no dates, unless `options` gives some.
fn certify(remote: &Remote, authority: &str, key: &str, options: &str) {
    remote.at_server(&format!("ssh-keygen -q -s {authority} -I test {options} {key}.pub"));
}

#[test]
fn a_server_may_offer_just_one_algorithm() {
    let mut remote = Remote::new(Transport::Ssh, "sha1");
    for settings in [
        ["KexAlgorithms=ecdh-sha2-nistp256", "Ciphers=aes128-ctr", "MACs=hmac-sha2-256"],
        ["KexAlgorithms=ecdh-sha2-nistp384", "Ciphers=aes192-ctr", "MACs=hmac-sha2-512"],
        ["KexAlgorithms=ecdh-sha2-nistp521", "Ciphers=aes256-ctr", "MACs=hmac-sha2-256-etm@openssh.com"],
        ["KexAlgorithms=diffie-hellman-group14-sha256", "Ciphers=aes128-gcm@openssh.com", "MACs=hmac-sha2-256"],
        ["KexAlgorithms=diffie-hellman-group16-sha512", "Ciphers=aes256-gcm@openssh.com", "MACs=hmac-sha2-256"],
        [
            "KexAlgorithms=diffie-hellman-group-exchange-sha256",
            "Ciphers=aes256-ctr",
            "MACs=hmac-sha2-512-etm@openssh.com",
        ],
    ] {
        remote.restart_sshd(&settings);
        remote.inside(LIST).succeeds().says("refs/heads/topic");
    }
    for weak in ["diffie-hellman-group14-sha1", "aes128-cbc"] {
        remote.restart_sshd(&[&format!("{}={weak}", if weak.ends_with("cbc") { "Ciphers" } else { "KexAlgorithms" })]);
        remote.inside(LIST).fails(&format!("it offers only {weak}"));
    }
}

#[test]
fn both_keys_may_be_ecdsa() {
    let mut remote = Remote::new(Transport::Ssh, "sha1");
    for (bits, format) in [(256, "RFC4716"), (384, "PEM"), (521, "PKCS8")] {
        let name = format!("ecdsa{bits}");
        keygen(&remote, &name, &format!("ecdsa -b {bits} -m {format}"));
        remote.machine.write("../key", remote.read(&name).replace('\n', "\r\n"));
        remote.machine.write("../.ssh/known_hosts", format!("git.test {}", remote.read(&format!("{name}.pub"))));
        remote.restart_sshd(&[&format!("HostKey=$D/{name}"), &format!("AuthorizedKeysFile=$D/{name}.pub")]);
        remote.inside(LIST).succeeds().says("refs/heads/topic");
    }
}

#[test]
fn a_certificate_logs_in_from_beside_the_key_or_from_the_agent() {
    let mut remote = Remote::new(Transport::Ssh, "sha1");
    keygen(&remote, "ca", "ed25519");
    keygen(&remote, "rsa", "rsa -b 2048");
    remote.restart_sshd(&[
        "AuthorizedKeysFile=none",
        "TrustedUserCAKeys=$D/ca.pub",
        "KexAlgorithms=ecdh-sha2-nistp256",
        "Ciphers=aes256-ctr",
    ]);
    remote.inside(LIST).fails("it takes none of the keys");
    for key in ["user", "rsa"] {
        certify(&remote, "ca", key, &format!("-n {}", remote.user()));
        remote.machine.write("../key", remote.read(key));
        remote.machine.write("../key-cert.pub", remote.read(&format!("{key}-cert.pub")));
        remote.takes("change a; git push");
        remote.refuses("git push origin HEAD:main", "protected-branch");
    }
    edit_profile(&remote.machine, ", from.file = 'key'", "");
    for key in ["user", "rsa"] {
        let agent = Agent::start(&remote, &[key]);
        agent.inside(&remote, "change a; git push").succeeds().says("topic -> topic");
        std::fs::remove_file(&agent.socket).unwrap();
    }
    certify(&remote, "ca", "user", "-n someone-else");
    Agent::start(&remote, &["user"]).inside(&remote, LIST).fails("it takes none of the keys");
}

#[test]
fn a_host_is_believed_on_the_word_of_a_known_authority() {
    let mut remote = Remote::new(Transport::Ssh, "sha1");
    ["ca", "stranger"].iter().for_each(|name| keygen(&remote, name, "ed25519"));
    let authority = format!("@cert-authority *.test,!other.test {}", remote.read("ca.pub"));
    remote.machine.write("../.ssh/known_hosts", &authority);
    let mut serve = |signer: &str, options: &str| {
        certify(&remote, signer, "host", options);
        remote.restart_sshd(&["HostCertificate=$D/host-cert.pub"]);
        remote.inside(LIST)
    };
    for (signer, options) in
        [("stranger", "-h -n git.test"), ("ca", "-h -n other.test"), ("ca", "-h -n git.test -V -2w:-1w")]
    {
        serve(signer, options).fails("it has no valid certificate");
    }
    serve("ca", "-h -n git.test").succeeds();

    remote.machine.write("../.ssh/known_hosts", format!("{authority}@revoked * {}", remote.read("host.pub")));
    remote.inside(LIST).fails("it has no valid certificate");
    let listed = format!("host_keys = ['@cert-authority {}'], access", remote.read("ca.pub").trim());
    edit_profile(&remote.machine, "access", &listed);
    remote.inside(LIST).succeeds();
}

#[test]
fn known_hosts_is_read_as_people_save_it_and_never_from_a_session_s_reach() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    let key = remote.at_server("cut -d' ' -f1,2 host.pub").stdout.trim().replace(' ', "\t");
    let known = format!("# forges\r\ngit.test ssh-unheard-of AAAA\r\n  other.test,G*.test  {key}\r\n");
    remote.machine.write("../.ssh/known_hosts", known);
    remote.inside(LIST).succeeds();
    remote.machine.outside("mv ../.ssh/known_hosts known; ln -s \"$PWD/known\" ../.ssh/known_hosts");
    remote.inside(LIST).fails("no key of this host is known").says("a session could have written it");
}
