//! Puts the session's credential in a permitted request, in place of the placeholder that the client sent.
//! The gate gets a token from the supervisor only with a permit for that token's host.

mod aws_tokens;
mod batch;
mod chunks;
mod foreign;
mod signature;
mod sigv4;
mod token;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Request};
use ipc::{AuthScheme, CredentialInfo, CredentialSecret, GateRequest, LiveCredential, TokenIssuer};
use net::scrub::Scrubber;
use net::{Body, BoxError, lock};
use policy::{Call, Finding};
use profiles::SendAs;
use secrecy::SecretString;

pub use self::foreign::is_form;
use self::signature::Signature;
use crate::permit::Ticket;
use crate::supervisor::Supervisor;

pub struct CredentialCache {
    known: BTreeMap<String, CredentialInfo>,
    fetched: Mutex<HashMap<String, Arc<Fetched>>>,
}

struct Fetched {
    version: u64,
    secret: CredentialSecret,
    scrubber: Arc<Scrubber>,
}

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("cannot mint the credential `{name}`: {cause}")]
    Mint { name: String, cause: BoxError },
    #[error("cannot attach the credential: `{0}` cannot be used here")]
    WrongPlace(String),
    /// With the credential scrubbed from its cause.
    #[error("cannot attach the credential: {0}")]
    Request(String),
}

impl CredentialCache {
    pub fn new(known: BTreeMap<String, CredentialInfo>) -> Self {
        Self { known, fetched: Mutex::default() }
    }

    pub fn of(&self, call: &Call<'_>) -> Option<&CredentialInfo> {
        self.known.get(call.credential()?)
    }

    /// Returns the scrubber for the reply, if the request's host has a credential.
    pub async fn attach(
        &self,
        supervisor: &Supervisor,
        ticket: &Ticket,
        request: &mut Request<Body>,
        body: Option<&[u8]>,
    ) -> Result<Option<Arc<Scrubber>>, AttachError> {
        let Some((name, info)) = self.named_by(ticket) else { return Ok(None) };
        // The rules refuse this first. A credential is worth the second check.
        if request.uri().scheme_str() != Some("https") {
            return Err(AttachError::WrongPlace(name.clone()));
        }
        let fetched = self.fetch(supervisor, ticket, name).await?;
        let attached = match (&fetched.secret, &info.kind) {
            (secret, AuthScheme::Aws { region }) if let Some(keys) = aws_keys(secret) => match &ticket.eks_cluster {
                Some(cluster) => aws_tokens::for_eks(keys, region, &ticket.host, cluster)
                    .and_then(|token| token::attach(request, &SendAs::Bearer, &token)),
                None => sigv4::sign_again(request, body, keys, region),
            },
            (CredentialSecret::Token { value, user }, AuthScheme::Token { is_a_git_password }) => {
                let form = token::form(request, info.send.as_ref(), user.as_deref(), *is_a_git_password);
                batch::attach_inside(request, body, value);
                token::attach(request, &form, value)
            }
            (CredentialSecret::Certificate, _) => {
                request.headers_mut().remove(http::header::AUTHORIZATION);
                Ok(())
            }
            _ => return Err(AttachError::WrongPlace(name.clone())),
        };
        attached.map_err(|cause| AttachError::Request(fetched.scrubber.text(&cause.to_string())))?;
        Ok(Some(Arc::clone(&fetched.scrubber)))
    }

