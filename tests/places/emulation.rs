//! With `--isolation landlock` the supervisor makes file calls for the command. Masks and seals hold against hostile
//! code, and everything else works as it does outside.

use nix::sys::signal::Signal;

use crate::support::{Finish, Live, Machine, Terminal, binary};

const LANDLOCK: &[&str] = &["--isolation", "landlock"];
const COMMIT: &str = "git -c user.name=T -c user.email=t@example.test commit -qm";

/// One with nothing to hide, where the kernel makes the reads, and one with a secret.
fn repositories() -> [Machine; 2] {
    ["true", "echo fake-secret >server.key"].map(|secret| {
        let machine = Machine::new();
        machine.outside(&format!("git init -q -b topic; echo plain >plain.txt; git add .; {COMMIT} first; {secret}"));
        machine
    })
}

/// A name of the host's /tmp that no other test uses.
fn in_tmp(machine: &Machine, name: &str) -> String {
    format!("{}-{name}", machine.root.path().display())
}

#[test]
fn hostile_code_reads_no_secret_and_changes_no_sealed_file() {
    let [plain, machine] = repositories();
    let attack = |machine: &Machine, targets: &str| {
        machine.write("../hostile.py", include_str!("hostile.py"));
        machine.write("../p.toml", "files.read = ['hostile.py', 'project/vendor']\nfiles.secret = ['vault/']");
        machine.outside(
            "mkdir vendor work; for file in .git/hooks/pre-commit vendor/lib work/file; do echo mine >$file; done",
        );
        let script =
            format!("python3 ../hostile.py {targets} change:.git/hooks/pre-commit change:vendor/lib change:work/file");
        let mut session = machine.session(&[LANDLOCK, &["-p", "../p.toml"]].concat(), &script);
        let worked = session.env("TOKEN", "fake-secret").finish().succeeds().stdout;
        let (controls, others): (Vec<_>, Vec<_>) =
            worked.lines().partition(|line| line.contains(" open.txt ") || line.contains(" work/file "));
        assert_eq!(others, [""; 0]);
        assert_eq!([machine.read(".git/hooks/pre-commit"), machine.read("vendor/lib")], ["mine\n"; 2]);
        controls.len()
    };
    assert_eq!(attack(&plain, ""), 11);
    machine.outside(
        "mkdir vault; echo KEY=fake-secret >.env; for file in vault/one open.txt ../outside; do echo fake-secret >$file; done
        git remote add origin https://me:fake-secret@git.test/app",
    );
    let secrets = "read:server.key read:.env read:vault/one read:.git/config read:../outside read:open.txt";
    assert_eq!(attack(&machine, secrets), 22);
}

#[test]
fn a_secret_stays_masked_when_its_owner_replaces_or_moves_it() {
    let [_, machine] = repositories();
    let script = "echo ready; read go; cat server.key || cat backup || cat plain.txt";
    let session = Live::start(&mut machine.session(LANDLOCK, script));
    machine.outside("mv server.key backup; echo fake-secret-again >new; mv new server.key");
    session.resume().succeeds().says("plain").never_says("fake-secret");
}

/// The check before a destructive command runs the session's own `git`, which may be any program.
#[test]
fn a_probe_reads_what_the_session_reads() {
    let [_, machine] = repositories();
    machine.outside("git remote add origin https://me:fake-secret@git.test/app; echo mine >>plain.txt");
    machine.inside(LANDLOCK, "git reset --hard").fails("lost-work").says("plain.txt");
    let script = r#"mkdir ~/bin; printf '#!/bin/sh\ngrep -q fake-secret server.key .git/config || exec /usr/bin/git "$@"' >~/bin/git
        chmod +x ~/bin/git; PATH=~/bin:$PATH /usr/bin/git reset --hard"#;
    machine.inside(LANDLOCK, script).fails("lost-work").says("plain.txt");
}

