//! Host names, in the one spelling that every check uses.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use crate::ParseError;
use crate::values::written_as_string;

/// A DNS name in lower case with no final dot, or an IP address in its standard form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(String);
written_as_string!(HostName, Serialize);

impl HostName {
    /// An IPv6 address has no brackets here.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.0 == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
    }

    /// Whether it could be a name on the internet. Behind a parent proxy, its address is never seen.
    pub(crate) fn may_be_public(&self) -> bool {
        let local = [".internal", ".local", ".localhost", ".localdomain", ".lan", ".home", ".corp", ".arpa", ".svc"];
        self.ip().is_none() && self.0.contains('.') && !local.iter().any(|ending| self.0.ends_with(ending))
    }

    /// `b.c` and `c` for `a.b.c`.
    pub(crate) fn parents(&self) -> impl Iterator<Item = HostName> {
        let dots = self.0.match_indices('.').filter(|_| self.ip().is_none());
        dots.map(|(at, _)| Self(self.0[at + 1..].to_owned()))
    }

    /// Reads `NAME` or `NAME:PORT`.
    pub fn with_port(text: &str) -> Result<(Self, Option<u16>), ParseError> {
        let Some((name, port)) = text.rsplit_once(':').filter(|(name, _)| !name.contains(':') || name.ends_with(']'))
        else {
            return Ok((text.parse()?, None));
        };
        match port.parse() {
            Ok(number @ 1..) if !port.starts_with('+') => Ok((name.parse()?, Some(number))),
            _ => Err(ParseError::Port { port: port.into() }),
        }
    }
}

impl From<IpAddr> for HostName {
    fn from(ip: IpAddr) -> Self {
        Self(ip.to_canonical().to_string())
    }
}

impl FromStr for HostName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|ip| ip.contains(':'));
        if let Ok(ip) = bracketed.unwrap_or(text).parse::<IpAddr>() {
            return Ok(ip.into());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read names such as `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        if name.len() > 253 || is_number || !name.split('.').all(is_label) {
            return Err(ParseError::HostName { text: text.into() });
        }
        Ok(Self(name))
    }
}

/// As it stands in a URL.
impl Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.contains(':') { write!(f, "[{}]", self.0) } else { f.write_str(&self.0) }
    }
}

/// A key of `[hosts]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPattern {
    pub name: HostName,
    /// Written `*.name`: every name beneath it, and not itself.
    pub subdomains: bool,
    /// With none, 443 and 80.
    pub port: Option<u16>,
}
written_as_string!(HostPattern, Serialize);

impl HostPattern {
    pub const WEB_PORTS: [u16; 2] = [443, 80];

    /// Written `*`: every public host.
    pub fn any() -> Self {
        Self { name: HostName("*".into()), subdomains: false, port: None }
    }

    pub fn is_any(&self) -> bool {
        self.name.0 == "*"
    }

    pub fn is_loopback(&self) -> bool {
        !self.subdomains && self.name.is_loopback()
    }

    pub fn ports(&self) -> Vec<u16> {
        self.port.map_or_else(|| Self::WEB_PORTS.into(), |port| vec![port])
    }

    pub fn covers(&self, name: &HostName, port: u16) -> bool {
        let has_name =
            if self.subdomains { name.parents().any(|parent| parent == self.name) } else { *name == self.name };
        (has_name || (self.is_any() && name.may_be_public())) && self.ports().contains(&port)
    }

    /// Whether it covers every name of `other`, on this port.
    pub fn includes(&self, other: &Self, port: u16) -> bool {
        match other.sample() {
            _ if other.is_any() => self.is_any(),
            Some(name) => self.covers(&name, port) && (self.subdomains || self.is_any() || !other.subdomains),
            None => false,
        }
    }

    /// One name that it covers, and that no usual entry has.
    pub fn sample(&self) -> Option<HostName> {
        match self.subdomains {
            _ if self.is_any() => "any-host.example".parse().ok(),
            true => format!("any-host.{}", self.name).parse().ok(),
            false => Some(self.name.clone()),
        }
    }

    /// The shortest pattern for just this host.
    pub fn exactly(name: &HostName, port: u16) -> Self {
        let port = Some(port).filter(|port| name.is_loopback() || !Self::WEB_PORTS.contains(port));
        Self { name: name.clone(), subdomains: false, port }
    }
}

impl FromStr for HostPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text == "*" {
            return Ok(Self::any());
        }
        if text.contains('/') {
            let authority = text.split_once("://").map_or(text, |(_, rest)| rest).split('/').next().unwrap_or_default();
            let host = authority.rsplit('@').next().unwrap_or_default();
            return Err(ParseError::UrlForHost { host: host.into() });
        }
        let parent = text.strip_prefix("*.");
        if parent.unwrap_or(text).contains('*') {
            return Err(ParseError::Wildcard { text: text.into() });
        }
        let (name, port) = HostName::with_port(parent.unwrap_or(text))?;
        if parent.is_some() && name.ip().is_some() {
            return Err(ParseError::WildcardAddress { text: text.into() });
        }
        Ok(Self { name, subdomains: parent.is_some(), port })
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_has_one_spelling() {
        for (typed, canonical) in [("API.Test.", "api.test"), ("[::FFFF:192.0.2.1]", "192.0.2.1"), ("[0::1]", "[::1]")]
        {
            assert_eq!(typed.parse::<HostName>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn names_that_can_be_read_two_ways_are_refused() {
        let long = format!("{}.test", "a".repeat(64));
        let bad = ["", ".", "a..test", "a.test..", "a.test\0.b.test", "a.test\r\n", "u@a.test", "a%2etest", "а.test"];
        for name in
            bad.into_iter().chain(["a .test", "127.1", "2130706433", "0x7f000001", "010.0.0.1", "[a.test]", &long])
        {
            assert!(name.parse::<HostName>().is_err(), "{name:?}");
        }
        assert!("a-b_c.1.test".parse::<HostName>().is_ok());
    }

    #[test]
    fn patterns_print_as_they_parse() {
        for pattern in ["*", "a.test", "*.a.test:8443", "[::1]:80", "192.0.2.1:1"] {
            assert_eq!(pattern.parse::<HostPattern>().unwrap().to_string(), pattern);
        }
        for pattern in
            ["*:8080", "*.", "a.*.test", "*a.test", "a.test:0", "a.test:", "a.test:+1", "a.test:65536", "*.192.0.2.1"]
        {
            assert!(pattern.parse::<HostPattern>().is_err(), "{pattern:?}");
        }
    }
}
