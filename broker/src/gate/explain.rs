//! What the gate would decide about a request, by the steps of a real one. Nothing is resolved or sent.

use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use policy::{Call, Decision, Finding, Rules};
use profiles::{HostName, Hosts};

use super::request::derive;

/// With the credential that the request would get.
pub fn explain(hosts: &Hosts, rules: &Rules, method: &str, url: &Uri) -> Result<(Decision, Option<String>), String> {
    let (tls, usual_port) = match url.scheme_str().map(str::to_ascii_lowercase).as_deref() {
        Some("https" | "wss") => (true, Some(443)),
        Some("http" | "ws") => (false, Some(80)),
        Some("tcp") => (false, None),
        _ => return Err("it starts with none of https://, http://, wss://, ws:// and tcp://".into()),
    };
    let authority = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let (host, port) = HostName::with_port(authority.unwrap_or_default())?;
    let port = port.or(usual_port).ok_or("it has no port")?;
    let host = hosts.granted_name(host, port);
    let mut call = Call { host: &host, port, grant: hosts.find(&host, port), tls: false, http: None, finding: None };

    match (call.is_tunnelled(), usual_port) {
        (true, _) => {}
        (false, None) => call.finding = Some(Finding::NotHttp),
        (false, Some(_)) => {
            let mut request = Request::builder().method(method).uri(url);
            if url.scheme_str().is_some_and(|scheme| scheme.starts_with("ws")) {
                request = request.header(http::header::UPGRADE, "websocket");
            }
            if url.path().ends_with("/git-upload-pack") {
                request = request.header(CONTENT_TYPE, "application/x-git-upload-pack-request");
            }
            call.tls = tls;
            derive(&request.body(()).map_err(|cause| cause.to_string())?, &mut call);
        }
    }
    Ok((rules.decide(&call), call.credential().map(str::to_owned)))
}
