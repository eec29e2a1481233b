//! Podman or Docker with a store of the test's own, and images that are made from this machine's files.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::support::{Daemon, Finish, Machine, Run, binary, wait_until};

const LIMITS: &str = "nofile=4096:4096";

/// `busybox`, and `add PROGRAM`, which copies one in with its libraries.
const RECIPE: &str = r#"rm -rf ../root; mkdir -p ../root/bin ../root/etc; cd ../root
    busybox() { cp /bin/busybox bin/; for name in $(bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done; }
    add() { rm -f "bin/${1##*/}"; cp "$1" bin/; ldd "$1" | grep -o '/[^ ]*' | xargs -r cp --parents -Lt .; }
"#;

pub struct Engine {
    pub name: &'static str,
    variables: Vec<(&'static str, String)>,
    folder: PathBuf,
    _daemon: Option<Daemon>,
}

impl Engine {
    pub fn podman(machine: &Machine) -> Self {
        let folder = machine.folder("../../engine").canonicalize().unwrap();
        let at = |name: &str| folder.join(name).display().to_string();
        let settings = format!(
            "[containers]\ndefault_ulimits = ['{LIMITS}', 'nproc=4096:4096']
            [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\ntmp_dir = '{}'",
            at("tmp")
        );
        machine.write(at("containers.conf"), settings);
        let store = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{}'\nrunroot = '{}'", at("store"), at("run"));
        machine.write(at("storage.conf"), store + "\n[storage.options.vfs]\nignore_chown_errors = 'true'");
        // Podman takes at most 50 characters for the path of its folder there.
        machine.folder(at("x"));
        let variables = [
            ("CONTAINERS_CONF", "containers.conf"),
            ("CONTAINERS_STORAGE_CONF", "storage.conf"),
            ("XDG_RUNTIME_DIR", "x"),
        ];
        Self { name: "podman", variables: variables.map(|(name, file)| (name, at(file))).into(), folder, _daemon: None }
    }

    /// The daemon is root's, with no network of its own, and its socket is open to the machine's user.
    pub fn docker(machine: &Machine) -> Self {
        let group = std::os::unix::fs::MetadataExt::gid(&machine.workspace.metadata().unwrap());
        let folder = machine.root.path().canonicalize().unwrap().join("docker");
        fs::create_dir(&folder).unwrap();
        let at = |name: &str| folder.join(name).display().to_string();
        let socket = format!("unix://{}", at("docker.sock"));
        let settings = serde_json::json!({
            "hosts": [socket], "group": group.to_string(), "data-root": at("store"), "exec-root": at("run"), "pidfile": at("pid"),
            "storage-driver": "vfs", "bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false,
            "containerd": at("containerd.sock"), "deprecated-key-path": at("key.json"),
        });
        fs::write(at("daemon.json"), settings.to_string()).unwrap();
        let containerd = format!(
            "version = 2\nroot = '{}'\nstate = '{}'\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\ngrpc.address = '{}'",
            at("root"),
            at("state"),
            at("containerd.sock")
        );
        fs::write(at("containerd.toml"), containerd).unwrap();
        let script = format!(
            "setpriv --pdeathsig KILL containerd -c containerd.toml & exec dockerd --config-file daemon.json --default-ulimit {LIMITS}"
        );
        let mut server = Command::new("sh");
        server.args(["-c", &script]).current_dir(&folder);
        server.env("PATH", format!("{}:/usr/sbin:/usr/bin", std::env::var("STOCKADE_TEST_TOOLS").unwrap()));
        let answers =
            || machine.command("docker").env("DOCKER_HOST", &socket).arg("version").finish().status == Some(0);
        let daemon = Daemon::start_until(server.stdout(Stdio::null()).stderr(Stdio::null()), answers);
        Self { name: "docker", variables: vec![("DOCKER_HOST", socket)], folder, _daemon: Some(daemon) }
    }

    pub fn lend<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.envs(self.variables.clone()).env("STOCKADE_ENGINE", self.name)
    }

    pub fn command(&self, machine: &Machine, arguments: &[&str]) -> Command {
        let mut command = machine.command(self.name);
        self.lend(&mut command).args(arguments);
        command
    }

    /// `script` fills the image's root, and each of `settings` is a line of a Containerfile.
    pub fn build(&self, machine: &Machine, name: &str, script: &str, settings: &[&str]) {
        let script = script.replace("STOCKADE", &binary().display().to_string());
        machine.outside(&format!("{RECIPE}{script}\ntar -cf ../image.tar --owner 0 --group 0 ."));
        let changes = settings.iter().flat_map(|setting| ["--change", setting]);
        self.command(machine, &["import"]).args(changes).args(["../image.tar", name]).finish().succeeds();
    }

    /// `stockade run --image IMAGE ARGUMENTS`.
    pub fn session(&self, machine: &Machine, image: &str, arguments: &[&str]) -> Command {
        let mut command = machine.stockade(&["run", "--image", image]);
        self.lend(&mut command).args(arguments);
        command
    }

    pub fn inside(&self, machine: &Machine, image: &str, script: &str) -> Run {
        self.session(machine, image, &["--", "sh", "-ec", script]).finish()
    }

    pub fn containers(&self, machine: &Machine) -> usize {
        self.command(machine, &["ps", "-aq"]).finish().succeeds().stdout.lines().count()
    }

    pub fn await_no_container(&self, machine: &Machine) {
        wait_until("the container has gone", || self.containers(machine) == 0);
    }
}

impl Drop for Engine {
    /// Rootless podman leaves a process to hold its user namespace, and Docker a mount.
    fn drop(&mut self) {
        for file in ["tmp/pause.pid", "x/libpod/tmp/pause.pid"] {
            if let Some(id) = fs::read_to_string(self.folder.join(file)).ok().and_then(|id| id.trim().parse().ok()) {
                let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), nix::sys::signal::SIGKILL);
            }
        }
        for mount in ["run/netns/default", "store"] {
            let _ = nix::mount::umount2(&self.folder.join(mount), nix::mount::MntFlags::MNT_DETACH);
        }
    }
}
