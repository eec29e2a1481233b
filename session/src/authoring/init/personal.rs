//! The user's own profile for a repository as `init` builds it up, with the same in plain words.

use profiles::HostPattern;
use toml::{Table, Value};

const HEADING: &str = "# Your own additions to every session in this repository and its worktrees.\n";
/// It is followed by a digest of the rest.
const MARK: &str = "# `stockade init` keeps this file up to date, until you edit it: ";

#[derive(Default)]
pub struct Personal {
    table: Table,
    /// Each completes "A session here can".
    pub abilities: Vec<String>,
    pub gaps: Vec<String>,
}

impl Personal {
    pub fn can(&mut self, ability: String) {
        self.abilities.push(ability);
    }

    pub fn lacks(&mut self, gap: String) {
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.table.insert(key.into(), value.into());
    }

    pub fn extend(&mut self, profile: &str) {
        self.set("extends", vec![profile]);
    }

    pub fn has_host(&self, pattern: &HostPattern) -> bool {
        self.table.get("hosts").is_some_and(|hosts| hosts.get(pattern.to_string()).is_some())
    }

    /// Returns whether it is new.
    pub fn add_host(&mut self, pattern: &HostPattern, settings: Table) -> bool {
        let is_new = !self.has_host(pattern);
        if is_new {
            self.insert("hosts", pattern.to_string(), settings);
        }
        is_new
    }

    /// Returns its name, which is like `label`.
    pub fn add_credential(&mut self, label: &str, settings: Table) -> String {
        let label = label.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let is_free = |name: &String| self.table.get("credentials").is_none_or(|all| all.get(name).is_none());
        let name = [label.clone()].into_iter().chain((2..).map(|number| format!("{label}-{number}"))).find(is_free);
        let name = name.unwrap_or(label);
        self.insert("credentials", name.clone(), settings);
        name
    }

    fn insert(&mut self, table: &str, key: String, settings: Table) {
        if let Value::Table(table) = self.table.entry(table).or_insert_with(|| Table::new().into()) {
            table.insert(key, settings.into());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn text(&self) -> String {
        let body = format!("version = 1\n{}", self.table);
        format!("{HEADING}{MARK}{}\n{body}", mark_of(&body))
    }
}

fn mark_of(body: &str) -> String {
    ledger::digest(body.as_bytes())[..12].to_owned()
}

pub fn is_unedited(text: &str) -> bool {
    let marked = text.strip_prefix(HEADING).and_then(|rest| rest.strip_prefix(MARK)?.split_once('\n'));
    marked.is_some_and(|(mark, body)| mark == mark_of(body))
}
