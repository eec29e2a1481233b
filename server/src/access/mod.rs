//! Who is who, and what each may do.

mod authority;
mod caller;
mod issuers;
pub mod logins;
pub mod provider;
mod rates;

use std::time::Duration;

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName};

pub use self::authority::{ADMINISTRATOR, Mandate};
pub use self::caller::{Caller, Person};
pub use self::issuers::Issuers;
pub use self::rates::Rates;
use crate::app::App;

pub const LOGIN_COOKIE: &str = "stockade";

/// With it, no other host of the same domain can set the cookie.
fn secure_prefix(app: &App) -> Option<&'static str> {
    app.url.starts_with("https:").then_some("__Host-")
}

pub fn cookie<'h>(app: &App, headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    let start = format!("{}{name}=", secure_prefix(app).unwrap_or_default());
    let lines = headers.get_all(COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(&start))
}

pub fn set_cookie(app: &App, name: &str, value: &str, life: Duration) -> [(HeaderName, String); 1] {
    let (prefix, secure) = secure_prefix(app).map_or(("", ""), |prefix| (prefix, "; Secure"));
    [(
        SET_COOKIE,
        format!("{prefix}{name}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life.as_secs()),
    )]
}
