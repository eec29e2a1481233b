//! The command line's grants, each turned into the profile that says the same.

use toml::{Table, Value};

use crate::{Error, HostPattern, ParseError, Published};

#[derive(Clone, Default)]
pub struct Flags {
    /// Each `HOST[:PORT][=write|=tunnel]`.
    pub hosts: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub publish: Vec<String>,
    /// Any other keys, merged first.
    pub others: Table,
}

impl Flags {
    pub(crate) fn as_profiles(&self) -> Result<Vec<Table>, Error> {
        let mut profiles = vec![self.others.clone()];
        for flag in &self.hosts {
            profiles.push(host(flag).map_err(|problem| Error::new("--host", problem))?);
        }
        for flag in &self.publish {
            flag.parse::<Published>().map_err(|problem| Error::new("--publish", problem))?;
        }
        let lists =
            [("files", "read", &self.read), ("files", "write", &self.write), ("network", "publish", &self.publish)];
        for (table, key, values) in lists.into_iter().filter(|(.., values)| !values.is_empty()) {
            profiles.push(nest(table, nest(key, values.clone())));
        }
        Ok(profiles)
    }
}

fn host(flag: &str) -> Result<Table, ParseError> {
    let (host, access) = flag.split_once('=').unwrap_or((flag, "read"));
    let host: HostPattern = host.parse()?;
    let settings = match access {
        // A flag only adds, so it leaves a profile's `write` alone.
        "read" => Table::new(),
        "write" => nest("access", "write"),
        "tunnel" => nest("access", "write").into_iter().chain(nest("inspect", false)).collect(),
        _ => return Err(ParseError::Access { access: access.into(), host: host.to_string() }),
    };
    Ok(nest("hosts", nest(&host.to_string(), settings)))
}

fn nest(key: &str, value: impl Into<Value>) -> Table {
    Table::from_iter([(key.to_owned(), value.into())])
}
