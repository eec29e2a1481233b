//! The value of `--host`: `HOST[:PORT][=write|=tunnel]`.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{HostPattern, ParseError};

#[derive(Clone, Debug, PartialEq)]
pub struct HostFlag {
    pub pattern: HostPattern,
    pub access: HostAccess,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum HostAccess {
    Read,
    Write,
    Tunnel,
}

impl HostFlag {
    /// As it is typed in a shell.
    pub fn quoted(&self) -> String {
        let is_special = self.pattern.subdomains || self.pattern.name.as_str().contains(':');
        if is_special { format!("'{self}'") } else { self.to_string() }
    }
}

impl FromStr for HostFlag {
    type Err = ParseError;

    fn from_str(flag: &str) -> Result<Self, ParseError> {
        let (host, access) = flag.split_once('=').unwrap_or((flag, "read"));
        let pattern: HostPattern = host.parse()?;
        let access = match access {
            "read" => HostAccess::Read,
            "write" => HostAccess::Write,
            "tunnel" => HostAccess::Tunnel,
            _ => return Err(ParseError::Access { access: access.into(), host: pattern.to_string() }),
        };
        Ok(Self { pattern, access })
    }
}

impl Display for HostFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = match self.access {
            HostAccess::Read => "",
            HostAccess::Write => "=write",
            HostAccess::Tunnel => "=tunnel",
        };
        write!(f, "{}{access}", self.pattern)
    }
}
