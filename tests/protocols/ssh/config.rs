//! The user's ~/.ssh/config: what it changes, what of it enters, and what the host will not obey.

use super::Agent;
use crate::remote::{Remote, Transport};
use crate::support::Finish;
use crate::{FUNCTIONS, PROFILE, edit_profile};

const CONFIG: &str = "../.ssh/config";

/// Its remote is `work`, which only the returned config explains, and the profile lists `git.test:2222`.
fn behind_an_alias() -> (Remote, String) {
    let remote = Remote::new(Transport::Ssh, "sha1");
    edit_profile(&remote.machine, "git.test:22", "git.test:2222");
    remote.machine.write("../.ssh/known_hosts", format!("[git.test]:2222 {}", remote.read("host.pub")));
    remote.machine.outside(&format!("git remote set-url origin work:{}/tool.git", remote.folder.display()));
    let config = format!("Host work\n  HostName git.test\n  Port 2222\n  User {}\n", remote.user());
    (remote, config)
}

#[test]
fn an_alias_leads_to_its_host_port_and_user_however_the_file_is_saved() {
    let (remote, clean) = behind_an_alias();
    let (machine, user) = (&remote.machine, remote.user());
    machine.write("../.ssh/my conf.d/10-work", format!("hostname=git.test\nPORT = 2222 # not 22\n\tUser \"{user}\""));
    for config in [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        "Host other\n Port 1\nHost=wo?k !other\n Include \"my conf.d/*\" absent\nHost *\n Port 2\n".into(),
        format!("Match originalhost work\n HostName git.test\nMatch host git.test !user x\n Port 2222\n User {user}"),
    ] {
        machine.write(CONFIG, config);
        remote.takes("change a; git push").never_says("ignored");
    }
    remote.refuses("git push origin HEAD:main", "protected-branch");
    remote.refuses(&format!("git push work:{}/other.git topic", remote.folder.display()), "unlisted-repository");
}

#[test]
fn an_alias_works_with_landlock_alone() {
    let (remote, config) = behind_an_alias();
    remote.machine.write(CONFIG, config);
    // Here ssh meets the host's own accounts, and refuses a user that has none, as the tests' own may.
    let script = r#"eval "set -- $GIT_SSH_COMMAND"; for word; do case $word in -F*) cat "${word#-F}";; esac; done
        if grep -q "^[^:]*:[^:]*:$(id -u):" /etc/passwd; then git fetch; fi"#;
    let flags = [PROFILE, &["--isolation", "landlock"]].concat();
    remote.machine.inside(&flags, script).succeeds().says("HostName git.test");
}

#[test]
fn a_profile_that_lists_the_name_as_it_is_typed_overrules_the_config() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    remote.machine.write(CONFIG, "Host git.test\n HostName ssh.git.test\n Port 443\n");
    remote.takes("change a; git push");
    remote.machine.write("../.ssh/known_hosts", "");
    remote.inside("git fetch").fails("leads this name to ssh.git.test:443");
}

#[test]
fn a_jump_host_is_checked_like_any_server_and_stays_out_of_the_session_s_reach() {
    let (remote, config) = behind_an_alias();
    let (machine, user) = (&remote.machine, remote.user());
    let [first, second] = [(); 2].map(|()| remote.other_sshd(&[]));
    let closed = remote.other_sshd(&["AllowTcpForwarding=no"]);
    let jump = |through: &str| {
        let bastion = format!("HostName 127.0.0.1\n Port {}\n User {user}\n HostKeyAlias bastion.test", first.port);
        machine.write(CONFIG, format!("{config} ProxyJump {through}\nHost bastion\n {bastion}\n"));
    };
    jump("bastion");
    remote.inside("git fetch").fails("at its jump host 127.0.0.1").says("no key of this host is known");
    assert_eq!(first.logins(), [""; 0]);

    machine.write("../.ssh/known_hosts", format!("[git.test]:2222,bastion.test,127.0.0.1 {}", remote.read("host.pub")));
    remote.takes("change a; git push");
    assert_eq!(first.logins().len(), 1);
    jump(&format!("bastion,ssh://{user}@127.0.0.1:{}", second.port));
    remote.takes("head -c 3000000 /dev/urandom >large; change large; git push");
    assert_eq!([first.logins().len(), second.logins().len()], [2, 1]);
    remote.refuses("git push origin HEAD:main", "protected-branch");
    remote.inside(&format!("ssh -p {} {user}@127.0.0.1 true", first.port)).fails("Connection refused");

    jump(&format!("{user}@127.0.0.1:{}", closed.port));
    remote.inside("git fetch").fails("the jump host did not connect to it");
    jump("work");
    remote.inside("git fetch").fails("in a circle");
}

