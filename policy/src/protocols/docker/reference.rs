//! The name of an image, and the profile's patterns for it.

use std::fmt::{self, Display};

use regex_lite::Regex;

/// What the API means by a name with no registry.
const USUAL_DOMAIN: &str = "docker.io";
const USUAL_NAMESPACE: &str = "library/";

/// It prints in full.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageReference {
    /// A host, perhaps with a port.
    pub domain: String,
    pub path: String,
    /// A tag, or a digest with its algorithm.
    pub version: String,
}

impl ImageReference {
    /// `version` is the one that the API gives apart, if it does.
    pub fn parse(text: &str, version: &str) -> Option<Self> {
        let (named, digest) = text.split_once('@').map_or((text, None), |(named, digest)| (named, Some(digest)));
        let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let name = tagged.map_or(named, |(name, _)| name);
        // The first counts. The others are checked too, since callers pass `text` on to the engine.
        let versions = [Some(version).filter(|given| !given.is_empty()), digest, tagged.map(|(_, tag)| tag)];
        let mut versions = versions.into_iter().flatten().peekable();
        let has_domain = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (domain, path) = name.split_once('/').filter(has_domain).unwrap_or((USUAL_DOMAIN, name));
        let is_word = |word: &str, others: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && word.chars().all(|own| own.is_ascii_alphanumeric() || others.contains(own))
        };
        let version = versions.peek().copied().unwrap_or("latest");
        let (host, port) = domain.split_once(':').unwrap_or((domain, "443"));
        let is_sound = text.len() <= 512
            && is_word(host, ".-")
            && port.parse::<u16>().is_ok()
            && path.split('/').all(|part| is_word(part, "._-"))
            && versions.all(|version| is_word(version.strip_prefix("sha256:").unwrap_or(version), "._-"));
        let namespace = if domain == USUAL_DOMAIN && !path.contains('/') { USUAL_NAMESPACE } else { "" };
        is_sound.then(|| Self { domain: domain.into(), path: format!("{namespace}{path}"), version: version.into() })
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.domain, self.path)
    }

    /// As people write it.
    pub fn familiar(&self) -> String {
        let full = self.to_string();
        let short = full.strip_prefix(USUAL_DOMAIN).and_then(|rest| rest.strip_prefix('/'));
        short.map_or(full.as_str(), |rest| rest.strip_prefix(USUAL_NAMESPACE).unwrap_or(rest)).to_owned()
    }

    /// The key under which Docker keeps this registry's login.
    pub fn login_key(&self) -> String {
        if self.domain == USUAL_DOMAIN { format!("https://index.{USUAL_DOMAIN}/v1/") } else { self.domain.clone() }
    }
}

impl Display for ImageReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.repository(), if self.version.contains(':') { '@' } else { ':' }, self.version)
    }
}

/// With none, every image.
pub struct ImagePatterns(Option<Regex>);

impl ImagePatterns {
    /// `*` is any text, and a pattern with no tag takes any.
    pub fn new(patterns: Option<&[String]>) -> Result<Self, regex_lite::Error> {
        let branch = |pattern: &String| format!("{}(?:[:@][^/]*)?", regex_lite::escape(pattern).replace(r"\*", ".*"));
        let whole = |patterns: &[String]| format!("^(?:{})$", Vec::from_iter(patterns.iter().map(branch)).join("|"));
        patterns.map(|patterns| Regex::new(&whole(patterns))).transpose().map(Self)
    }

    pub fn allow(&self, image: &ImageReference) -> bool {
        let (full, familiar) = (image.to_string(), image.familiar());
        // Podman puts that before the name of an image that no registry has.
        let names = [&full, &familiar, familiar.strip_prefix("localhost/").unwrap_or(&familiar)];
        self.0.as_ref().is_none_or(|patterns| names.iter().any(|name| patterns.is_match(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_the_engines_read_it_and_a_pattern_takes_only_its_own() {
        let parse = |text| ImageReference::parse(text, "");
        for name in ["postgres:16", "firm/app:1", "localhost:5000/app:1", "registry.test/a/b@sha256:ab"] {
            assert_eq!(parse(name).unwrap().familiar(), name);
        }
        assert_eq!(parse("localhost:5000/app").unwrap().version, "latest");
        for faulty in ["", "../a", "a/../b", "a?b", "a b", "-a", "docker-archive:/etc/passwd", "a:b:c", "a@b/c"] {
            assert_eq!(parse(faulty), None, "{faulty}");
        }
        assert_eq!(parse("a:1@sha256:ab").unwrap().version, "sha256:ab");
        for (name, version) in [("a:1%2Fhistory?@sha256:ab", ""), ("a:1 b\r\n", "2"), ("a@b?c", "2")] {
            assert_eq!(ImageReference::parse(name, version), None, "{name}");
        }
        let patterns = ImagePatterns::new(Some(&["postgres:1*".into(), "redis".into()])).unwrap();
        let allows = |text| patterns.allow(&parse(text).unwrap());
        assert!(allows("postgres:16") && allows("redis:7") && allows("localhost/redis"));
        assert!(!allows("postgres:9") && !allows("firm/redis") && !allows("redis:1/x") && !allows("redis2"));
    }
}
