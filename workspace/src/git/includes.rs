//! Reads the user's git config with the files that it includes, as git would for this workspace.
//!
//! A library would follow every include. But dotfiles often live in a repository that has been a workspace, and what a
//! sandbox could have written there must not choose which of the user's other files is copied in.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_glob::wildmatch::Mode;

use super::config::{ConfigError, GitConfig, MAX_CONFIG};
use super::setting::Setting;
use super::{GitRepository, as_path};
use crate::nofollow::read;
use crate::{Workspace, resolve};

/// Git stops at a depth of 10.
const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 256;

pub struct Includes<'a> {
    pub workspace: &'a Workspace,
    pub home: &'a Path,
    /// Git's folder in the user's settings.
    pub folder: &'a Path,
    /// Whether a sandbox could have written this path.
    pub is_planted: &'a dyn Fn(&Path) -> bool,
}

pub struct UserSetting {
    pub setting: Setting,
    pub is_planted: bool,
}

impl Includes<'_> {
    pub fn settings_of(&self, path: &Path) -> io::Result<Vec<UserSetting>> {
        let mut found = Vec::new();
        self.add(path, 0, &mut 0, &mut found).map(|()| found)
    }

    /// As for git itself, a file that is missing or behind a dangling link says nothing. Nor does one behind a link
    /// that a sandbox could have made.
    pub fn content(&self, path: &Path) -> Option<Vec<u8>> {
        let way = resolve(path).ok().filter(|way| way.exists)?;
        let is_steered = way.links.iter().filter_map(|link| link.parent()).any(self.is_planted);
        (!is_steered).then(|| read(&way.real, MAX_CONFIG).ok())?
    }

    fn add(&self, path: &Path, depth: usize, files: &mut usize, found: &mut Vec<UserSetting>) -> io::Result<()> {
        let Some(bytes) = self.content(path) else { return Ok(()) };
        *files += 1;
        if depth > MAX_DEPTH || *files > MAX_FILES {
            return Err(io::Error::other(format!("its includes go round in a circle, by way of {}", path.display())));
        }
        let unreadable = |error| match error {
            ConfigError::Syntax(cause) => io::Error::other(format!("{cause}; `git config --list` shows where")),
            ConfigError::Reader(error) => error.into(),
        };
        let is_planted = (self.is_planted)(path);
        for setting in GitConfig::of_file(path, &bytes).map_err(unreadable)?.0 {
            match self.included_by(&setting, path) {
                Some(next) if !is_planted || self.is_settings_by_name(&next, path) => {
                    self.add(&next, depth + 1, files, found)?
                }
                _ => found.push(UserSetting { setting, is_planted }),
            }
        }
        Ok(())
    }

    /// Such as `~/.gitconfig.local`, or another file of the same dotfiles.
    fn is_settings_by_name(&self, path: &Path, named_by: &Path) -> bool {
        let real_folder = |file: &Path| Some(resolve(file).ok()?.real.parent()?.to_owned());
        let name = path.file_name().unwrap_or_default().as_bytes();
        path.parent() == Some(self.folder)
            || (path.parent() == Some(self.home) && name.starts_with(b".gitconfig"))
            || real_folder(path).zip(real_folder(named_by)).is_some_and(|(folder, own)| folder.starts_with(own))
    }

    fn included_by(&self, setting: &Setting, file: &Path) -> Option<PathBuf> {
        let applies = match &setting.subsection {
            None => setting.is("include", "path"),
            Some(condition) => setting.is("includeif", "path") && self.holds(condition, file),
        };
        setting.value.as_ref().filter(|_| applies).map(|named| self.expand(named, file))
    }

    fn expand(&self, named: &[u8], file: &Path) -> PathBuf {
        match named.strip_prefix(b"~/") {
            Some(rest) => self.home.join(as_path(rest)),
            None => file.with_file_name("").join(as_path(named)),
        }
    }

    /// The conditions of `includeIf` in git-config(1).
    fn holds(&self, condition: &[u8], file: &Path) -> bool {
        let matches = |pattern: &[u8], text: &[u8], case: Mode| {
            let pattern = [pattern, if pattern.ends_with(b"/") { b"**" } else { b"" }].concat();
            gix_glob::wildmatch(pattern.as_slice().into(), text.into(), Mode::NO_MATCH_SLASH_LITERAL | case)
        };
        let is_git_folder = |pattern: &[u8], case| {
            let pattern = match pattern {
                [b'~', b'/', ..] | [b'/', ..] => self.expand(pattern, file),
                [b'.', b'/', rest @ ..] => self.expand(rest, file),
                _ => Path::new("**").join(as_path(pattern)),
            };
            let spellings = |GitRepository { own, .. }: &GitRepository| {
                let real_home = resolve(self.home).map(|way| way.real).unwrap_or_default();
                [own.clone(), own.strip_prefix(real_home).map_or_else(|_| own.clone(), |rest| self.home.join(rest))]
            };
            let mut folders = self.workspace.repository.iter().flat_map(spellings);
            folders.any(|folder| matches(pattern.as_os_str().as_bytes(), folder.as_os_str().as_bytes(), case))
        };
        if let Some(pattern) = condition.strip_prefix(b"gitdir:") {
            is_git_folder(pattern, Mode::empty())
        } else if let Some(pattern) = condition.strip_prefix(b"gitdir/i:") {
            is_git_folder(pattern, Mode::IGNORE_CASE)
        } else if let Some(pattern) = condition.strip_prefix(b"onbranch:") {
            self.workspace.branch().is_some_and(|branch| matches(pattern, branch.as_bytes(), Mode::empty()))
        } else if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
            self.workspace.remote_urls().iter().any(|url| matches(pattern, url.as_bytes(), Mode::empty()))
        } else {
            false
        }
    }
}
