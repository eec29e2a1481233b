//! The value of `--host`: `HOST[:PORT][=write|=tunnel|=postgres|=mysql|=redis][,private]`.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{Environment, HostPattern, ParseError, Protocol};

#[derive(Clone, Debug, PartialEq)]
pub struct HostFlag {
    pub pattern: HostPattern,
    pub access: HostAccess,
    pub options: HostOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostOptions {
    /// Each statement or command is judged. Its access is `Write`.
    pub database: Option<Protocol>,
    /// The name may lead to a private address.
    pub private: bool,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum HostAccess {
    Read,
    Write,
    Tunnel,
}

impl HostFlag {
    pub fn new(pattern: HostPattern, access: HostAccess) -> Self {
        Self { pattern, access, options: HostOptions::default() }
    }

    /// What its database is taken for. One that is not on this machine may be anything, so it gets the strictest.
    pub fn environment(&self) -> Option<Environment> {
        self.options
            .database
            .map(|_| if self.pattern.is_loopback() { Environment::Local } else { Environment::Production })
    }

    /// As it is typed in a shell.
    pub fn quoted(&self) -> String {
        let is_special = self.pattern.subdomains || self.pattern.name.as_str().contains([':', '*']);
        if is_special { format!("'{self}'") } else { self.to_string() }
    }
}

impl FromStr for HostFlag {
    type Err = ParseError;

    fn from_str(flag: &str) -> Result<Self, ParseError> {
        let (host, access) = flag.split_once('=').unwrap_or((flag, "read"));
        let pattern: HostPattern = host.parse()?;
        let public = access.strip_suffix(",private").or((access == "private").then_some("read"));
        let access = public.unwrap_or(access);
        let database = Protocol::DATABASES.into_iter().find(|protocol| protocol.name() == access);
        let options = HostOptions { database, private: public.is_some() };
        let access = match access {
            "read" => HostAccess::Read,
            _ if access == "write" || database.is_some() => HostAccess::Write,
            "tunnel" => HostAccess::Tunnel,
            _ => return Err(ParseError::Access { access: access.into(), host: pattern.to_string() }),
        };
        Ok(Self { pattern, access, options })
    }
}

impl Display for HostFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = match self.access {
            _ if let Some(protocol) = self.options.database => Some(protocol.name()),
            HostAccess::Read => None,
            HostAccess::Write => Some("write"),
            HostAccess::Tunnel => Some("tunnel"),
        };
        let words = Vec::from_iter(access.into_iter().chain(self.options.private.then_some("private")));
        write!(f, "{}{}{}", self.pattern, if words.is_empty() { "" } else { "=" }, words.join(","))
    }
}
