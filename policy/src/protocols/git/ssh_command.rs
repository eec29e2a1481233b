//! The command that git runs over SSH. The server gets it as written here, and never as the client wrote it.

use std::fmt::{self, Display};

use percent_encoding::percent_decode_str;
use profiles::{HostName, Repository};
use serde::{Deserialize, Deserializer, Serialize};

const MAX_PATH: usize = 1024;

/// Beside letters and digits. None is special between a shell's single quotes.
const PATH_PUNCTUATION: &str = "-_./~+@ ,=()";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    UploadPack,
    ReceivePack,
}

/// A repository's path as git sent it, which is safe to quote for a shell.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SshPath(String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SshCommand {
    pub service: Service,
    pub path: SshPath,
}

impl Service {
    pub fn program(self) -> &'static str {
        match self {
            Self::UploadPack => "git-upload-pack",
            Self::ReceivePack => "git-receive-pack",
        }
    }
}

impl SshPath {
    /// Some servers decode `%20` and others do not, so it must be sound either way.
    pub fn new(path: &str) -> Option<Self> {
        let decoded = percent_decode_str(path).decode_utf8().ok()?;
        // An escape of anything else could hide a slash or a dot, or give a second name to a listed repository.
        let is_needed = |escape: &str| {
            let byte = escape.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
            byte.is_some_and(|byte| !byte.is_ascii_alphanumeric() && !b"-_./~".contains(&byte))
        };
        let is_sound = (1..=MAX_PATH).contains(&path.len())
            && !path.starts_with('-')
            && path.split('%').skip(1).all(is_needed)
            && decoded.chars().all(|c| c.is_alphanumeric() || PATH_PUNCTUATION.contains(c))
            && !decoded.split('/').any(|segment| segment.trim() == "..");
        is_sound.then(|| Self(path.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn repository(&self, host: &HostName) -> Repository {
        Repository::at(host, &percent_decode_str(&self.0).decode_utf8_lossy())
    }
}

impl<'de> Deserialize<'de> for SshPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("the path is not plain"))
    }
}

impl SshCommand {
    /// `None` for any other command, and for a path that is not plain.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        let (name, path) = line.strip_prefix("git")?.strip_prefix(['-', ' '])?.split_once(' ')?;
        let service = match name {
            "upload-pack" => Service::UploadPack,
            "receive-pack" => Service::ReceivePack,
            _ => return None,
        };
        let path = path.strip_prefix('\'').and_then(|path| path.strip_suffix('\'')).unwrap_or(path);
        Some(Self { service, path: SshPath::new(path)? })
    }
}

impl Display for SshCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.service.program(), self.path.0)
    }
}
