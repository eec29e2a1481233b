//! A request's path, read both ways that servers read one. The gate forwards it byte for byte.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use profiles::{RouteMatch, Segment};
use serde::{Deserialize, Serialize};

use crate::Fields;

/// What stays encoded in a canonical segment.
pub(crate) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'@')
    .remove(b':')
    .remove(b'=')
    .remove(b',');

const MAX_DECODINGS: usize = 4;

/// It is serialized as it was sent, and parsed again when it is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RequestPath {
    raw: String,
    /// Split at each `/`, then decoded once.
    strict: Vec<Vec<u8>>,
    /// Decoded to the end, then split at `/` and `\`, with `;parameters` and empty segments dropped.
    loose: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PathReading {
    Strict,
    Loose,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("the path does not start with /")]
    NotAbsolute,
    #[error("the path is percent-encoded many times over")]
    OverEncoded,
    #[error("the path has a dot segment")]
    DotSegment,
    #[error("the path has a NUL byte")]
    NulByte,
}

impl TryFrom<String> for RequestPath {
    type Error = PathError;

    fn try_from(raw: String) -> Result<Self, PathError> {
        Self::parse(&raw)
    }
}

impl From<RequestPath> for String {
    fn from(path: RequestPath) -> Self {
        path.raw
    }
}

impl RequestPath {
    pub fn parse(raw: &str) -> Result<Self, PathError> {
        let relative = raw.strip_prefix('/').ok_or(PathError::NotAbsolute)?.as_bytes();
        let loose = read_loosely(relative).ok_or(PathError::OverEncoded)?;
        if loose.iter().any(|segment| matches!(segment.trim_ascii(), b"." | b"..")) {
            return Err(PathError::DotSegment);
        }
        if loose.iter().any(|segment| segment.contains(&0)) {
            return Err(PathError::NulByte);
        }
        Ok(Self { raw: raw.to_owned(), strict: relative.split(|&byte| byte == b'/').map(decode).collect(), loose })
    }

    pub(crate) fn canonical(&self, reading: PathReading) -> String {
        let segments: Vec<_> =
            self.segments(reading).iter().map(|part| percent_encode(part, ESCAPED).to_string()).collect();
        let ends_in_slash = self.strict.last().is_some_and(Vec::is_empty);
        let slash = if reading == PathReading::Loose && ends_in_slash && !segments.is_empty() { "/" } else { "" };
        format!("/{}{slash}", segments.join("/"))
    }

    /// Its segments, less a final empty one, unless a server could split it at other places.
    pub(crate) fn plain_segments(&self) -> Option<Vec<&str>> {
        let strict = self.strict.strip_suffix(&[Vec::new()]).unwrap_or(&self.strict);
        (strict.join(&b'/') == self.loose.join(&b'/')).then_some(())?;
        strict.iter().map(|segment| str::from_utf8(segment).ok()).collect()
    }

    /// Without the empty ones.
    pub(crate) fn names(&self, reading: PathReading) -> Vec<Cow<'_, str>> {
        let named = self.segments(reading).iter().filter(|segment| !segment.is_empty());
        named.map(|segment| String::from_utf8_lossy(segment)).collect()
    }

    /// As it was sent.
    pub fn raw(&self) -> &str {
        &self.raw
    }

    /// As the laxest server would read it, in lower case, with a slash at each end.
    pub(crate) fn normalized(&self) -> String {
        format!("/{}/", String::from_utf8_lossy(&self.loose.join(&b'/')).to_lowercase())
    }

    pub(crate) fn ends_with(&self, tail: &[u8]) -> bool {
        [&self.strict, &self.loose].iter().all(|segments| segments.last().is_some_and(|last| last == tail))
    }

    /// The value of each `{name}`, if the path matches. Read loosely, letter case does not count either.
    pub(crate) fn parameters(&self, route: &RouteMatch, reading: PathReading) -> Option<Fields> {
        let fold = |bytes: Vec<u8>| if reading == PathReading::Loose { bytes.to_ascii_lowercase() } else { bytes };
        let mut segments = self.segments(reading).iter().cloned();
        let mut parameters = Fields::default();
        for pattern in &route.segments {
            let parts = match pattern {
                Segment::Rest => return Some(parameters),
                Segment::Named(name) => {
                    parameters.add(name, String::from_utf8(segments.next().filter(|value| !value.is_empty())?).ok()?);
                    continue;
                }
                Segment::Parts(parts) => parts,
            };
            // A literal is read as the path is, or a route could never match the path that it spells out.
            if let (PathReading::Loose, [literal]) = (reading, &parts[..]) {
                let fits = |wanted: Vec<u8>| segments.next().map(fold) == Some(fold(wanted));
                if read_loosely(literal.as_bytes()).is_some_and(|wanted| wanted.into_iter().all(fits)) {
                    continue;
                }
                return None;
            }
            let parts: Vec<_> = parts.iter().map(|part| fold(decode(part.as_bytes()))).collect();
            // An encoded slash in the route itself is a separator in the loose reading.
            let width =
                if reading == PathReading::Loose { parts.concat().split(|&byte| byte == b'/').count() } else { 1 };
            let taken: Vec<_> = segments.by_ref().take(width).map(fold).collect();
            if taken.len() < width || !glob(&parts, &taken.join(&b'/')) {
                return None;
            }
        }
        segments.next().is_none().then_some(parameters)
    }

    fn segments(&self, reading: PathReading) -> &[Vec<u8>] {
        match reading {
            PathReading::Strict => &self.strict,
            PathReading::Loose => &self.loose,
        }
    }
}

