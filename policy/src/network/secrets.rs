//! Knows the calls whose reply is a further credential, or a stored secret. All names here are in lower case.

use crate::Http;
use crate::network::request_path::PathReading;

/// A POST to a path that ends in one of these makes a token or a key, or lets the caller's own key in.
#[rustfmt::skip]
const MINTING_POSTS: &[&str] = &[
    // OAuth and Kubernetes.
    "token", "access_token", "oauth2",
    // GitHub, GitLab, Gitea and package registries.
    "tokens", "access_tokens", "personal_access_tokens", "impersonation_tokens", "deploy_tokens", "authorizations",
    "keys", "deploy_keys", "registration-token", "remove-token", "generate-jitconfig", "rotate", "pats",
    "api_keys", "api-keys", "apikeys", "triggers", "reset_registration_token", "reset_authentication_token",
    // Google.
    "generateaccesstoken", "generateidtoken", "signjwt", "signblob", "hmackeys",
    // Azure.
    "listkeys", "regeneratekey", "listcredentials", "listsecrets", "listconnectionstrings", "listaccountsas",
    "listservicesas", "listclusteradmincredential", "listclusterusercredential", "addpassword", "addkey",
];

/// Where a container registry trades a login for a token, even for a GET.
const REGISTRY_LOGINS: &[&str] = &["/token", "/v2/token", "/v2/auth", "/jwt/auth", "/oauth2/token", "/service/token"];

/// Beneath Vault's `/v1/`, anywhere in the path.
const IN_VAULT: &[&str] = &["/auth/token/create", "/creds/", "/static-creds/", "/sts/", "/secret-id"];

/// The ends of paths, with any method.
#[rustfmt::skip]
const SECRET_PATHS: &[&str] = &[
    "/runners/registration-token", "/sts/exchange", "/keys:upload", "/user/runners", "/token/scoped",
    // AWS's REST services.
    "/v1/authorization-token", "/federation/credentials", "/accessgrantsinstance/dataaccess",
    "/assume-role-for-pod-identity", "/keys-and-certificate", "/gettemporarygluetablecredentials",
    "/gettemporarygluepartitioncredentials",
];

pub(crate) fn are_returned_by(http: &Http) -> bool {
    let path = http.path.canonical(PathReading::Loose).to_lowercase();
    let query = form_urlencoded::parse(http.query.as_deref().unwrap_or_default().as_bytes());
    let query: Vec<_> = query.map(|(name, value)| (name.to_lowercase(), value.to_lowercase())).collect();
    let values = |wanted: &'static str| query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value);

    let path = path.trim_end_matches('/');
    let is_in_key_vault = path.starts_with("/secrets/") && values("api-version").next().is_some();
    is_secret_path(&http.method, path) || is_in_key_vault || values("comp").any(|part| part == "userdelegationkey")
}

fn is_secret_path(method: &str, path: &str) -> bool {
    // Google puts the verb after a colon, and GitLab takes a format after a dot.
    let last = path.rsplit(['/', ':']).next().unwrap_or_default();
    let last = last.strip_suffix(".json").unwrap_or(last);
    (method == "POST" && MINTING_POSTS.contains(&last))
        || REGISTRY_LOGINS.contains(&path)
        || SECRET_PATHS.iter().any(|end| path.ends_with(end))
        || (path.starts_with("/v1/") && IN_VAULT.iter().any(|part| path.contains(part)))
        || (path.contains("/secrets/") && path.ends_with(":access"))
}