#[test]
fn the_agent_s_key_is_the_one_that_the_alias_names() {
    let (remote, config) = behind_an_alias();
    remote.at_server("ssh-keygen -qt ecdsa -N '' -f second; cat second.pub >>user.pub");
    edit_profile(&remote.machine, ", from.file = 'key'", "");
    remote.machine.write("../.ssh/second.pub", remote.read("second.pub"));
    let agent = Agent::start(&remote, &["user", "second"]);
    for (identity, kind) in [("", "ED25519"), ("IdentityFile ~/.ssh/second", "ECDSA")] {
        remote.machine.write(CONFIG, format!("{config}{identity}"));
        agent.inside(&remote, "git fetch").succeeds();
        assert!(remote.sshd.as_ref().unwrap().logins().pop().unwrap().contains(kind));
    }
    remote.at_server("sed -i 2d user.pub");
    agent.inside(&remote, "git fetch").succeeds();
    remote.machine.write(CONFIG, format!("{config}IdentityFile ~/.ssh/second\nIdentitiesOnly yes"));
    agent.inside(&remote, "git fetch").fails("it takes none of the keys");
}

#[test]
fn only_three_settings_enter_and_no_command_of_the_config_runs() {
    let (remote, config) = behind_an_alias();
    let ran = remote.machine.home.join("ran").display().to_string();
    let rest = format!(
        "  SetEnv TOKEN=fake-private-value\n  IdentityFile ~/.ssh/private-key-name\n  ProxyCommand touch {ran}
        PermitLocalCommand yes\n  LocalCommand touch {ran}\n  KnownHostsCommand /usr/bin/touch {ran}
        # private-comment\nHost private-server\n  HostName private.test\nMatch exec \"touch {ran}\"\n  Port 1\n"
    );
    remote.machine.write(CONFIG, format!("{config}{rest}"));
    let run = remote.inside("git fetch; cat /etc/ssh/ssh_config; ! grep -rs private- /etc/ssh /run ~/.ssh").succeeds();
    assert_eq!(run.says("this Match block is ignored").stdout, config);
    remote.machine.write("../.ssh/known_hosts", "");
    remote.inside("git fetch").fails("The gate runs no ProxyCommand");
    assert!(!remote.machine.has(ran));
}

#[test]
fn the_host_obeys_no_config_that_a_session_could_write() {
    let (remote, config) = behind_an_alias();
    let machine = &remote.machine;
    let session =
        |flags: &[&str]| machine.session(&[PROFILE, flags].concat(), &format!("{FUNCTIONS}git fetch")).finish();
    let ignores = |flags| session(flags).fails("work:22").says("a session could have written it");
    machine.write("../shared/config", &config);
    machine.write(CONFIG, "Include ~/shared/config");
    session(&[]).succeeds();
    ignores(&["--write", "../shared"]);

    // The file is out of reach, and the link to it is not.
    machine.outside("mkdir ../links; ln -s ../shared/config ../links/config");
    machine.write(CONFIG, "Include ~/links/*");
    session(&[]).succeeds();
    ignores(&["--write", "../links"]);

    machine.write("dotfiles/config", &config);
    machine.outside("ln -sf \"$PWD/dotfiles/config\" ../.ssh/config");
    ignores(&[]);
}

#[test]
fn a_faulty_config_is_named_and_only_to_a_session_that_uses_ssh() {
    let remote = Remote::new(Transport::Ssh, "sha1");
    for (config, problem) in [
        (&b"\nPort ssh"[..], ".ssh/config:2: this port is ignored"),
        (b"Include config", "they form a circle"),
        (b"# caf\xe9", "it is not UTF-8 text"),
    ] {
        remote.machine.write(CONFIG, config);
        remote.inside("git fetch").succeeds().says(problem);
    }
    remote.machine.inside(&["--host", "git.test"], "test ! -e /etc/ssh/ssh_config").succeeds().never_says("ignored");
}

#[test]
fn random_configs_lead_where_ssh_itself_would_go() {
    const NAMES: [&str; 4] = ["a.git.test", "b.git.test", "ab.git.test", "c.d.git.test"];
    const LINES: &[&str] = &[
        "Host a.git.test",
        "Host a* !ab.*",
        "Host ?.git.test c.*",
        "host *",
        "Host !b.git.test",
        "Match all",
        "Match host real.*,b.*",
        "Match !originalhost a*,c* user one",
        "HostName real.git.test",
        "hostname=x.%h",
        "Port 2222",
        "Port = 2223 # comment",
        "User one",
        "User \"two\"",
        "Compression yes",
    ];
    let remote = Remote::new(Transport::Ssh, "sha1");
    let hosts = [22, 2222, 2223].map(|port| format!("hosts.'*.git.test:{port}'.credential = 'key'\n"));
    edit_profile(&remote.machine, "hosts", &format!("{}hosts", hosts.concat()));
    let ask = |ssh: &str| NAMES.map(|name| format!("{ssh} -TG {name} | grep -E '^(hostname|port|user) '\n")).concat();
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lines =
            |count| (0..count).map(|_| format!("{}\n", LINES[random.usize(..LINES.len())])).collect::<String>();
        let inner = remote.folder.join("inner");
        std::fs::write(&inner, lines(6)).unwrap();
        let last = format!("Host {}\nUser git\n", NAMES.join(" "));
        let config = format!("Host b.*\n{}Include {}\n{}{last}", lines(5), inner.display(), lines(10));
        let path = remote.machine.write(CONFIG, &config);
        let by_ssh = remote.at_server(&ask(&format!("ssh -F {}", path.display())));
        assert_eq!(remote.inside(&ask("ssh")).succeeds().stdout, by_ssh.stdout, "{config}\n{}", remote.read("inner"));
    }
}
