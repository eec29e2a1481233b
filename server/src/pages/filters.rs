//! The search form of a list, and the links that keep its filters.

use axum::extract::{FromRequestParts, Query};
use http::request::Parts;
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use views::plain;
use views::report::grouped;

use crate::access::Caller;
use crate::error::ServerError;

/// A page's query, less the fields that its form has left empty.
pub struct Filters {
    path: String,
    pairs: Vec<(String, String)>,
}

/// One input of the form, by its name and its label.
pub enum Field<'a> {
    Text(&'a str, &'a str),
    Day,
    /// With each value and its label. The first stands for none.
    Choice(&'a str, &'a str, Vec<(String, String)>),
}

impl<S: Sync> FromRequestParts<S> for Filters {
    type Rejection = ServerError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ServerError> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let pairs = pairs
            .map(|(key, value)| (key.into_owned(), value.trim().to_owned()))
            .filter(|(_, value)| !value.is_empty());
        Ok(Self { path: parts.uri.path().into(), pairs: pairs.collect() })
    }
}

pub fn link(path: &str, pairs: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("{path}?{query}").trim_end_matches('?').into()
}

impl Field<'_> {
    pub fn of_words<'a>(
        name: &'a str,
        label: &'a str,
        none: &str,
        words: impl IntoIterator<Item = String>,
    ) -> Field<'a> {
        let choices = words.into_iter().map(|word| (word.clone(), word));
        Field::Choice(name, label, [(String::new(), none.into())].into_iter().chain(choices).collect())
    }

    fn name(&self) -> &str {
        match self {
            Self::Text(name, _) | Self::Choice(name, ..) => name,
            Self::Day => "day",
        }
    }
}

impl Filters {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ServerError> {
        let refuse = |message| ServerError::Extractor { status: http::StatusCode::BAD_REQUEST, message };
        let uri = self.with(&[]).parse().map_err(|error: http::uri::InvalidUri| refuse(error.to_string()))?;
        Query::try_from_uri(&uri).map(|Query(query)| query).map_err(|rejection| refuse(rejection.body_text()))
    }

    fn get(&self, name: &str) -> &str {
        self.pairs.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// This page with these in place of its own. An empty value takes one away.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.pairs.iter().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        let all = kept.map(|(key, value)| (key.as_str(), value.as_str())).chain(changes.iter().copied());
        link(&self.path, &Vec::from_iter(all.filter(|(_, value)| !value.is_empty())))
    }

    /// A filter that a link has set, and that has no field, shows beneath the form.
    pub fn form(&self, caller: &Caller, mut fields: Vec<Field<'_>>) -> Markup {
        if caller.projects.len() > 1 {
            fields.push(Field::of_words("project", "Project", "all", caller.projects.keys().cloned()));
        }
        let others =
            self.pairs.iter().filter(|(key, _)| key != "cursor" && fields.iter().all(|field| field.name() != key));
        html! {
            form.filters method="get" action=(self.path) role="search" {
                @for field in &fields {
                    @let (name, value) = (field.name(), self.get(field.name()));
                    @match field {
                        Field::Text(_, label) => label class=(name) { (label) input type="search" name=(name) value=(value); },
                        Field::Day => label { "Day (UTC)" input type="date" name=(name) value=(value); },
                        Field::Choice(_, label, choices) => label {
                            (label)
                            select name=(name) { @for (own, text) in choices { option value=(own) selected[own == value] { (text) } } }
                        },
                    }
                }
                @for (key, value) in others.clone() { input type="hidden" name=(key) value=(value); }
                div { button { "Search" } @if !self.is_empty() { a href=(self.path) { "Clear" } } }
            }
            @for (key, value) in others {
                p.chip { (plain(key)) ": " (plain(value)) " " a href=(self.with(&[(key, ""), ("cursor", "")])) { "Remove" } }
            }
        }
    }

    /// Beneath a list: how much of it this is, and the way to the rest.
    pub fn footer(&self, shown: u64, total: u64, next: Option<&String>) -> Markup {
        html! {
            @if shown < total {
                p.cut {
                    "This page has " (grouped(shown)) " of " (grouped(total)) ". "
                    @if let Some(cursor) = next { a rel="next" href=(self.with(&[("cursor", cursor)])) { "Next page" } " " }
                    @if !self.get("cursor").is_empty() { a href=(self.with(&[("cursor", "")])) { "First page" } }
                }
            }
        }
    }
}
