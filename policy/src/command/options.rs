//! Reads options as git and GNU tools do: short ones in clusters, long ones by any start of their name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub struct Options {
    /// As typed, with its value if it takes one.
    given: Vec<(String, Option<OsString>)>,
    pub operands: Vec<OsString>,
    /// How many operands stood before `--`, if there was one.
    pub before_dashes: Option<usize>,
}

/// `names` is like `-f --force`. What stands before a `|` must be typed, since less is another option's name.
fn is_one_of(typed: &str, names: &str) -> bool {
    names.split(' ').any(|name| {
        match name.split_once('|').unwrap_or((name.get(..3).unwrap_or(name), name.get(3..).unwrap_or(""))) {
            (start, rest) if name.starts_with("--") => {
                typed.strip_prefix(start).is_some_and(|more| rest.starts_with(more))
            }
            _ => typed == name,
        }
    })
}

impl Options {
    /// `valued` names the options that take a value.
    pub fn read(arguments: &[OsString], valued: &str) -> Self {
        let mut options = Self { given: Vec::new(), operands: Vec::new(), before_dashes: None };
        let mut words = arguments.iter();
        let owned = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
        while let Some(word) = words.next() {
            match word.as_bytes() {
                b"--" | b"--end-of-options" => {
                    options.before_dashes = (word == "--").then_some(options.operands.len());
                    options.operands.extend(words.by_ref().cloned());
                }
                long @ [b'-', b'-', ..] => {
                    let mut parts = long.splitn(2, |&byte| byte == b'=');
                    let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
                    let value =
                        parts.next().map(owned).or_else(|| is_one_of(&name, valued).then(|| words.next().cloned())?);
                    options.given.push((name, value));
                }
                [b'-', letters @ ..] if !letters.is_empty() => {
                    for (at, &letter) in letters.iter().enumerate() {
                        let name = format!("-{}", char::from(letter));
                        let rest = &letters[at + 1..];
                        if is_one_of(&name, valued) {
                            options
                                .given
                                .push((name, if rest.is_empty() { words.next().cloned() } else { Some(owned(rest)) }));
                            break;
                        }
                        options.given.push((name, None));
                    }
                }
                _ => options.operands.push(word.clone()),
            }
        }
        options
    }

    pub fn has(&self, names: &str) -> bool {
        self.count(names) > 0
    }

    pub fn count(&self, names: &str) -> usize {
        self.given.iter().filter(|(typed, _)| is_one_of(typed, names)).count()
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &OsString> {
        self.given.iter().filter(|(typed, _)| is_one_of(typed, names)).filter_map(|(_, value)| value.as_ref())
    }

    pub fn value(&self, names: &str) -> Option<OsString> {
        self.values(names).last().cloned()
    }

    pub fn operand(&self, index: usize) -> Option<OsString> {
        self.operands.get(index).cloned()
    }

    pub fn words(&self) -> Vec<&str> {
        self.operands.iter().map(|word| word.to_str().unwrap_or_default()).collect()
    }
}
