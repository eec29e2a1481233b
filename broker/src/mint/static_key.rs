//! `kind = "static"`: an existing key, read on the host and put into each request.

use std::pin::Pin;
use std::{env, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Request};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use profiles::{SecretSource, SendAs, Static, read_text};
use secrecy::{ExposeSecret, SecretString};

use super::{AttachError, Attached, Means, Provider, unattachable};
use crate::upstream::Body;

struct StaticKey {
    name: String,
    settings: Static,
    key: SecretString,
}

pub(super) fn provider(name: &str, settings: &Static) -> Result<Option<Box<dyn Provider>>, String> {
    let (source, text) = match &settings.from {
        SecretSource::Env(variable) => {
            let value = env::var_os(variable.as_str()).unwrap_or_default();
            (format!("the variable {}", variable.as_str()), value.to_string_lossy().into_owned())
        }
        SecretSource::File(path) => match read_text(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(format!("cannot read {}: {error}\nMend that file, or name another.", path.display()));
            }
            text => (format!("the file {}", path.display()), text.unwrap_or_default()),
        },
    };
    match SecretString::from(text).expose_secret().trim() {
        "" if settings.optional => Ok(None),
        "" => {
            Err(format!("{source} is missing or empty\nPut the key there, or mark the credential `optional = true`."))
        }
        key if !key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') => {
            Err(format!("{source} holds more than one line of ASCII text\nLeave only the key in it."))
        }
        key => Ok(Some(Box::new(StaticKey { name: name.to_owned(), settings: settings.clone(), key: key.into() }))),
    }
}

impl Provider for StaticKey {
    fn placeholders(&self) -> Vec<(String, String)> {
        let stand_in = format!("stockade-placeholder-for-{}", self.name);
        self.settings.placeholder.iter().map(|variable| (variable.as_str().to_owned(), stand_in.clone())).collect()
    }

    fn attach<'a>(
        &'a self,
        request: &'a mut Request<Body>,
        _: Means<'a>,
    ) -> Pin<Box<dyn Future<Output = Attached> + Send + 'a>> {
        Box::pin(async move { self.put_into(request).map(|()| None) })
    }
}

impl StaticKey {
    /// Whatever the client put in the key's place is replaced.
    fn put_into(&self, request: &mut Request<Body>) -> Result<(), AttachError> {
        let key = self.key.expose_secret();
        let (name, value) = match &self.settings.send {
            SendAs::Bearer => (AUTHORIZATION, format!("Bearer {key}")),
            SendAs::Basic(user) => {
                (AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{key}"))))
            }
            SendAs::Header(name) => (HeaderName::try_from(name).map_err(unattachable)?, key.to_owned()),
            SendAs::Query(name) => return put_into_query(request, name, key),
        };
        let mut value = HeaderValue::try_from(value).map_err(unattachable)?;
        value.set_sensitive(true);
        request.headers_mut().insert(name, value);
        Ok(())
    }
}

fn put_into_query(request: &mut Request<Body>, name: &str, key: &str) -> Result<(), AttachError> {
    let is_other = |pair: &&str| !percent_decode_str(pair.split('=').next().unwrap_or_default()).eq(name.bytes());
    let own = format!("{name}={}", utf8_percent_encode(key, NON_ALPHANUMERIC));
    let others = request.uri().query().into_iter().flat_map(|query| query.split('&')).filter(is_other);
    let query = others.chain([own.as_str()]).collect::<Vec<_>>().join("&");
    let mut parts = request.uri().clone().into_parts();
    parts.path_and_query = Some(format!("{}?{query}", request.uri().path()).try_into().map_err(unattachable)?);
    *request.uri_mut() = parts.try_into().map_err(unattachable)?;
    Ok(())
}
