//! Where a stored key is read from, and how a token is put into a request.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::is_word;
use crate::error::{KeyCheck, require};
use crate::{DotenvKey, VariableName};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecretSource {
    /// Read the secret from this variable of your environment.
    Env(VariableName),
    /// Read the secret from this file.
    File(PathBuf),
    /// Run this program with these arguments, and use what it prints. No shell is involved.
    Command(Vec<String>),
    /// Read the secret from this key of the workspace's `.env.local` or `.env`. If the value is a URL with a password,
    /// that password is used. Only for a credential of the kind `static`.
    Dotenv(Box<DotenvKey>),
    /// Use the login that git's credential helper keeps for this URL. Only for a credential of the kind `static`.
    Git(String),
}

impl SecretSource {
    /// The program that prints it, if one does.
    pub fn command(&self) -> Option<Vec<String>> {
        match self {
            Self::Command(words) => Some(words.clone()),
            Self::Git(_) => Some(["git", "credential", "fill"].map(Into::into).into()),
            Self::Env(_) | Self::File(_) | Self::Dotenv(_) => None,
        }
    }

    /// Only a credential of the kind `static` may come from such a source.
    pub(crate) fn is_only_for_static(&self) -> bool {
        matches!(self, Self::Dotenv(_) | Self::Git(_))
    }

    /// The words of a command that could name a script.
    pub fn paths_in_command(&self) -> impl Iterator<Item = &Path> {
        let words = if let Self::Command(words) = self { &words[..] } else { &[] };
        words.iter().map(Path::new).filter(|word| word.is_absolute())
    }

    /// `None` if it is missing or empty. A command is not run.
    pub fn read_in_place(&self) -> Result<Option<String>, SecretError> {
        let text = match self {
            Self::Env(variable) => std::env::var_os(variable.as_str()).unwrap_or_default().to_string_lossy().into(),
            Self::File(path) => match crate::read_text(path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
                read => read.map_err(|cause| SecretError::Unreadable { path: path.clone(), cause })?,
            },
            Self::Dotenv(key) => {
                key.read().map_err(|(path, cause)| SecretError::Unreadable { path, cause })?.unwrap_or_default()
            }
            Self::Command(_) | Self::Git(_) => String::new(),
        };
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub(crate) fn check(&self) -> KeyCheck {
        if let Self::Git(url) = self {
            return require(
                url.starts_with("https://") && !url.contains(char::is_control),
                "from",
                SecretError::NotAUrl,
            );
        }
        let Self::Command(words) = self else { return Ok(()) };
        let is_program = |word: &String| word.starts_with('/') || (!word.is_empty() && !word.contains([' ', '/']));
        require(words.first().is_some_and(is_program), "", SecretError::NotACommand)
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(variable) => write!(f, "the variable {}", variable.as_str()),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Dotenv(key) => write!(f, "the key {} of .env", key.name.as_str()),
            Self::Git(url) => write!(f, "git's login for {url}"),
            Self::Command(words) => write!(f, "the output of {}", words.first().map_or("", String::as_str)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SendAs {
    /// Send the credential as a bearer token in the `Authorization` header.
    Bearer,
    /// Send the credential as the password of this user, with HTTP Basic authentication.
    Basic(String),
    /// Send the credential as the whole value of this header.
    Header(String),
    /// Send the credential as this query parameter.
    Query(String),
}

impl SendAs {
    pub(crate) fn check(&self) -> KeyCheck {
        match self {
            Self::Header(name) => {
                let frames_the_request = |name: http::HeaderName| {
                    ["host", "content-length", "transfer-encoding", "connection", "upgrade"].contains(&name.as_str())
                };
                let usable = name.parse().is_ok_and(|name| !frames_the_request(name));
                require(usable, "send", SecretError::ReservedHeader)
            }
            Self::Query(name) => require(is_word(name, "-_."), "send", SecretError::ParameterName),
            Self::Basic(user) => require(!user.contains(':'), "send", SecretError::ColonInUser),
            Self::Bearer => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("cannot read {path}: {cause}\nFix that file, or name another.")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error(
        "a command is a program and its arguments, with no shell\n\
         Write it like [\"pass\", \"show\", \"api\"]. Start a relative path with ./"
    )]
    NotACommand,
    #[error("`git` needs the https URL that the login is stored for\nWrite it like \"https://git.example.com\".")]
    NotAUrl,
    #[error("no key can be sent in this header\nWrite a bare name, like \"x-api-key\".")]
    ReservedHeader,
    #[error("this is not the name of a parameter\nWrite a bare name, like \"key\".")]
    ParameterName,
    #[error("a user name cannot hold a colon\nGive only the user.")]
    ColonInUser,
}
