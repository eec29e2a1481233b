//! Runs a package tool on the host, out of reach of every workspace, and notes which files its answer rests on.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::cache::{Stamps, stamp};
use super::url::without_logins;
use crate::context::host_environment::HostEnvironment;

/// What each tool is told to wait for a registry, in seconds.
pub const NETWORK_TIMEOUT: &str = "10";

/// For a tool that does not keep to that.
const TIMEOUT: Duration = Duration::from_secs(45);

pub enum ProbeError {
    /// The run goes on with what is known, and nothing is remembered.
    Incomplete(String),
    /// A session could have written this settings file.
    Untrusted(PathBuf),
}

impl From<io::Error> for ProbeError {
    fn from(cause: io::Error) -> Self {
        Self::Incomplete(cause.to_string())
    }
}

pub struct ToolProbe<'a> {
    pub host_environment: &'a HostEnvironment<'a>,
    program: PathBuf,
    scratch: TempDir,
    stamps: Stamps,
}

impl<'a> ToolProbe<'a> {
    pub fn new(program: PathBuf, host_environment: &'a HostEnvironment<'a>, within: &Path) -> anyhow::Result<Self> {
        host_environment.0.state.create(within)?;
        let scratch = tempfile::tempdir_in(within).map_err(|cause| {
            anyhow!("cannot write in {}: {cause}\nSet STOCKADE_HOME to a folder that you can write.", within.display())
        })?;
        Ok(Self { stamps: Stamps::from([(program.clone(), stamp(&program))]), host_environment, program, scratch })
    }

    /// A path that is removed afterwards.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        fs::write(self.scratch(name), text).map(|()| self.scratch(name))
    }

    /// The answer holds until this file changes, appears or goes.
    pub fn rely_on(&mut self, file: &Path) -> Result<(), ProbeError> {
        self.stamps.entry(file.to_owned()).or_insert_with(|| stamp(file));
        self.check(file)
    }

    /// Likewise, for a file of authorities. Returns its full path, if it is there.
    pub fn authorities(&mut self, named: Option<&str>) -> Result<Option<String>, ProbeError> {
        let Some(file) = named.map(|path| self.host_environment.expand(path)) else { return Ok(None) };
        self.rely_on(&file)?;
        Ok(file.is_file().then(|| file.to_string_lossy().into_owned()))
    }

    /// Likewise, for an index that is a folder or a page on this machine: its links could name any host.
    /// Returns whether `location` is one.
    pub fn local_index(&mut self, location: &str) -> Result<bool, ProbeError> {
        let path = location.strip_prefix("file://").unwrap_or(location);
        let is_local = path.starts_with('/') || path.starts_with("~/");
        if is_local {
            self.rely_on(&self.host_environment.expand(path))?;
        }
        Ok(is_local)
    }

    pub fn check_settings(&self) -> Result<(), ProbeError> {
        self.stamps.keys().try_for_each(|file| self.check(file))
    }

    fn check(&self, file: &Path) -> Result<(), ProbeError> {
        let is_untrusted = file.exists() && self.host_environment.0.sandbox_could_write(file);
        if is_untrusted { Err(ProbeError::Untrusted(file.to_owned())) } else { Ok(()) }
    }

    pub fn stamps(&self) -> &Stamps {
        &self.stamps
    }

    /// It runs in `/`, because tools and their version managers look for settings in every folder above their own.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir("/").stdin(Stdio::null()).process_group(0);
        command.env_clear().envs(self.host_environment.variables(|_| true));
        command
            .env("PATH", self.host_environment.search_path())
            .env("TMPDIR", self.scratch.path())
            .env("NO_COLOR", "1");
        command
    }

    pub fn run(&self, command: &mut Command) -> Result<ToolOutput, ProbeError> {
        // Files, not pipes: a child that the tool leaves behind cannot keep them from ending.
        let (stdout, stderr) = (self.scratch("stdout"), self.scratch("stderr"));
        let started = command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?).spawn();
        let mut child = started
            .map_err(|cause| ProbeError::Incomplete(format!("cannot run {}: {cause}", self.program.display())))?;
        let succeeded = wait(&mut child)?;
        let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(ToolOutput { succeeded, stdout: text(stdout)?, stderr: text(stderr)? })
    }
}

fn wait(child: &mut Child) -> Result<bool, ProbeError> {
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if let Some(status) = child.try_wait()? {
            return Ok(status.success());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
    child.wait()?;
    Err(ProbeError::Incomplete(format!("it gave no answer in {} seconds", TIMEOUT.as_secs())))
}

pub struct ToolOutput {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl ToolOutput {
    pub fn success(self) -> Result<String, ProbeError> {
        if self.succeeded { Ok(self.stdout) } else { Err(self.failure()) }
    }

    pub fn json(self) -> Result<serde_json::Map<String, serde_json::Value>, ProbeError> {
        serde_json::from_str(&self.success()?).map_err(|_| ProbeError::Incomplete("its answer is not JSON".to_owned()))
    }

    /// In the tool's own words.
    pub fn failure(&self) -> ProbeError {
        let lines = || self.stderr.lines().chain(self.stdout.lines()).filter(|line| !line.trim().is_empty());
        let complaint = lines().find(|line| line.to_ascii_lowercase().trim_start_matches('[').starts_with("error"));
        ProbeError::quoting(complaint.or_else(|| lines().next()).unwrap_or("nothing"))
    }
}

impl ProbeError {
    pub fn quoting(line: &str) -> Self {
        Self::Incomplete(format!("it said: {}", without_logins(line).chars().take(300).collect::<String>()))
    }
}
