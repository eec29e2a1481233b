//! The command line's grants, each turned into the profile that says the same.

use toml::{Table, Value};

use crate::{Error, HostAccess, HostFlag, Published};

#[derive(Clone, Default)]
pub struct Flags {
    /// Each as a [`HostFlag`] is written.
    pub hosts: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub publish: Vec<String>,
    /// The hosts that a running session has given up, spelled as `hosts` are. They are taken away last.
    pub revoked_hosts: Vec<String>,
    pub audit: bool,
    /// Any other keys, merged first.
    pub others: Table,
}

impl Flags {
    pub fn parse_hosts(flags: &[String]) -> Result<Vec<HostFlag>, Error> {
        flags.iter().map(|flag| flag.parse().map_err(|problem| Error::new("--host", problem))).collect()
    }

    /// All but `others`.
    pub(crate) fn as_profiles(&self) -> Result<Vec<Table>, Error> {
        let mut profiles: Vec<_> = Self::parse_hosts(&self.hosts)?.iter().map(host).collect();
        for flag in &self.publish {
            flag.parse::<Published>().map_err(|problem| Error::new("--publish", problem))?;
        }
        let lists =
            [("files", "read", &self.read), ("files", "write", &self.write), ("network", "publish", &self.publish)];
        for (table, key, values) in lists.into_iter().filter(|(.., values)| !values.is_empty()) {
            profiles.push(nest(table, nest(key, values.clone())));
        }
        profiles.extend(self.audit.then(|| nest("policy", nest("audit", true))));
        Ok(profiles)
    }
}

fn host(HostFlag { pattern, access, options }: &HostFlag) -> Table {
    let mut settings = match access {
        // A flag only adds, so it leaves a profile's `write` alone.
        HostAccess::Read => Table::new(),
        HostAccess::Write => nest("access", "write"),
        HostAccess::Tunnel => nest("access", "write").into_iter().chain(nest("inspect", false)).collect(),
    };
    settings.extend(options.database.map(|protocol| ("protocol".into(), protocol.name().into())));
    settings.extend(options.private.then(|| ("private".into(), true.into())));
    nest("hosts", nest(&pattern.to_string(), settings))
}

fn nest(key: &str, value: impl Into<Value>) -> Table {
    Table::from_iter([(key.to_owned(), value.into())])
}
