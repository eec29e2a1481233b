//! What a tool said, and the profile that follows from it.

use std::collections::BTreeMap;
use std::net::ToSocketAddrs;

use profiles::HostPattern;
use toml::{Table, Value, toml};

use super::probe::ProbeError;
use super::url::Url;

#[derive(Default)]
pub struct RegistrySettings {
    hosts: BTreeMap<HostPattern, RegistryHost>,
    files: Table,
    variables: Table,
    /// The user's own file of authorities for this tool.
    pub ca: Option<String>,
}

#[derive(Default)]
struct RegistryHost {
    private: bool,
    has_login: bool,
    reading_posts: Vec<String>,
}

impl RegistrySettings {
    /// Lets the host of a URL be read, and returns the URL as it may be seen inside.
    pub fn grant(&mut self, text: &str) -> Option<Url> {
        let url = Url::parse(text)?;
        self.host(&url).has_login |= url.had_login;
        Some(url)
    }

    pub fn note_login(&mut self, url: &Url) {
        self.host(url).has_login = true;
    }

    /// Lets POST requests beneath a path of this URL count as reading.
    pub fn allow_queries(&mut self, url: &Url, beneath: &str) {
        let route = format!("POST {}/{beneath}/**", url.path.trim_end_matches('/'));
        if !url.path.contains('*') && route.parse::<profiles::RouteMatch>().is_ok() {
            self.host(url).reading_posts.push(route);
        }
    }

    pub fn provide(&mut self, path: &str, text: String) {
        self.files.insert(path.to_owned(), text.into());
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.variables.insert(variable.to_owned(), value.into());
    }

    pub fn hosts_with_logins(&self) -> impl Iterator<Item = &HostPattern> {
        self.hosts.iter().filter(|(_, host)| host.has_login).map(|(pattern, _)| pattern)
    }

    /// Behind a proxy, it is normal for a name not to resolve here.
    pub fn find_private_hosts(&mut self, has_proxy: bool) -> Result<(), ProbeError> {
        let mut outcome = Ok(());
        let is_name = |pattern: &HostPattern| pattern.name.ip().is_none() && !pattern.is_loopback();
        for (pattern, host) in self.hosts.iter_mut().filter(|(pattern, _)| is_name(pattern)) {
            match (pattern.name.as_str(), 0).to_socket_addrs() {
                Ok(mut found) => host.private = found.any(|address| !broker::is_public(address.ip())),
                Err(_) if has_proxy => {}
                Err(_) => outcome = Err(ProbeError::Incomplete(format!("the name {} does not resolve", pattern.name))),
            }
        }
        outcome
    }

    pub fn profile(&self) -> String {
        let hosts: Table =
            self.hosts.iter().map(|(pattern, host)| (pattern.to_string(), self.entry(host).into())).collect();
        let (files, variables) = (self.files.clone(), self.variables.clone());
        let profile = toml! {
            version = 1
            hosts = hosts
            files = { provide = files }
            env = { set = variables }
        };
        profile.to_string()
    }

    /// With no `access`: reading is the default, and another profile's grant of more must not be taken away.
    fn entry(&self, host: &RegistryHost) -> Table {
        let mut entry = Table::new();
        entry.extend(host.private.then(|| ("private".to_owned(), true.into())));
        entry.extend(self.ca.as_deref().map(|ca| ("ca".to_owned(), ca.into())));
        if !host.reading_posts.is_empty() {
            let posts = host.reading_posts.iter().cloned().map(|route| toml! { "match" = route verb = "read" });
            let routes: Vec<Value> = posts.chain([toml! { "match" = "* /**" }]).map(Value::from).collect();
            entry.insert("routes".to_owned(), routes.into());
        }
        entry
    }

    fn host(&mut self, url: &Url) -> &mut RegistryHost {
        self.hosts.entry(url.host.clone()).or_default()
    }
}
