//! A temporary home with a workspace in it, and commands that know nothing else.

use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use super::{Finish, Run};

/// Takes the binary, a script and the flags. It exits and speaks as `stockade run` would.
const THROUGH_EXEC: &str = r#"script=$1; shift
id=$("$0" run --detach --end-with $$ "$@" </dev/null) || exit
"$0" exec "$id" -- sh -ec "$script"; status=$?
"$0" stop "$id" 2>&1 | grep -v -e 'has ended, with status' -e 'shows what it did' >&2
exit $status"#;

pub fn binary() -> PathBuf {
    env::var_os("STOCKADE_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_stockade").into(), PathBuf::from)
}

/// A script that runs this Python, whose `write(path, text)` and `mkdir(path)` the watch does not see.
pub fn past_the_watch(python: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\n{}\n{python}\nEND\n:", include_str!("unseen.py"))
}

/// Its wall clock is then what the file `clock` says at each moment, such as `+2h`. Its session's is not.
pub fn with_clock(mut command: Command, clock: &Path) -> Command {
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("FAKETIME_TIMESTAMP_FILE", clock);
    command.envs([("FAKETIME_NO_CACHE", "1"), ("DONT_FAKE_MONOTONIC", "1"), ("NO_FAKE_STAT", "1")]);
    command
}

pub struct Machine {
    pub root: TempDir,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub state: PathBuf,
    /// Its programs are found before the system's.
    pub preferred: Option<PathBuf>,
    uid: Option<u32>,
}

impl Machine {
    pub fn new() -> Self {
        Self::of(env::var("STOCKADE_TEST_UID").ok().map(|uid| uid.parse().unwrap()))
    }

    /// `ssh-keygen` does nothing for a user with no account, such as the one that `scripts/test` uses.
    pub fn with_an_account() -> Self {
        let daemon = || nix::unistd::User::from_name("daemon").unwrap().expect("the account `daemon`").uid.as_raw();
        Self::of(env::var_os("STOCKADE_TEST_UID").map(|_| daemon()))
    }

    fn of(uid: Option<u32>) -> Self {
        let root = tempfile::Builder::new().prefix("stockade-test-").tempdir().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        let machine = Self {
            workspace: home.join("project"),
            state: home.join(".local/state/stockade"),
            home,
            root,
            preferred: None,
            uid,
        };
        machine.give(machine.root.path());
        machine.folder(&machine.workspace);
        machine
    }

    /// The system's own kubectl may be too old, or a wrapper.
    pub fn with_kubectl() -> Self {
        let tools = env::var_os("STOCKADE_TEST_TOOLS").expect("scripts/test installs kubectl");
        Self { preferred: env::split_paths(&tools).find(|folder| folder.join("kubectl").exists()), ..Self::new() }
    }

    /// Whether Stockade is started by root.
    pub fn is_root(&self) -> bool {
        self.uid.is_none() && nix::unistd::geteuid().is_root()
    }

    /// Makes what the test itself created the user's own.
    pub fn give(&self, path: &Path) {
        lchown(path, self.uid, self.uid).unwrap();
    }

    /// Here and below, a relative path starts at the workspace.
    pub fn folder(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.workspace.join(path);
        if !path.exists() {
            self.folder(path.parent().unwrap());
            fs::create_dir_all(&path).unwrap();
            self.give(&path);
        }
        path
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        self.folder(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        self.give(&path);
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.workspace.join(path).symlink_metadata().is_ok()
    }

    /// A program on the host, in the workspace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let tools = env::var("STOCKADE_TEST_TOOLS").map(|folder| format!(":{folder}")).unwrap_or_default();
        let preferred = self.preferred.as_ref().map(|folder| format!("{}:", folder.display())).unwrap_or_default();
        let mut command = Command::new(program);
        command.env_clear().env("PATH", format!("{preferred}/usr/local/bin:/usr/bin:/bin{tools}"));
        command.env("HOME", &self.home).env("LANG", "C.UTF-8").current_dir(&self.workspace).stdin(Stdio::null());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub fn stockade(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(arguments);
        command
    }

    /// `stockade run FLAGS -- sh -ec SCRIPT`.
    pub fn session(&self, flags: &[&str], script: &str) -> Command {
        if env!("CARGO_CRATE_NAME") == "walls_through_exec" {
            let mut command = self.command("sh");
            command.args(["-c", THROUGH_EXEC]).arg(binary()).arg(script).args(flags);
            return command;
        }
        self.stockade(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// Runs `mount` in a mount namespace, and there `script` as an ordinary user, with `command` as its arguments.
    pub fn with_mounts(&self, mount: &str, script: &str, command: &mut Command) -> Command {
        let (mut unshare, both) = (
            self.command("unshare"),
            format!(r#"{mount}; unshare --map-user=1000 --map-group=1000 sh -ec "$0" sh "$@""#),
        );
        unshare
            .args(["--map-root-user", "--mount", "sh", "-ec", &both, script])
            .arg(command.get_program())
            .args(command.get_args());
        unshare
    }

    pub fn inside(&self, flags: &[&str], script: &str) -> Run {
        self.session(flags, script).finish()
    }

    /// A script on the host, which must succeed.
    #[track_caller]
    pub fn outside(&self, script: &str) -> Run {
        self.command("sh").args(["-ec", script]).finish().succeeds()
    }

    /// The latest session's records of one event, without the commands that simply ran.
    pub fn records(&self, event: &str) -> Vec<Value> {
        let records = self.stockade(&["log", "--json"]).finish().succeeds().json_lines();
        records.into_iter().filter(|record| record["event"] == event && record["rule"] != "in-session").collect()
    }

    /// As `review show --json` gives it.
    pub fn latest_proposal(&self) -> Value {
        let all = self.stockade(&["review", "list", "--all", "--json"]).finish().succeeds().json_lines();
        let id = all.last().expect("nothing was proposed")["id"].as_str().unwrap();
        self.stockade(&["review", "show", id, "--json"]).finish().succeeds().json_lines().remove(0)
    }

    /// `stockade review TASK`, for the latest proposal.
    pub fn review_latest(&self, task: &str) -> Run {
        let latest = self.latest_proposal();
        let [id, digest] = ["id", "digest"].map(|name| latest[name].as_str().unwrap());
        let digest = ["--digest", digest].into_iter().filter(|_| task == "approve");
        self.stockade(&["review", task, id]).args(digest).finish()
    }

    /// The latest session's decisions, each like `deny unlisted-host`.
    pub fn verdicts(&self) -> Vec<String> {
        let word = |value: &Value| value.as_str().unwrap().to_owned();
        self.records("decision").iter().map(|record| word(&record["verdict"]) + " " + &word(&record["rule"])).collect()
    }
}
