//! The host's programs and variables, less all that leads into a workspace.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::context::Context;

/// These load code by a name that need not look like a path, and no question needs them.
const LOADERS: &[&str] = &["NODE_OPTIONS", "NODE_PATH", "PYTHONPATH", "PYTHONSTARTUP", "BASH_ENV", "ENV", "CLASSPATH"];

pub struct HostEnvironment<'a>(pub &'a Context);

impl HostEnvironment<'_> {
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let runs = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
        let mut programs = path_folders().into_iter().map(|folder| folder.join(name)).filter(runs);
        programs.find(|program| !self.0.sandbox_could_write(program))
    }

    /// Those whose name, in upper case, is wanted. `PATH` is not among them.
    pub fn variables(&self, wanted: impl Fn(&str) -> bool) -> Vec<(OsString, OsString)> {
        let is_kept = |(name, value): &(OsString, OsString)| {
            let name = name.to_string_lossy().to_ascii_uppercase();
            wanted(&name) && name != "PATH" && !LOADERS.contains(&name.as_str()) && !self.leads_inside(value)
        };
        let mut variables: Vec<_> = env::vars_os().filter(is_kept).collect();
        variables.sort();
        variables
    }

    pub fn search_path(&self) -> OsString {
        let folders = path_folders().into_iter().filter(|folder| !self.0.sandbox_could_write(folder));
        env::join_paths(folders).unwrap_or_default()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        env::var(name).ok().filter(|value| !value.is_empty() && !self.leads_inside(value.as_ref()))
    }

    /// The path in a variable, or else its usual place in the home.
    pub fn path(&self, variable: &str, in_home: &str) -> PathBuf {
        self.variable(variable).map_or_else(|| self.home(in_home), |path| self.expand(&path))
    }

    pub fn home(&self, rest: &str) -> PathBuf {
        self.0.named_home.join(rest)
    }

    /// As a tool that runs in `/` reads it.
    pub fn expand(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| Path::new("/").join(path), |rest| self.home(rest))
    }

    /// Where the XDG convention puts one settings file, for the machine and for the user.
    pub fn xdg_files(&self, name: &str) -> Vec<PathBuf> {
        let shared = self.variable("XDG_CONFIG_DIRS").unwrap_or_else(|| "/etc/xdg".to_owned());
        let folders = shared.split(':').map(|folder| self.expand(folder));
        folders.chain([self.path("XDG_CONFIG_HOME", ".config")]).map(|folder| folder.join(name)).collect()
    }

    pub fn has_proxy(&self) -> bool {
        ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().any(|name| self.variable(name).is_some())
    }

    /// A value may be a path, a list of paths, or options that hold some.
    fn leads_inside(&self, value: &OsStr) -> bool {
        let value = value.to_string_lossy();
        let whole_paths = value.split([':', '=', '"', '\'']);
        let words = value.split([':', '=', '"', '\'', ' ', '\t', '\n', ',', ';']);
        let paths = whole_paths.chain(words).filter_map(|word| Some(&word[word.find("~/").or(word.find('/'))?..]));
        paths.map(|path| self.expand(path)).any(|path| self.0.sandbox_could_write(&path))
    }
}

fn path_folders() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute()).collect()
}
