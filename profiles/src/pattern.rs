//! Lists of gitignore patterns, for the classes of path in the workspace.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use gix_glob::pattern::{Case, Mode as Shape};
use gix_glob::wildmatch::Mode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::written_as_string;
use crate::{ParseError, PatternError};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Patterns(Vec<Glob>);

#[derive(Clone, Debug)]
struct Glob(gix_glob::Pattern);
written_as_string!(Glob);

impl Patterns {
    /// `path` is relative to the workspace. As in git, the last pattern that matches decides.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        self.decides(path, is_folder) == Some(true)
    }

    /// Likewise, but `None` if no pattern speaks of it.
    pub fn decides(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let path = path.as_os_str().as_bytes();
        let name_start = path.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
        let matches = |Glob(pattern): &&Glob| {
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            pattern.matches_repo_relative_path(path.into(), name_start, Some(is_folder), Case::Sensitive, mode)
        };
        // Every change to a file comes here, and the last byte rules most patterns out.
        let may_match = |Glob(pattern): &&Glob| {
            pattern.text.last().is_none_or(|end| matches!(end, b'*' | b'?' | b']') || path.last() == Some(end))
        };
        self.0.iter().rev().filter(may_match).find(matches).map(|Glob(pattern)| !pattern.is_negative())
    }

    /// Whether one of the folders above `path` matches.
    pub fn holds(&self, path: &Path) -> bool {
        self.holders(path).next().is_some()
    }

    pub fn holders<'p>(&self, path: &'p Path) -> impl Iterator<Item = &'p Path> {
        let path = path.as_os_str().as_bytes();
        (1..path.len())
            .filter(|at| path[*at] == b'/')
            .map(|at| as_path(&path[..at]))
            .filter(|folder| self.matches(folder, true))
    }

    /// Whether it or a folder above it matches, or a link here would divert a pattern's way.
    pub fn reaches(&self, path: &Path, is_folder: bool) -> bool {
        self.matches(path, is_folder)
            || self.holds(path)
            || (!is_folder
                && self.anchored().any(|way| {
                    way.as_os_str().as_bytes().first() == path.as_os_str().as_bytes().first() && way.starts_with(path)
                }))
    }

    /// For a link, the paths through it that would match if it were a folder.
    pub fn through(&self, link: &Path) -> Vec<PathBuf> {
        let beneath = |pattern: &Path| match pattern.strip_prefix("**") {
            Ok(anywhere) => Some(link.join(anywhere.strip_prefix(link.file_name()?).ok()?)),
            Err(_) => pattern.starts_with(link).then(|| pattern.to_owned()),
        };
        self.anchored().filter_map(beneath).chain(self.matches(link, true).then(|| link.to_owned())).collect()
    }

    /// [`Self::from_texts`] reads them back.
    pub fn texts(&self) -> Vec<String> {
        let text = |Glob(pattern): &Glob| match pattern.to_string() {
            // The library prints `\!name` without its backslash, which would turn it into an exception.
            text if text.starts_with('!') && !pattern.is_negative() => format!("\\{text}"),
            text => text,
        };
        self.0.iter().map(text).collect()
    }

    pub fn from_texts(texts: &[String]) -> Self {
        Self(texts.iter().filter_map(gix_glob::parse).map(Glob).collect())
    }

    /// The patterns that spell out a way from the top of the workspace, such as `config/*.json`.
    pub fn anchored(&self) -> impl Iterator<Item = &Path> {
        self.positive()
            .filter(|pattern| !pattern.mode.contains(Shape::NO_SUB_DIR))
            .map(|pattern| as_path(&pattern.text))
    }

    /// The patterns with no wildcard, each as the path that it matches at the top of the workspace.
    pub fn literal(&self) -> impl Iterator<Item = &Path> {
        let literal = self.positive().filter(|pattern| pattern.first_wildcard_pos.is_none());
        literal.map(|pattern| as_path(&pattern.text)).filter(|path| self.matches(path, true))
    }

    fn positive(&self) -> impl Iterator<Item = &gix_glob::Pattern> {
        self.0.iter().map(|Glob(pattern)| pattern).filter(|pattern| !pattern.is_negative())
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

/// Git would take each of the refused forms and match nothing, leaving the file unprotected.
impl FromStr for Glob {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |why| Err(ParseError::Pattern { text: text.into(), why });
        let (negation, body) = text.strip_prefix('!').map_or(("", text), |body| ("!", body));
        let body = body.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(body);
        let escapes_a_letter =
            body.split('\\').skip(1).any(|rest| !rest.starts_with(['*', '?', '[', ']', '!', '#', ' ']));
        match body {
            _ if body.starts_with("~/")
                || body.contains("//")
                || body.split('/').any(|part| part == ".." || part == ".") =>
            {
                refuse(PatternError::OutsideWorkspace)
            }
            _ if body.contains('{') && body.contains(',') => refuse(PatternError::Alternatives),
            _ if body.rfind('[') > body.rfind(']') && !body.contains("\\[") => refuse(PatternError::UnclosedBracket),
            "" | "/" => refuse(PatternError::Empty),
            _ if escapes_a_letter => refuse(PatternError::Backslash),
            _ if body.trim() != body || body.contains(char::is_control) => refuse(PatternError::WhiteSpace),
            _ => gix_glob::parse(format!("{negation}{body}")).map(Self).map_or_else(|| refuse(PatternError::Empty), Ok),
        }
    }
}

/// Whether `pattern`, in which `*` is any text, matches all that `other` does.
pub(crate) fn spans(pattern: &str, other: &str) -> bool {
    let is_simple = !pattern.contains(['?', '[', '\\']);
    pattern == other
        || (is_simple && gix_glob::wildmatch(pattern.into(), other.into(), gix_glob::wildmatch::Mode::empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_gitignore() {
        let list = ["*.key", "!public.key", "./top", "config/*.json", "vault/"];
        let patterns = Patterns(list.iter().map(|text| text.parse().unwrap()).collect());
        for (path, is_folder, expected) in [
            ("a/b/c.key", false, true),
            ("a/public.key", false, false),
            ("top", false, true),
            ("a/top", false, false),
            ("config/a.json", false, true),
            ("config/a/b.json", false, false),
            ("a/vault", true, true),
            ("a/vault", false, false),
        ] {
            assert_eq!(patterns.matches(Path::new(path), is_folder), expected, "{path}");
        }
    }

    #[test]
    fn patterns_that_would_match_nothing_are_refused() {
        for text in ["", "/", "*.{a,b}", "[ab", "~/.ssh", "../x", "a/./b", "config\\a.key", "config\\", " a"] {
            assert!(text.parse::<Glob>().is_err(), "{text:?}");
        }
    }
}