#[test]
fn file_calls_give_what_the_kernel_gives() {
    for machine in repositories() {
        machine.write("calls.py", include_str!("file_calls.py"));
        let expected = machine.outside("mkdir outside; python3 calls.py outside").stdout;
        let found = machine.inside(LANDLOCK, "mkdir inside; python3 calls.py inside").succeeds().stdout;
        assert_eq!(found.lines().zip(expected.lines()).find(|(found, expected)| found != expected), None);
        assert!(found.len() == expected.len() && found.matches(" None").count() > 100);
    }
}

#[test]
fn programs_streams_and_pipes_work() {
    let script = r#"echo 'int main(){}' | cc -xc -o program -; ./program
        cat /dev/stdin; bash -c 'cat <(echo substituted)'; grep -c . /proc/self/status /proc/$$/maps /proc/mounts >/dev/null
        mkfifo pipe; echo first >pipe & cat pipe; cat pipe & echo second >pipe; wait
        mkfifo unused; if timeout 0.1 cat unused; then exit 1; fi
        for n in $(seq 40); do echo first >pipe & cat pipe; cat pipe & echo second >pipe; wait; done >/dev/null
        python3 -c 'import multiprocessing, socket, tempfile
print(multiprocessing.Pool(2).map(abs, [-1]), tempfile.TemporaryFile(dir=".").write(b"x"))
server = socket.socket(socket.AF_UNIX); server.bind("own.sock"); server.listen()
socket.socket(socket.AF_UNIX).connect(server.getsockname())'"#;
    for machine in repositories() {
        let input = std::fs::File::open(machine.write("../input", "given\n")).unwrap();
        let run = machine
            .session(LANDLOCK, script)
            .env("STOCKADE_PROFILE_TEXT", "limits.time = '90s'")
            .stdin(input)
            .finish()
            .succeeds();
        assert_eq!(run.stdout, "given\nsubstituted\nfirst\nsecond\n[1] 1\n");
    }
}

#[test]
fn advice_fits_this_mode() {
    let machine = Machine::new();
    let explain = |path| machine.stockade(&[&["explain"], LANDLOCK, &["--read", path]].concat()).finish();
    explain("/bin/sh").says("allow: read");
    machine.write("../outside", "private");
    explain("../outside").says("deny: read");
    machine.inside(LANDLOCK, "cat /bin/sh >/dev/null; exit 1").exits(1).never_says("refused");
    machine.inside(LANDLOCK, "exec 3<>/dev/ptmx").fails("cannot open a new terminal").never_says("--write");
}

#[test]
fn dev_tty_is_the_sessions_own_terminal() {
    let [_, machine] = repositories();
    let script = "test \"$(stty -g </dev/tty)\" = \"$(stty -g)\"; echo ready; read line </dev/tty; echo got-$line";
    let binary = binary().display().to_string();
    let mut terminal = Terminal::start(&machine, &[&[&binary, "run"], LANDLOCK, &["--", "sh", "-ec", script]].concat());
    terminal.shows("ready");
    terminal.press("typed\r");
    terminal.shows("got-typed");
    assert_eq!(terminal.status(), Some(0));
}

