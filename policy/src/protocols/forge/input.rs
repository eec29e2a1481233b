//! The parameters of a call to a forge, from the places where that forge reads them.

use serde_json::{Map, Value};

use super::Forge;
use crate::fields::fold;
use crate::protocols::git::refs::RefChange;
use crate::protocols::{RequiredInput, Subject, malformed};
use crate::strict_json;

pub struct Input {
    values: Value,
    /// The query, where the forge may or may not read it.
    doubtful: Vec<(String, String)>,
}

impl Input {
    pub fn new(values: Value) -> Self {
        Self { values, doubtful: Vec::new() }
    }

    /// GitHub reads JSON whatever its type. Gitea goes by the type. GitLab adds the query, and takes a form too.
    pub(super) fn of(subject: &Subject<'_>, forge: Forge) -> Result<Self, RequiredInput> {
        let body = subject.body()?;
        let kind = subject.header("content-type")?.to_lowercase();
        let kind = kind.split(';').next().unwrap_or_default().trim();
        let (mut values, form) = match (forge, kind) {
            _ if body.is_empty() => (Map::new(), body),
            (Forge::Github, _) | (_, "application/json") => match subject.json()? {
                Value::Object(values) => (values, &[][..]),
                _ => return Err(malformed("its JSON is not an object")),
            },
            (Forge::Gitlab, "application/x-www-form-urlencoded") => (Map::new(), body),
            _ => return Err(malformed("send its body as JSON, with Content-Type: application/json")),
        };
        if [form, subject.http.query.as_deref().unwrap_or_default().as_bytes()]
            .iter()
            .any(|pairs| pairs.contains(&b';'))
        {
            return Err(malformed("write a semicolon in its parameters as %3B"));
        }
        if forge != Forge::Gitlab {
            return Ok(Self {
                values: values.into(),
                doubtful: subject.query().map(|(name, value)| (fold(&name), value.into())).collect(),
            });
        }
        for (name, value) in subject.query().chain(form_urlencoded::parse(form)) {
            if name == "_method" {
                return Err(malformed("it has a parameter that overrides its method"));
            }
            if name.contains(['[', ']'])
                || name.trim() != name
                || values.insert(name.to_string(), value.into()).is_some()
            {
                return Err(malformed(format!("it gives {name:.80} twice, or as a list; send JSON")));
            }
        }
        Ok(Self::new(values.into()))
    }

    pub fn in_query(&self, name: &str) -> impl Iterator<Item = &str> {
        self.doubtful.iter().filter(move |(known, _)| *known == fold(name)).map(|(_, value)| value.as_str())
    }

    fn value(&self, name: &str) -> Result<&Value, RequiredInput> {
        if self.in_query(name).next().is_some() {
            return Err(malformed(format!("give {name} in its body, and not in its query")));
        }
        strict_json::field(&self.values, name).map_err(malformed)
    }

    /// An empty one counts as absent, as it does to the forges.
    pub fn text(&self, name: &str) -> Result<Option<&str>, RequiredInput> {
        match self.value(name)? {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => Err(malformed(format!("its {name} is not a string"))),
        }
    }

    pub fn required(&self, name: &str) -> Result<&str, RequiredInput> {
        self.text(name)?.ok_or_else(|| malformed(format!("it has no {name}")))
    }

    /// Anything but a plain no is a yes.
    pub fn flag(&self, name: &str) -> Result<bool, RequiredInput> {
        self.value(name).map(|value| !(value.is_null() || *value == false || *value == "false"))
    }

    /// A rewrite if that flag is set. Otherwise the forge itself takes only a fast-forward.
    pub fn ref_change(&self, force_flag: &str) -> Result<RefChange, RequiredInput> {
        Ok(if self.flag(force_flag)? { RefChange::Rewrite } else { RefChange::Advance })
    }

    pub fn inner(&self, name: &str) -> Result<Self, RequiredInput> {
        self.value(name).map(|value| Self::new(value.clone()))
    }

    /// GraphQL takes one item for a list of it.
    pub fn list(&self, name: &str) -> Result<Vec<Self>, RequiredInput> {
        Ok(match self.value(name)? {
            Value::Null => Vec::new(),
            Value::Array(items) => items.iter().cloned().map(Self::new).collect(),
            only => vec![Self::new(only.clone())],
        })
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.values.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str())
    }
}
