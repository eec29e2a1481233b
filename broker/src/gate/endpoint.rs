//! Where a URL leads, for a call that comes on no connection.

use http::Uri;
use policy::Call;
use profiles::{HostName, Hosts};

pub struct Endpoint {
    host: HostName,
    port: u16,
    tls: bool,
    pub is_http: bool,
}

impl Endpoint {
    pub fn of(url: &Uri, hosts: &Hosts) -> Result<Self, String> {
        let (tls, usual_port) = match url.scheme_str().map(str::to_ascii_lowercase).as_deref() {
            Some("https" | "wss") => (true, Some(443)),
            Some("http" | "ws") => (false, Some(80)),
            Some("tcp" | "postgres" | "postgresql") => (false, None),
            Some("ssh") => (true, None),
            _ => return Err("it starts with none of https://, http://, wss://, ws://, postgres:// and tcp://".into()),
        };
        let authority = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let (host, port) = HostName::with_port(authority.unwrap_or_default()).map_err(|error| error.to_string())?;
        let port = port.or(usual_port).ok_or("it has no port")?;
        Ok(Self { host: hosts.granted_name(host, port), port, tls, is_http: usual_port.is_some() })
    }

    pub fn call<'a>(&'a self, hosts: &'a Hosts) -> Call<'a> {
        Call::new(&self.host, self.port, hosts, self.tls)
    }
}
