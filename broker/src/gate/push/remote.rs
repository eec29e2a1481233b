//! The repository that a push goes to, as the gate itself reads it.

use bytes::Bytes;
use http::{Method, Uri};
use ledger::Payload;
use percent_encoding::percent_decode_str;
use policy::git::wire::Advertisement;
use profiles::Repository;

use crate::gate::lookup::Reading;
use crate::gate::{Endpoint, Gate, ssh};

/// In MiB.
pub const MAX_FETCH: usize = 128;

pub struct Remote {
    pub repository: Repository,
    way: Way,
}

enum Way {
    Http { url: String, headers: Vec<(String, String)> },
    Ssh(ssh::Target),
}

impl Remote {
    /// From where the push itself is sent.
    pub fn of(gate: &Gate, Payload { url, headers, .. }: &Payload) -> Result<Self, String> {
        if let Some(target) = ssh::Target::parse(url) {
            return Ok(Self { repository: target.repository(), way: Way::Ssh(target) });
        }
        let url = url.trim_end_matches('/').strip_suffix("/git-receive-pack").ok_or("git has no such path")?;
        let parsed: Uri = url.parse().map_err(|_| "git has no such path")?;
        let endpoint = Endpoint::of(&parsed, &gate.hosts)?;
        let repository =
            Repository::at(endpoint.call(&gate.hosts).host, &percent_decode_str(parsed.path()).decode_utf8_lossy());
        Ok(Self { repository, way: Way::Http { url: url.into(), headers: headers.clone() } })
    }

    pub async fn advertisement(&self, gate: &Gate) -> Result<Advertisement, String> {
        let listing =
            self.upload_pack(gate, None).await.map_err(|cause| format!("the server's refs cannot be read: {cause}"))?;
        Advertisement::parse(&listing).map_err(|error| error.to_string())
    }

    /// With no request, its list of refs.
    pub async fn upload_pack(&self, gate: &Gate, request: Option<Vec<u8>>) -> Result<Bytes, String> {
        let (url, headers) = match &self.way {
            Way::Ssh(target) => return Box::pin(target.upload_pack(gate, request, MAX_FETCH << 20)).await,
            Way::Http { url, headers } => (url, headers),
        };
        let (method, url, own) = match request {
            None => (Method::GET, format!("{url}/info/refs?service=git-upload-pack"), None),
            Some(_) => (
                Method::POST,
                format!("{url}/git-upload-pack"),
                Some(("content-type", "application/x-git-upload-pack-request".into())),
            ),
        };
        let own: Vec<_> = own.into_iter().chain([("accept", "*/*".into())]).collect();
        let reading = Reading {
            method,
            url,
            headers_of_call: headers,
            headers: &own,
            body: request.unwrap_or_default(),
            most: MAX_FETCH,
        };
        let (head, body) = reading.send(gate).await?;
        if head.status.is_success() { Ok(body) } else { Err(format!("it said {}", head.status)) }
    }
}
