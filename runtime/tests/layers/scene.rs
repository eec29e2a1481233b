//! The test's side: a folder of files to grant, and probes started in it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use nix::errno::Errno;
use tempfile::TempDir;

use crate::attempt::Attempt;
use crate::probe::{Layer, Request};

/// The ordinary user may not be able to enter the checkout.
pub fn shared_copy_of_this_program() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let copy = folder.path().canonicalize().unwrap().join("probe");
    fs::copy(env::current_exe().unwrap(), &copy).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)).unwrap();
    (folder, copy)
}

fn test_user() -> Option<u32> {
    env::var("STOCKADE_TEST_UID").ok().filter(|_| nix::unistd::geteuid().is_root()).map(|uid| uid.parse().unwrap())
}

/// `work` is writable, `shown` is read-only and `hidden` is not granted. Each holds a `file`.
pub struct Scene {
    root: TempDir,
    program: PathBuf,
    layer: Layer,
}

impl Scene {
    pub fn new(program: PathBuf, layer: Layer) -> Self {
        let scene = Self { root: tempfile::tempdir().unwrap(), program, layer };
        scene.give("..");
        for folder in ["../work", "../shown", "../hidden", "inner"] {
            fs::create_dir(scene.path(folder)).unwrap();
            scene.give(folder);
            scene.write(&format!("{folder}/file"));
        }
        scene
    }

    /// Here and in an attempt, a relative path starts at `work`.
    pub fn path(&self, relative: &str) -> PathBuf {
        let root = self.root.path().canonicalize().unwrap();
        relative.strip_prefix("..").map_or(root.join("work").join(relative), |rest| root.join(format!(".{rest}")))
    }

    pub fn write(&self, relative: &str) {
        fs::write(self.path(relative), "text").unwrap();
        self.give(relative);
    }

    pub fn give(&self, relative: &str) {
        lchown(self.path(relative), test_user(), test_user()).unwrap();
    }

    pub fn attempt(&self, attempt: Attempt) -> nix::Result<()> {
        self.attempt_after(attempt, || {})
    }

    /// Calls `meanwhile` once the walls are up.
    pub fn attempt_after(&self, attempt: Attempt, meanwhile: impl FnOnce()) -> nix::Result<()> {
        self.launch(self.layer, attempt, meanwhile).unwrap()
    }

    pub fn unconfined(&self, attempt: Attempt) -> nix::Result<()> {
        self.launch(Layer::None, attempt, || {}).unwrap()
    }

    /// Why the walls did not go up, if they did not.
    pub fn launch_error(&self) -> Option<String> {
        self.launch(self.layer, Attempt::Read("file".into()), || {}).err()
    }

    /// The layer refuses what works without it.
    #[track_caller]
    pub fn refuses(&self, attempt: Attempt) {
        assert!(self.attempt(attempt.clone()).is_err(), "{attempt:?} was allowed");
        assert_eq!(self.unconfined(attempt.clone()), Ok(()), "the control of {attempt:?}");
    }

    #[track_caller]
    pub fn allows(&self, attempt: Attempt) {
        assert_eq!(self.attempt(attempt.clone()), Ok(()), "{attempt:?}");
    }

    fn probe(&self, request: Request) -> Command {
        let mut command = Command::new(&self.program);
        command.args(request.arguments()).current_dir(self.path(""));
        if let Some(uid) = test_user() {
            command.uid(uid).gid(uid);
        }
        command
    }

    fn launch(&self, layer: Layer, attempt: Attempt, meanwhile: impl FnOnce()) -> Result<nix::Result<()>, String> {
        let mut command = self.probe(Request { layer, attempt });
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        if lines.next().is_some() {
            meanwhile();
        }
        // This closes the probe's input, which tells it to go ahead.
        let output = child.wait_with_output().unwrap();
        match lines.next().map(|line| line.unwrap().parse().unwrap()) {
            Some(0) => Ok(Ok(())),
            Some(errno) => Ok(Err(Errno::from_raw(errno))),
            None => Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr))),
        }
    }
}

pub fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}
