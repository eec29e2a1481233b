//! Reads a git config file into its settings, by way of the cache or the git reader.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, io};

use gix_object::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::cache::{self, Topic};
use super::reader::protocol::{ParsedConfig, ReaderQuery};
use super::reader::{GitReader, ReaderError};
use super::setting::Setting;
use crate::nofollow::read;
use crate::{lock, resolve};

pub const MAX_CONFIG: u64 = 4 << 20;
const MAX_CACHED: usize = 64 << 10;

/// Configs may hold logins, so their reader sees no other kind of file.
static READER: Mutex<GitReader> = Mutex::new(GitReader::new(Vec::new()));

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{0}")]
    Syntax(String),
    #[error(transparent)]
    Reader(#[from] ReaderError),
}

impl From<ConfigError> for io::Error {
    fn from(error: ConfigError) -> Self {
        Self::other(error)
    }
}

#[derive(Default)]
pub struct GitConfig(pub Vec<Setting>);

impl GitConfig {
    /// Follows links. Git refuses to work with a config that does not parse, so that names no more than a missing one.
    pub fn at(path: &Path) -> Result<Self, ReaderError> {
        let content = read(path, MAX_CONFIG).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Err(error),
            _ => read(&resolve(path)?.real, MAX_CONFIG),
        });
        match Self::of_file(path, &content.unwrap_or_default()) {
            Ok(config) => Ok(config),
            Err(ConfigError::Syntax(_)) => Ok(Self::default()),
            Err(ConfigError::Reader(error)) => Err(error),
        }
    }

    /// `content` is what `path` holds.
    pub fn of_file(path: &Path, content: &[u8]) -> Result<Self, ConfigError> {
        if content.is_empty() {
            return Ok(Self::default());
        }
        let cached: Option<Vec<CachedSetting>> = cache::get(Topic::Config, path, content);
        if let Some(settings) = cached.and_then(|all| all.into_iter().map(|one| one.filled_from(content)).collect()) {
            return Ok(Self(settings));
        }
        let config = Self::parse(content)?;
        if content.len() <= MAX_CACHED
            && let Some(all) = config.0.iter().map(|one| CachedSetting::of(one, content)).collect::<Option<Vec<_>>>()
        {
            cache::put(Topic::Config, path, content, &all);
        }
        Ok(config)
    }

    pub fn parse(content: &[u8]) -> Result<Self, ConfigError> {
        match lock(&READER).ask(&ReaderQuery::Config, content)? {
            ParsedConfig::Settings(settings) => Ok(Self(settings)),
            ParsedConfig::Invalid(cause) => Err(ConfigError::Syntax(cause)),
        }
    }

    /// Each value of a key, with its subsection. Both names are in lower case.
    pub fn values(&self, section: &str, key: &str) -> impl Iterator<Item = (Option<&[u8]>, &[u8])> {
        let named = self.0.iter().filter(move |setting| setting.is(section, key));
        named.map(|setting| (setting.subsection.as_deref(), setting.value.as_deref().unwrap_or_default()))
    }

    /// The value in force, of a key with no subsection.
    pub fn last(&self, section: &str, key: &str) -> Option<&[u8]> {
        Some(self.values(section, key).filter(|(subsection, _)| subsection.is_none()).last()?.1)
    }
}

/// A setting that names its texts by their place in the file, so that the cache holds no login.
#[derive(Serialize, Deserialize)]
struct CachedSetting {
    section: String,
    key: String,
    /// The subsection and the value.
    texts: [Option<CachedText>; 2],
}

#[derive(Serialize, Deserialize)]
enum CachedText {
    At(Range<usize>),
    /// The file spells it with escapes. Only a setting that any session may see is kept like this.
    Literal(Vec<u8>),
}

impl CachedSetting {
    fn of(setting: &Setting, content: &[u8]) -> Option<Self> {
        let locate = |text: &Option<Vec<u8>>| match text {
            None => Some(None),
            Some(text) => match content.find(text) {
                Some(start) => Some(Some(CachedText::At(start..start + text.len()))),
                None => setting.enters_unchanged().then(|| Some(CachedText::Literal(text.clone()))),
            },
        };
        let texts = [locate(&setting.subsection)?, locate(&setting.value)?];
        Some(Self { section: setting.section.clone(), key: setting.key.clone(), texts })
    }

    fn filled_from(self, content: &[u8]) -> Option<Setting> {
        let [subsection, value] = self.texts.map(|text| match text {
            None => Some(None),
            Some(CachedText::At(range)) => content.get(range).map(|text| Some(text.to_vec())),
            Some(CachedText::Literal(text)) => Some(Some(text)),
        });
        Some(Setting { section: self.section, subsection: subsection?, key: self.key, value: value? })
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub fn user_folder(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git")
}

pub fn user_files(home: &Path) -> Vec<PathBuf> {
    let usual = || vec![user_folder(home).join("config"), home.join(".gitconfig")];
    let system = variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
    [vec![system], variable("GIT_CONFIG_GLOBAL").map_or_else(usual, |own| vec![own])].concat()
}