fn decode(bytes: &[u8]) -> Vec<u8> {
    percent_decode(bytes).collect()
}

fn read_loosely(raw: &[u8]) -> Option<Vec<Vec<u8>>> {
    let decodings = std::iter::successors(Some(raw.to_vec()), |bytes| Some(decode(bytes)));
    let plain = decodings.take(MAX_DECODINGS + 1).find(|bytes| decode(bytes) == *bytes)?;
    let segments =
        plain.split(|byte| b"/\\".contains(byte)).filter_map(|segment| segment.split(|&byte| byte == b';').next());
    Some(segments.filter(|segment| !segment.is_empty()).map(<[u8]>::to_vec).collect())
}

/// Whether `text` is `parts` in order, with anything between them.
fn glob(parts: &[Vec<u8>], text: &[u8]) -> bool {
    let [first, middle @ .., last] = parts else { return parts.first().is_some_and(|only| only == text) };
    let between = text.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
    let after = |rest: &'_ [u8], part: &Vec<u8>| {
        (0..=rest.len()).find(|&at| rest[at..].starts_with(part)).map(|at| at + part.len())
    };
    between.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(&rest[after(rest, part)?..]))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_refused_in_every_spelling() {
        for path in [
            "/a/../b",
            "/a/./b",
            "/a/%2e%2E/b",
            "/a/..%2fb",
            "/a/%252e%252e/b",
            "/a/..;x/b",
            "/a/..%5cb",
            "/a/..",
            "/a%00",
        ] {
            assert!(RequestPath::parse(path).is_err(), "{path}");
        }
        for path in ["/", "/a/..b/c..", "/@scope%2fname", "/a//b/", "/100%25", "/.well-known/x", "/a;v=1"] {
            assert!(RequestPath::parse(path).is_ok(), "{path}");
        }
    }

    #[test]
    fn routes_match_by_segment() {
        for (route, path, strict, loose) in [
            ("/v1/**", "/v1", true, true),
            ("/v1/**", "/v1/a/b", true, true),
            ("/v1/**", "/v10/a", false, false),
            ("/v1/*", "/v1/a/b", false, false),
            ("/v1/*", "/v1/a%2fb", true, false),
            ("/v1/*", "/v1/", true, false),
            ("/v1/a-*-c*.json", "/v1/a-b-c.json", true, true),
            ("/v1/a*a", "/v1/a", false, false),
            ("/v1/x", "/v1/%78", true, true),
            ("/v1/x", "/V1//x;a/", false, true),
            ("/v1/x/", "/v1/x/", true, true),
            ("/p/a%2Fb/*", "/p/a%2fb/c", true, true),
            ("/", "/", true, true),
        ] {
            let route = format!("GET {route}").parse().unwrap();
            let parsed = RequestPath::parse(path).unwrap();
            let found =
                [PathReading::Strict, PathReading::Loose].map(|reading| parsed.parameters(&route, reading).is_some());
            assert_eq!(found, [strict, loose], "{route:?} against {path}");
        }
    }
}
