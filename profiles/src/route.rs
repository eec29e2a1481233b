//! The routes of a host. `policy` matches requests against them.

use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::written_as_string;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { match = \"GET /v1/**\" }")]
pub struct Route {
    /// A method or `*`, then a path. In the path `*` stays within one segment and a final `**` takes the rest.
    #[serde(rename = "match")]
    pub matcher: RouteMatch,
    /// What the request does, if its method does not say.
    pub verb: Option<Verb>,
    /// Whether its effect can be undone.
    #[serde(default)]
    pub reversible: bool,
    /// Whether its reply is a secret, such as a new token, if its path misleads.
    pub secret: Option<bool>,
}

/// In order of how much is at stake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Read,
    Write,
    Execute,
    Delete,
    Deploy,
}

#[derive(Clone, Debug)]
pub struct RouteMatch {
    /// With none, any method.
    pub method: Option<String>,
    pub segments: Vec<Segment>,
}
written_as_string!(RouteMatch);

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    /// The text around each `*`, still percent-encoded as typed.
    Parts(Vec<String>),
    Rest,
}

const METHODS: &str =
    "GET HEAD OPTIONS POST PUT PATCH DELETE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT";

impl FromStr for RouteMatch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse =
            |why: &str| format!("{text:?} is not a route: {why}\nWrite it like \"GET /v1/items/*\" or \"* /v1/**\".");
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(refuse("it needs a method and a path"));
        };
        let method = Some(method.to_ascii_uppercase()).filter(|method| method != "*");
        if method.as_ref().is_some_and(|method| !METHODS.split(' ').any(|known| known == method)) {
            return Err(refuse("the method is unknown"));
        }
        let path = path.strip_prefix('/').ok_or_else(|| refuse("the path must start with /"))?;
        if path.contains(['?', '#', '{', '}', '[', ']', '\\']) {
            return Err(refuse("a path has no query, and its only wildcards are * and **"));
        }
        let mut segments = Vec::new();
        for segment in path.split('/') {
            if segments.last() == Some(&Segment::Rest) || (segment.contains("**") && segment != "**") {
                return Err(refuse("** can only be the whole last segment"));
            }
            segments.push(match segment {
                "**" => Segment::Rest,
                "." | ".." => return Err(refuse("no request may have a dot segment")),
                _ => Segment::Parts(segment.split('*').map(str::to_owned).collect()),
            });
        }
        Ok(Self { method, segments })
    }
}

impl Display for RouteMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.method.as_deref().unwrap_or("*"))?;
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Parts(parts) => write!(f, "/{}", parts.join("*")),
            Segment::Rest => f.write_str("/**"),
        })
    }
}
