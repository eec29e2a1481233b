//! Somebody who has logged in, and the names by which the configuration can mean them.

use serde::{Deserialize, Serialize};

/// As of the login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    /// `person:` and the provider's subject, or `link:` and a name.
    pub id: String,
    pub name: String,
    pub groups: Vec<String>,
    pub is_administrator: bool,
    /// Only if the provider vouches for it.
    #[serde(default)]
    pub email: Option<String>,
    /// What the person should know about this login.
    #[serde(default)]
    pub note: Option<String>,
}

impl Person {
    pub fn by_link(name: &str, groups: Vec<String>, is_administrator: bool) -> Self {
        let email = name.contains('@').then(|| name.to_owned());
        Self { id: format!("link:{name}"), name: name.to_owned(), groups, is_administrator, email, note: None }
    }

    /// `name` is a group, an e-mail address, or `*@DOMAIN`.
    pub fn is_in(&self, name: &str) -> bool {
        let has_address = |email: &String| match name.strip_prefix("*@") {
            Some(domain) => email.rsplit_once('@').is_some_and(|(_, own)| own.eq_ignore_ascii_case(domain)),
            None => email.eq_ignore_ascii_case(name),
        };
        self.groups.iter().any(|group| group == name) || self.email.as_ref().is_some_and(has_address)
    }

    pub fn is_in_any<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> bool {
        names.into_iter().any(|name| self.is_in(name))
    }
}
