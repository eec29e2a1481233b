//! A registry's URL, without the parts that may hold a secret.

use std::fmt::{self, Display};

use profiles::{HostName, HostPattern};

#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    /// With any prefix, as in `sparse+https`.
    scheme: String,
    pub authority: String,
    pub path: String,
    pub host: HostPattern,
    pub had_login: bool,
}

impl Url {
    /// `None` for anything but HTTP and HTTPS.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let scheme = scheme.to_ascii_lowercase();
        let usual_port = match scheme.rsplit('+').next()? {
            "https" => 443,
            "http" => 80,
            _ => return None,
        };
        let rest = rest.split(['?', '#']).next()?;
        let (login_and_host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let authority = login_and_host.rsplit('@').next()?;
        let (name, port) = HostName::with_port(authority).ok()?;
        (!path.contains(char::is_control)).then(|| Self {
            scheme,
            authority: authority.to_owned(),
            path: path.to_owned(),
            host: HostPattern::exactly(&name, port.unwrap_or(usual_port)),
            had_login: authority != login_and_host,
        })
    }
}

impl Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.path)
    }
}

/// A tool's own words, made fit to show.
pub fn without_logins(line: &str) -> String {
    let clean = |word: &str| match (word.split_once("://"), word.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => word.to_owned(),
    };
    line.split_whitespace().map(clean).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_host_and_loses_its_secrets() {
        for (text, shown, host) in [
            ("https://me:p@ss@A.test/x/?token=1", "https://A.test/x/", "a.test"),
            ("sparse+http://a.test:81/{crate}", "sparse+http://a.test:81/{crate}", "a.test:81"),
            ("https://[::1]", "https://[::1]", "[::1]:443"),
        ] {
            let url = Url::parse(text).unwrap();
            assert_eq!((url.to_string().as_str(), url.host.to_string().as_str()), (shown, host));
        }
        for text in ["file:///x", "direct", "https://*.a.test/", "https://me:pa/ss@a.test/", "https://a.test/\nb"] {
            assert_eq!(Url::parse(text), None, "{text}");
        }
        assert_eq!(without_logins("for (https://me:secret@a.test/x)"), "for (https://a.test/x)");
    }
}
