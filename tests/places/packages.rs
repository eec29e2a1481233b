//! The tarball and the Debian package, made from the binary under test.

use std::process::Command;

use crate::site::Site;
use crate::support::{Finish, Machine, binary};

#[test]
fn each_package_installs_a_binary_that_does_the_main_job() {
    let machine = Machine::new();
    let (site, dist, stripped) = (Site::start(&machine), machine.folder("../dist"), machine.home.join("stripped"));
    machine.outside(&format!("strip -o ../stripped {}", binary().display()));
    Command::new(format!("{}/scripts/package", crate::REPOSITORY))
        .arg(&dist)
        .env("STOCKADE_BINARY", stripped)
        .finish()
        .succeeds();
    machine.write("../online.toml", site.profile("ca.pem"));

    let install = "SOURCE=file://$HOME/dist sh ../dist/install.sh";
    machine
        .command("sh")
        .args(["-c", &format!("SHA256=0 PREFIX=$HOME/local {install}")])
        .finish()
        .exits(125)
        .says("checksum");
    assert!(!machine.has("../local"));
    machine.outside("mkdir -p ../local/bin; chmod 777 ../local/bin");
    machine.outside(&format!("umask 077; PREFIX=$HOME/local {install}; dpkg-deb --extract ../dist/*.deb ../deb"));
    assert_eq!(machine.outside("cd ../local; stat -c %a bin bin/stockade share/man").stdout, "777\n755\n755\n");
    for prefix in ["../local", "../deb/usr"] {
        machine
            .outside(&format!("{prefix}/bin/stockade run -p ../online.toml -- curl -fsS https://api.test/"))
            .says("welcome");
        machine
            .outside(&format!("cd {prefix}/share; zcat man/man1/stockade-run.1.gz; cat stockade/apparmor"))
            .says("isolation")
            .says("userns");
        let complete = ". bash-completion/completions/stockade; COMP_WORDS=(stockade doc) COMP_CWORD=1; _stockade stockade doc stockade; echo $COMPREPLY";
        machine
            .outside(&format!("cd {prefix}/share; test -x stockade/runners/agent; bash -c '{complete}'"))
            .says("doctor");
    }
}
