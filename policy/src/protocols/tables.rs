//! Reads the tables in `policy/tables`, which `scripts/classes` generates from the services' own models.
//!
//! A table has a section for each service. A row is a class, an operation's name and, unless a request names the
//! operation, its method and its path. In a path `*` is one segment and `**` is one or more.

use std::borrow::Cow;
use std::io::Read;
use std::sync::{Mutex, PoisonError};

use super::Subject;
use super::class::Class;
use crate::network::request_path::PathReading;

#[derive(Clone, Copy)]
pub struct Table(&'static [u8]);

pub const AWS: Table = Table(include_bytes!(concat!(env!("OUT_DIR"), "/aws")));
pub const GITHUB: Table = Table(include_bytes!(concat!(env!("OUT_DIR"), "/github")));
pub const GOOGLE: Table = Table(include_bytes!(concat!(env!("OUT_DIR"), "/google")));
pub const REDIS: Table = Table(include_bytes!(concat!(env!("OUT_DIR"), "/redis")));

/// Sorted by name.
pub struct Section(Vec<Row>);

pub struct Row {
    pub class: Class,
    pub name: &'static str,
    pub method: &'static str,
    pub template: &'static str,
}

/// It is unpacked at its first use, and then kept.
pub fn section(Table(mut rest): Table, name: &str) -> Option<&'static Section> {
    static UNPACKED: Mutex<Vec<(&[u8], &Section)>> = Mutex::new(Vec::new());
    let mut next = || {
        let length = u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?);
        rest.split_off(..length as usize)
    };
    let (_, packed) = std::iter::from_fn(|| next().zip(next())).find(|(known, _)| *known == name.as_bytes())?;
    let mut unpacked = UNPACKED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, section)) = unpacked.iter().find(|(known, _)| std::ptr::eq(*known, packed)) {
        return Some(section);
    }
    let mut text = String::new();
    flate2::read::DeflateDecoder::new(packed).read_to_string(&mut text).ok()?;
    let section = Box::leak(Box::new(Section(text.leak().lines().map(Row::parse).collect::<Option<_>>()?)));
    unpacked.push((packed, section));
    Some(section)
}

impl Section {
    pub fn rows(&self) -> &[Row] {
        &self.0
    }

    /// Each row of this name.
    pub fn all_named(&self, name: &str) -> &[Row] {
        &self.0[self.0.partition_point(|row| row.name < name)..self.0.partition_point(|row| row.name <= name)]
    }

    pub fn has_names_under(&self, start: &str) -> bool {
        self.0.get(self.0.partition_point(|row| row.name < start)).is_some_and(|row| row.name.starts_with(start))
    }

    /// For a request that names its operation.
    pub fn named(&self, name: &str) -> Option<&Row> {
        self.all_named(name).iter().find(|row| row.method.is_empty())
    }

    /// The row for a request's method and its path after `skipped` segments. A server may split a path at more places
    /// than the client did, so a deletion or a secret that it would find that way counts too.
    pub fn route(&self, subject: &Subject<'_>, skipped: usize) -> Option<&Row> {
        let [strict, loose] = [PathReading::Strict, PathReading::Loose].map(|reading| subject.http.path.names(reading));
        let found = |path: &[Cow<'_, str>]| self.closest(subject, path.get(skipped..)?);
        let hidden = (strict != loose).then(|| found(&loose)).flatten().filter(|row| row.class >= Class::Delete);
        [hidden, found(&strict)].into_iter().flatten().max_by_key(|row| row.class)
    }

    /// From the left, a literal segment comes before `*`, and that before `**`. Of equals, the gravest counts.
    fn closest(&self, subject: &Subject<'_>, path: &[Cow<'_, str>]) -> Option<&Row> {
        let is_its_method =
            |row: &&Row| row.method == subject.http.method || (row.method == "GET" && subject.is_read());
        let matching = self.0.iter().filter(is_its_method).filter(|row| row.matches(subject, path));
        matching.max_by_key(|row| (row.precision(), row.class))
    }
}

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.splitn(4, ' ');
        let (class, name) = (Class::named(words.next()?)?, words.next()?);
        Some(Self { class, name, method: words.next().unwrap_or_default(), template: words.next().unwrap_or_default() })
    }

    fn parts(&self) -> (impl Iterator<Item = &'static str>, form_urlencoded::Parse<'static>) {
        let (path, query) = self.template.split_once('?').unwrap_or((self.template, ""));
        (path.split('/').filter(|part| !part.is_empty()), form_urlencoded::parse(query.as_bytes()))
    }

    fn precision(&self) -> (Vec<usize>, usize) {
        let (parts, query) = self.parts();
        let rank = |part: &str| 2 * (2 - part.matches('*').count().min(2)) + usize::from(part.contains(':'));
        (parts.map(rank).collect(), query.count())
    }

    fn matches(&self, subject: &Subject<'_>, path: &[Cow<'_, str>]) -> bool {
        let (parts, mut query) = self.parts();
        let parts: Vec<_> = parts.collect();
        let Some(spare) = path.len().checked_sub(parts.len()) else { return false };
        let greedy = parts.iter().position(|part| part.starts_with("**"));
        let fits = |(at, part): (usize, &&str)| {
            let segment = &path[at + if greedy.is_some_and(|greedy| at >= greedy) { spare } else { 0 }];
            match part.strip_prefix('*').map(|rest| rest.trim_start_matches('*')) {
                None => segment.eq_ignore_ascii_case(part),
                // Google puts a verb after a colon.
                Some(end) => segment.to_lowercase().ends_with(&end.to_lowercase()),
            }
        };
        (spare == 0 || greedy.is_some())
            && parts.iter().enumerate().all(fits)
            && query
                .all(|(key, value)| subject.query().any(|pair| pair.0 == key && (value.is_empty() || pair.1 == value)))
    }
}
