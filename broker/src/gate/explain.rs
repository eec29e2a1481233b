//! What the gate would decide about a request, by the steps of a real one. Nothing is resolved or sent.

use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use policy::{Decision, Finding, Rules};
use profiles::Hosts;

use super::Endpoint;
use super::request::{derive, fields_of};

/// With the credential that the request would get.
pub fn explain(
    hosts: &Hosts,
    rules: &Rules,
    method: &str,
    url: &Uri,
    body: &str,
) -> Result<(Decision, Option<String>), String> {
    let endpoint = Endpoint::of(url, hosts)?;
    let mut call = endpoint.call(hosts);
    if call.is_tunnelled() {
        call.tls = false;
    } else if !endpoint.is_http {
        call.finding = Some(Finding::NotHttp);
    } else {
        let mut request = Request::builder().method(method).uri(url);
        if url.scheme_str().is_some_and(|scheme| scheme.starts_with("ws")) {
            request = request.header(http::header::UPGRADE, "websocket");
        }
        if url.path().ends_with("/git-upload-pack") {
            request = request.header(CONTENT_TYPE, "application/x-git-upload-pack-request");
        } else if !body.trim_start().starts_with(['{', '[']) {
            request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        let request = request.body(()).map_err(|cause| cause.to_string())?;
        derive(&request, &mut call);
        match fields_of(&request, body.as_bytes()) {
            Ok(fields) => call.http.iter_mut().for_each(|http| http.body = Some(fields.clone())),
            Err(finding) if rules.needs_body(&call) => call.finding = Some(finding),
            Err(_) => {}
        }
    }
    Ok((rules.decide(&call), call.credential().map(str::to_owned)))
}