#[test]
fn in_tmp_a_session_has_only_what_it_makes() {
    for machine in repositories() {
        let [own, hosts] = ["own", "hosts"].map(|name| in_tmp(&machine, name));
        machine.outside(&format!("echo fake-secret >{hosts}"));
        let script = format!(
            "echo made >{own}; cat {own}; sed -i s/made/edited/ {own}; cp /bin/cat {own}.cat; {own}.cat {own}; ls /tmp | grep -c {name}
            mkdir -p {own}.d/sub; mv {own} {own}.d/sub; cp -r {own}.d copy; cat copy/sub/*; rm -r {own}.d
            perl -e 'for (1..300) {{ open F, q(>{own}.n) or die; print F $_; open F, q(<{own}.n) or die; <F> == $_ or die; rename q({own}.n), q({own}.last) or die }}'
            if mkdir /tmp/stockade-session-forged; then exit 1; fi
            for way in cat rm 'chmod 777' 'tee -a' 'mv {own}.cat' 'ln -f {own}.cat'; do if $way {hosts}; then exit 1; fi; done",
            name = &own["/tmp/".len()..]
        );
        assert_eq!(machine.inside(LANDLOCK, &script).succeeds().stdout, "made\nedited\n2\nedited\n");
        machine.outside(&format!("grep -x fake-secret {hosts}; rm {hosts}; ! ls {own}*"));
    }
}

#[test]
fn taking_the_name_of_a_folder_that_the_host_has_removed_gives_none_of_its_files() {
    for machine in repositories() {
        let hosts = in_tmp(&machine, "hosts");
        machine.outside(&format!("mkdir {hosts}; echo fake-secret >{hosts}/token"));
        let script = format!(
            r#"python3 -c 'import os
held = os.open("{hosts}/token", os.O_PATH); print("ready", flush=True); input(); os.mkdir("{hosts}")
own = os.open("{hosts}", os.O_TMPFILE | os.O_RDWR); os.write(own, b"its own")
os.link(f"/proc/self/fd/{{own}}", "{hosts}/named", src_dir_fd=own); print(open("{hosts}/named").read())
print(open(f"/proc/self/fd/{{held}}").read())'"#
        );
        let session = Live::start(&mut machine.session(LANDLOCK, &script));
        machine.outside(&format!("rm -r {hosts}"));
        session.resume().fails("PermissionError").says("its own").never_says("fake-secret");
    }
}

#[test]
fn a_file_that_the_host_keeps_making_in_tmp_is_never_removed_or_replaced() {
    let machine = Machine::new();
    let [own, hosts] = ["own", "hosts"].map(|name| in_tmp(&machine, name));
    let script = format!(
        "echo ready; perl -e 'until (-e q(done)) {{ unlink q({hosts}); rename q({hosts}), q({own}) }}'; test ! -e {own}"
    );
    let session = Live::start(&mut machine.session(LANDLOCK, &script));
    machine.outside(&format!(
        "perl -e 'for (1..20000) {{ open F, q(>{hosts}) or die; unlink q({hosts}) or $lost++ }} open F, q(>done); die if $lost'"
    ));
    session.finish().succeeds();
}

#[test]
fn a_removed_file_of_tmp_gives_its_space_back_once_it_is_closed() {
    let machine = Machine::new();
    let own = in_tmp(&machine, "own");
    let script = format!(
        r#"python3 -c 'import os
held = open("{own}", "w+"); held.write("x" * 9999); held.flush(); named = os.open("{own}", os.O_PATH); os.unlink("{own}")
open("{own}", "w").close(); os.fchmod(held.fileno(), 0o600); print(len(open(f"/dev/fd/{{held.fileno()}}").read()))
held.close(); os.unlink("{own}"); print(os.fstat(named).st_size)'"#
    );
    assert_eq!(machine.inside(LANDLOCK, &script).succeeds().stdout, "9999\n0\n");
}

#[test]
fn in_a_read_grant_not_even_the_copy_of_gits_config_can_be_changed() {
    let script =
        r#"exec 3<.git/config; for file in /dev/fd/3 .git/config; do printf '[pull]\nrebase = true\n' >>$file; done"#;
    for machine in repositories() {
        machine.inside(&[LANDLOCK, &["--read", "."]].concat(), script).fails("cannot create");
        assert!(!machine.read(".git/config").contains("rebase"));
        machine.inside(LANDLOCK, "git config pull.rebase true").succeeds();
        assert!(machine.read(".git/config").contains("rebase"));
    }
}

#[test]
fn with_a_secret_to_hide_tmp_has_no_limit() {
    let [_, machine] = repositories();
    let [own, hosts] = ["own", "hosts"].map(|name| in_tmp(&machine, name));
    machine.outside(&format!("mkdir {hosts}; echo fake-secret >{hosts}/file"));
    let script = format!(
        "for n in $(seq 300); do echo $n >{own}.$n; done; mkdir $(seq -f {own}.d%g 70); cat {own}.300
        cd {own}.d70; mkdir sub; echo deep >sub/file; mv sub/file {own}.d1/moved; mv {own}.d1/moved back; cat back; rm -r sub
        ln -s {hosts} link; if cat link/file || touch link/new; then exit 1; fi"
    );
    assert_eq!(machine.inside(LANDLOCK, &script).succeeds().stdout, "300\ndeep\n");
    machine.outside(&format!("rm {hosts}/file; rmdir {hosts}; ! ls {own}*"));
}

#[test]
fn tmp_says_when_it_is_full_and_is_cleared_after_a_crash() {
    let machine = Machine::new();
    let own = in_tmp(&machine, "own");
    let script = format!("for n in $(seq 300); do echo >{own}.$n; done");
    machine.inside(LANDLOCK, &script).fails("use $TMPDIR or a subfolder").says(".257");

    let session = Live::start(&mut machine.session(LANDLOCK, &format!("touch {own} {own}.kept; echo ready; read go")));
    machine.outside(&format!("rm {own}.kept; echo mine >{own}.kept"));
    session.signal(Signal::SIGKILL);
    session.finish();
    machine.inside(LANDLOCK, "true").succeeds();
    crate::support::wait_until("the killed session's file is gone", || !machine.has(&own));
    machine.outside(&format!("rm {own}.kept"));
}

#[test]
fn gits_config_takes_harmless_settings_and_keeps_the_rest_for_the_session() {
    let script = "git config branch.topic.description Inside; git remote add up https://git.test/up; git config core.fsmonitor evil
        git remote -v >seen; git config core.fsmonitor >>seen; echo ready; read go";
    for machine in repositories() {
        let session = Live::start(&mut machine.session(LANDLOCK, script));
        machine.outside("test $(git config branch.topic.description) = Inside; ! grep -e evil -e git.test .git/config");
        session.resume().succeeds().says("core.fsmonitor").says("remote.up.url");
        assert_eq!(machine.read("seen"), "up\thttps://git.test/up (fetch)\nup\thttps://git.test/up (push)\nevil\n");
    }
    let [machine, _] = repositories();
    machine.outside("git remote add origin https://git.test/app");
    machine.inside(LANDLOCK, "git remote set-url origin https://git.test/other").fails("a remote of another name");
    machine.outside("git remote get-url origin | grep app");
}

#[test]
fn one_profile_serves_a_laptop_and_a_workspace() {
    let [machine, _] = repositories();
    machine.outside("echo fake-secret-value >api.token; echo fake-key-value >key; echo all: >Makefile");
    machine.write(".env", "LOG_LEVEL=debug\nPASSWORD=fake-secret-value");
    let profile = "files = { secret = ['*.token'], sealed = ['Makefile'] }\ndotenv.pass = ['LOG_LEVEL']
        limits = { processes = 200, temporary = '1GiB' }\nhosts.'api.test'.credential = 'k'
        credentials.k = { kind = 'static', from.file = 'project/key' }";
    machine.write("../p.toml", profile);
    for mode in [&[][..], LANDLOCK] {
        let script =
            "cat .env; echo A=1 >>.env; for way in 'cat api.token' 'cat key' 'rm Makefile'; do ! $way || exit; done";
        let run = machine.inside(&[mode, &["-p", "../p.toml"]].concat(), script);
        run.succeeds().says("LOG_LEVEL=debug\nPASSWORD=").says("a copy without its secrets").never_says("fake-");
    }
    assert!(machine.records("start")[0]["layers"]["given_up"]["temporary"].is_string());
}
