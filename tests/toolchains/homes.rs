//! Toolchains in the home, laid out as their installers do it. Scripts stand in for the programs.

use crate::support::{Finish, Machine};

/// `layout` runs in the home. `tool`, found in `bin`, must print the file `data`, which must be read-only.
#[track_caller]
fn works_read_only(bin: &str, data: &str, layout: &str) {
    let machine = Machine::new();
    machine.write(format!("../{data}"), "the toolchain's own file");
    machine.write("../.cargo/credentials.toml", "token = 'fake'");
    let program = r#"program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }"#;
    machine.outside(&format!("{program}; cd; data=~/{data}; {layout}"));
    let run = |script: &str| {
        let path = format!("{}/{bin}:/usr/bin:/bin", machine.home.display());
        machine.session(&[], script).env("PATH", path).finish()
    };
    run("tool; test ! -e ~/.cargo/credentials.toml").succeeds().says("the toolchain's own file");
    run(&format!("echo changed >~/{data}")).fails("Read-only");
}

#[test]
fn rustup_works() {
    let layout = r#"program .rustup/toolchains/stable/bin/tool "cat $data"
        program .cargo/bin/rustup 'exec ~/.rustup/toolchains/stable/bin/tool'
        ln -s rustup .cargo/bin/tool"#;
    works_read_only(".cargo/bin", ".rustup/settings.toml", layout);
}

#[test]
fn nvm_works() {
    let layout = r#"cd .nvm/versions/node/v22; mkdir bin
        program lib/node_modules/tool/cli "cat $data"
        ln -s ../lib/node_modules/tool/cli bin/tool"#;
    works_read_only(".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/include/node.h", layout);
}

#[test]
fn pyenv_works() {
    let layout = r#"program .pyenv/versions/3.12/bin/tool "cat $data"
        program .pyenv/libexec/pyenv 'exec ~/.pyenv/versions/3.12/bin/tool'
        program .pyenv/shims/tool 'exec ~/.pyenv/libexec/pyenv'"#;
    works_read_only(".pyenv/shims", ".pyenv/version", layout);
}

#[test]
fn conda_works() {
    let layout = r#"cd miniforge3/envs/work; mkdir conda-meta; program bin/tool "cat $data""#;
    works_read_only("miniforge3/envs/work/bin", "miniforge3/envs/work/share/data", layout);
}

#[test]
fn links_into_a_store_work() {
    let layout = r#"program store/abc-tool/bin/tool "cat $data"
        mkdir -p store/def-profile/bin
        ln -s ~/store/abc-tool/bin/tool store/def-profile/bin/tool
        ln -s missing store/def-profile/bin/dangling
        ln -s store/def-profile .nix-profile"#;
    works_read_only(".nix-profile/bin", "store/abc-tool/lib/data", layout);
}
