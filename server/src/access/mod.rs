//! Authentication and authorization: who a caller is, and what it may see and decide. This file has the cookies.

mod approval_policy;
mod authenticate;
mod caller;
mod issuers;
pub mod logins;
pub mod provider;
mod rate_limit;

use std::time::Duration;

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName};

pub use self::approval_policy::{ADMINISTRATOR, ApprovalPolicy};
pub use self::authenticate::Authenticator;
pub use self::caller::Caller;
pub use self::issuers::IssuerCache;
pub use self::rate_limit::RateLimiter;
pub use crate::person::Person;
use crate::site::Site;

pub const LOGIN_COOKIE: &str = "stockade";

/// With it, no other host of the same domain can set the cookie.
fn secure_prefix(site: &Site) -> Option<&'static str> {
    site.url.starts_with("https:").then_some("__Host-")
}

pub fn cookie<'h>(site: &Site, headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    let start = format!("{}{name}=", secure_prefix(site).unwrap_or_default());
    let lines = headers.get_all(COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(&start))
}

pub fn set_cookie(site: &Site, name: &str, value: &str, life: Duration) -> [(HeaderName, String); 1] {
    let (prefix, secure) = secure_prefix(site).map_or(("", ""), |prefix| (prefix, "; Secure"));
    [(
        SET_COOKIE,
        format!("{prefix}{name}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life.as_secs()),
    )]
}
