//! Puts a token into a request, in place of whatever stood in for it.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Request};
use net::BoxError;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use profiles::SendAs;

use super::foreign;

/// GitHub wants this name, and other forges take any.
const GIT_USER: &str = "x-access-token";

/// The profile decides. Where it is silent, the client's own choice of a Basic login stands.
pub fn form<B>(request: &Request<B>, send: Option<&SendAs>, user: Option<&str>, is_a_git_password: bool) -> SendAs {
    if let Some(form) = user.map(|user| SendAs::Basic(user.to_owned())).or_else(|| send.cloned()) {
        return form;
    }
    let path = request.uri().path();
    let is_git = ["/info/refs", "/git-upload-pack", "/git-receive-pack"].iter().any(|end| path.ends_with(end))
        || path.contains("/info/lfs/");
    let login = request.headers().get(AUTHORIZATION).and_then(|value| foreign::basic_login(value.to_str().ok()?));
    match login {
        Some((user, password)) if !password.is_empty() && foreign::is_stand_in(&password) => SendAs::Basic(user),
        _ if is_git && is_a_git_password => SendAs::Basic(GIT_USER.into()),
        _ => SendAs::Bearer,
    }
}

pub fn attach<B>(request: &mut Request<B>, form: &SendAs, token: &str) -> Result<(), BoxError> {
    for name in foreign::HEADERS {
        request.headers_mut().remove(*name);
    }
    let is_stand_in = |name: &str, value: &str| foreign::is_parameter(name, Some(form)) && foreign::is_stand_in(value);
    let (name, value) = match form {
        SendAs::Bearer => (AUTHORIZATION, format!("Bearer {token}")),
        SendAs::Basic(user) => (AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}")))),
        SendAs::Header(name) => (HeaderName::try_from(name)?, token.to_owned()),
        SendAs::Query(name) => {
            return edit_query(
                request,
                is_stand_in,
                [format!("{name}={}", utf8_percent_encode(token, NON_ALPHANUMERIC))],
            );
        }
    };
    let mut value = HeaderValue::try_from(value)?;
    value.set_sensitive(true);
    request.headers_mut().insert(name, value);
    edit_query(request, is_stand_in, [])
}

/// `is_dropped` gets each name in lower case, and its value. The other pairs stay byte for byte.
pub fn edit_query<B>(
    request: &mut Request<B>,
    is_dropped: impl Fn(&str, &str) -> bool,
    added: impl IntoIterator<Item = String>,
) -> Result<(), BoxError> {
    let is_kept = |pair: &&str| {
        !form_urlencoded::parse(pair.as_bytes()).any(|(name, value)| is_dropped(&name.to_lowercase(), &value))
    };
    let old = request.uri().query();
    let kept = old.into_iter().flat_map(|query| query.split('&')).filter(is_kept).map(str::to_owned);
    let new = kept.chain(added).collect::<Vec<_>>().join("&");
    if new != old.unwrap_or_default() {
        let mut parts = request.uri().clone().into_parts();
        let separator = if new.is_empty() { "" } else { "?" };
        parts.path_and_query = Some(format!("{}{separator}{new}", request.uri().path()).try_into()?);
        *request.uri_mut() = parts.try_into()?;
    }
    Ok(())
}
