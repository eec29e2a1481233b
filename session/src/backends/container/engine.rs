//! The command lines of podman and Docker.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use profiles::Loaded;

use super::layout::{SHOWN, bind};
use super::{EngineName, Image, own_binary};
use crate::backends::session_folder::SessionFolder;
use crate::context::Context;
use crate::context::host_environment::HostEnvironment;

#[rustfmt::skip]
const BOUNDS: &[&str] = &[
    "--rm", "--network=none", "--ipc=private", "--cap-drop=all", "--security-opt=no-new-privileges", "--hostname=stockade",
    // So that init can answer name lookups.
    "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
    // SELinux would need the user's files labelled anew.
    "--security-opt=label=disable",
    // Each would run the image's code outside the walls.
    "--no-healthcheck", "--init=false", "--env=LD_PRELOAD=", "--env=LD_AUDIT=", "--env=LD_LIBRARY_PATH=",
    // Streams and signals go over the socket.
    "--log-driver=none", "--sig-proxy=false", "--pull=never", "--workdir=/",
];
const BOUNDS_OF_PODMAN: &[&str] =
    &["--pid=private", "--uts=private", "--http-proxy=false", "--env-host=false", "--systemd=false"];

#[rustfmt::skip]
const POWERS_TO_COVER: &[&str] = &[
    "--rm", "--network=none", "--userns=host", "--pull=never", "--log-driver=none", "--cap-drop=all",
    "--cap-add=SYS_ADMIN", "--cap-add=SYS_CHROOT", "--cap-add=SYS_PTRACE", "--cap-add=DAC_OVERRIDE",
    "--security-opt=label=disable", "--security-opt=apparmor=unconfined", "--security-opt=seccomp=unconfined",
];

#[derive(Clone)]
pub struct Engine {
    /// Its program's name. Podman may be installed under Docker's, so only an image tells which it is.
    pub word: &'static str,
    program: PathBuf,
    environment: Vec<(OsString, OsString)>,
}

impl Engine {
    /// Not empty.
    pub fn installed(chosen: Option<EngineName>, context: &Context, loaded: &Loaded) -> Result<Vec<Self>> {
        let words: &[&str] = match chosen {
            Some(EngineName::Podman) => &["podman"],
            Some(EngineName::Docker) => &["docker"],
            None => &["podman", "docker"],
        };
        let host_environment = HostEnvironment(context);
        let mut environment = host_environment.variables(|_| true);
        environment.push(("PATH".into(), host_environment.search_path()));
        let find = |word: &&'static str| {
            let program = host_environment
                .program(word)
                .filter(|found| !context.is_exposed(found, &loaded.profile.files.write))?;
            Some(Self { word, program, environment: environment.clone() })
        };
        let engines: Vec<_> = words.iter().filter_map(find).collect();
        ensure!(
            !engines.is_empty(),
            "--image needs {}, which is not on PATH\nInstall it, or leave --image out to use this machine's own tools.",
            words.join(" or ")
        );
        Ok(engines)
    }

    /// Where to keep what it has said about `subject`. The first word is the version of that file's format.
    pub fn cache(&self, context: &Context, subject: &str) -> PathBuf {
        let daemon = ["DOCKER_HOST", "DOCKER_CONTEXT"].map(|name| env::var(name).unwrap_or_default()).join(" ");
        context.state.root.join("images").join(ledger::digest(format!("1 {} {daemon} {subject}", self.word).as_bytes()))
    }

    pub fn inspect(&self, image: &str) -> Command {
        let mut command = self.command();
        command.args(["image", "inspect", "--", image]);
        command
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir("/").env_clear().envs(self.environment.clone()).stdin(Stdio::null());
        command
    }

    /// Starts Stockade's own binary in the image, as `stockade contained TASK`.
    pub fn run(&self, image: &Image, folder: &SessionFolder, flags: &[String], task: &str) -> Result<Command> {
        let (binds, words) = own_binary::mount(folder)?;
        let mut command = self.command();
        command.arg("run").args(BOUNDS).args(if image.engine() == EngineName::Podman { BOUNDS_OF_PODMAN } else { &[] });
        command
            .arg(bind(&folder.make_folder(SHOWN)?, runtime::CONTAINER_FOLDER.as_ref(), false)?)
            .args(binds)
            .args(flags);
        command.arg(format!("--entrypoint={}", words[0])).arg(&image.id).args(&words[1..]).args(["contained", task]);
        Ok(command)
    }

    /// Returns what puts the overmounts of the container `name` back. That takes capabilities, so it runs no file of any image.
    pub fn coverer(&self, folder: &SessionFolder, name: &str) -> Result<impl Fn() -> bool + use<>> {
        let (binds, words) = own_binary::mount(folder)?;
        let own = [
            bind(&folder.make_folder(SHOWN)?, runtime::CONTAINER_FOLDER.as_ref(), false)?,
            format!("--pid=container:{name}"),
        ];
        let entry = [format!("--entrypoint={}", words[0]), containers::EMPTY_IMAGE.into()];
        let arguments = [&own[..], &binds, &entry, &words[1..]].concat();
        let (engine, archive) = (self.clone(), folder.write("empty.tar", &[0; 1024])?);
        let succeeds = |command: &mut Command| {
            command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
        };
        Ok(move || {
            let has_image = succeeds(&mut engine.inspect(containers::EMPTY_IMAGE))
                || succeeds(engine.command().arg("import").arg(&archive).arg(containers::EMPTY_IMAGE));
            has_image
                && succeeds(
                    engine.command().arg("run").args(POWERS_TO_COVER).args(&arguments).args(["contained", "cover"]),
                )
        })
    }
}

pub fn is_its_socket(path: &Path) -> bool {
    let named = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(|name| env::var(name).ok());
    let mut named = named.filter_map(|url| Path::new(url.strip_prefix("unix://")?).canonicalize().ok());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_usual = ["docker", "podman", "containerd", "crio"].iter().any(|engine| name.starts_with(engine));
    path.metadata().is_ok_and(|status| status.file_type().is_socket())
        && (is_usual || named.any(|socket| socket == path))
}