    /// For a database's login: the user and the password. `user` is the client's own choice, which stands unless the
    /// credential names one.
    pub async fn login(
        &self,
        supervisor: &Supervisor,
        ticket: &Ticket,
        user: &str,
    ) -> Result<Option<(String, SecretString)>, AttachError> {
        let Some((name, info)) = self.named_by(ticket) else { return Ok(None) };
        let named = if let Some(SendAs::Basic(user)) = &info.send { user } else { user };
        let fetched = self.fetch(supervisor, ticket, name).await?;
        match (&fetched.secret, &info.kind) {
            (CredentialSecret::Token { value, user }, _) => {
                Ok(Some((user.as_deref().unwrap_or(named).into(), value.as_str().into())))
            }
            (secret, AuthScheme::Aws { region }) if let Some(keys) = aws_keys(secret) => {
                let token = aws_tokens::for_rds(keys, region, (&ticket.host, ticket.port), user);
                Ok(Some((
                    user.into(),
                    token.map_err(|cause| AttachError::Request(fetched.scrubber.text(&cause.to_string())))?.into(),
                )))
            }
            _ => Err(AttachError::WrongPlace(name.clone())),
        }
    }

    pub fn has_issuer(&self, issuer: &TokenIssuer) -> bool {
        self.known.values().any(|info| info.issuer.as_ref() == Some(issuer))
    }

    /// For the user, when a server has answered 401. Its client would only ask for a password, or blame the placeholder.
    pub fn on_unauthorized(&self, ticket: &Ticket, is_gits: bool) -> Option<String> {
        let origin = &ticket.origin;
        let Some((name, info)) = self.named_by(ticket) else {
            return is_gits.then(|| format!("{origin} asks for a login, and the session has no credential for it\nRun `stockade init`, which finds the logins that you have."));
        };
        let next = info.renewal.as_ref().map(|command| format!("Log in again outside the session, with `{command}`."));
        Some(format!(
            "{origin} rejected the credential `{name}`\n{}",
            next.as_deref().unwrap_or("Check that it has not expired.")
        ))
    }

    fn named_by(&self, ticket: &Ticket) -> Option<(&String, &CredentialInfo)> {
        self.known.get_key_value(ticket.credential.as_ref()?)
    }

    async fn fetch(&self, supervisor: &Supervisor, ticket: &Ticket, name: &str) -> Result<Arc<Fetched>, AttachError> {
        let kept = |version| lock(&self.fetched).get(name).filter(|kept| kept.version == version).cloned();
        if let Some(current) = ticket.credential_version.and_then(kept) {
            return Ok(current);
        }
        let failed = |cause: BoxError| AttachError::Mint { name: name.into(), cause };
        let asked = supervisor.ask(&GateRequest::Credential { permit: ticket.id }).await;
        let LiveCredential { version, secret, texts } = asked.map_err(|error| failed(error.into()))?;
        if let Some(same) = kept(version) {
            return Ok(same);
        }
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        let scrubber = Scrubber::new(&texts).map_err(|error| failed(error.into()))?.into();
        let fetched = Arc::new(Fetched { version, secret, scrubber });
        lock(&self.fetched).insert(name.into(), Arc::clone(&fetched));
        Ok(fetched)
    }
}

fn aws_keys(secret: &CredentialSecret) -> Option<aws_credential_types::Credentials> {
    let CredentialSecret::Aws { key_id, key, session_token } = secret else { return None };
    Some(aws_credential_types::Credentials::new(key_id, key, session_token.clone(), None, "stockade"))
}

/// Looks for another credential in the request's head. `routed` are the parameters that its route vouches for.
/// Returns whether the body must be read whole as well, to search or to sign it.
pub fn screen_head<B: hyper::body::Body>(
    info: &CredentialInfo,
    request: &Request<B>,
    routed: &[String],
) -> Result<bool, Finding> {
    match &info.kind {
        AuthScheme::Aws { region } => Ok(Signature::read(request, region)?.needs_body(request)),
        _ => foreign::in_head(request, info.send.as_ref(), routed).map(|()| foreign::may_hide_in_body(request)),
    }
}

pub async fn screen_body(info: &CredentialInfo, headers: &HeaderMap, body: &Bytes) -> Result<(), Finding> {
    match info.kind {
        AuthScheme::Aws { .. } => Signature::screen_form(body),
        _ => foreign::in_form(foreign::boundary(headers), body, info.send.as_ref()).await,
    }
}
