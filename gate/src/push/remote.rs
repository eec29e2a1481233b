//! The repository that a push goes to, as the gate itself reads it.

use bytes::Bytes;
use http::{Method, Uri};
use ledger::Payload;
use percent_encoding::percent_decode_str;
use policy::git::wire::Advertisement;
use profiles::Repository;

use super::error::PushReadError;
use crate::Gate;
use crate::lookup::{LookupError, OwnRead};
use crate::request::Endpoint;
use crate::ssh_remote::SshRemote;

/// In MiB.
pub const MAX_FETCH: usize = 128;

pub struct RemoteRepository {
    pub repository: Repository,
    transport: Transport,
}

enum Transport {
    Http { url: String, headers: Vec<(String, String)> },
    Ssh(SshRemote),
}

impl RemoteRepository {
    /// From where the push itself is sent.
    pub fn of(gate: &Gate, Payload { url, headers, .. }: &Payload) -> Result<Self, PushReadError> {
        if let Some(target) = SshRemote::parse(url) {
            return Ok(Self { repository: target.repository(), transport: Transport::Ssh(target) });
        }
        let url = url.trim_end_matches('/').strip_suffix("/git-receive-pack").ok_or(PushReadError::Path)?;
        let parsed: Uri = url.parse().map_err(|_| PushReadError::Path)?;
        let endpoint = Endpoint::of(&parsed, &gate.hosts)?;
        let repository =
            Repository::at(endpoint.call(&gate.hosts).host, &percent_decode_str(parsed.path()).decode_utf8_lossy());
        Ok(Self { repository, transport: Transport::Http { url: url.into(), headers: headers.clone() } })
    }

    pub async fn advertisement(&self, gate: &Gate) -> Result<Advertisement, PushReadError> {
        let listing = self.upload_pack(gate, None).await.map_err(|cause| PushReadError::Refs(cause.into()))?;
        Advertisement::parse(&listing).map_err(PushReadError::format)
    }

    /// With no request, its list of refs.
    pub async fn upload_pack(&self, gate: &Gate, request: Option<Vec<u8>>) -> Result<Bytes, PushReadError> {
        let (url, headers) = match &self.transport {
            Transport::Ssh(target) => return Ok(Box::pin(target.upload_pack(gate, request, MAX_FETCH << 20)).await?),
            Transport::Http { url, headers } => (url, headers),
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
        let reading = OwnRead {
            method,
            url,
            headers_of_call: headers,
            headers: &own,
            body: request.unwrap_or_default(),
            max_mebibytes: MAX_FETCH,
        };
        let (head, body) = reading.send(gate).await?;
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(LookupError::Status { subject: "it".into(), status: head.status }.into())
        }
    }
}
