//! A person's login at the team's OpenID Connect provider: the code flow, with PKCE.
//! One random secret in the browser's cookie gives the state, the nonce and the verifier, so any replica can finish it.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::Value;

use super::{IssuerCache, Person};
use crate::config::LoginProvider;
use crate::error::{Dependency, Forbidden, Result, ServerError};
use crate::fetch::{FetchError, Fetcher};
use crate::site::Site;

fn derived(purpose: &str, secret: &str) -> String {
    ledger::digest(format!("{purpose} {secret}").as_bytes())
}

fn form(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

fn callback(site: &Site) -> String {
    format!("{}/login/callback", site.url)
}

fn lists(list: &Value, name: &str) -> bool {
    list.as_array().is_some_and(|all| all.iter().any(|one| one == name))
}

fn failed(cause: FetchError) -> ServerError {
    ServerError::Unavailable { what: Dependency::LoginProvider, cause: cause.into() }
}

/// Where to send the browser.
pub async fn begin(site: &Site, issuers: &IssuerCache, provider: &LoginProvider, secret: &str) -> Result<String> {
    let published = issuers.published(&provider.issuer, |_| true).await?;
    let endpoint = published.endpoint("authorization_endpoint").map_err(failed)?;
    // A provider that does not know the scope `groups` refuses the whole login.
    let usual = if lists(&published.discovery["scopes_supported"], "groups") {
        "profile email groups"
    } else {
        "profile email"
    };
    let scopes = provider.scopes.as_ref().map_or(usual.into(), |scopes| scopes.join(" "));
    let challenge = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret.as_bytes());
    let query = form(&[
        ("response_type", "code"),
        ("client_id", &provider.client_id),
        ("redirect_uri", &callback(site)),
        ("scope", &format!("openid {}", scopes.replace("openid", "").trim())),
        ("state", &derived("state", secret)),
        ("nonce", &derived("nonce", secret)),
        ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
        ("code_challenge_method", "S256"),
    ]);
    Ok(format!("{endpoint}{}{query}", if endpoint.contains('?') { '&' } else { '?' }))
}

pub async fn finish(
    site: &Site,
    issuers: &IssuerCache,
    fetcher: &Fetcher,
    provider: &LoginProvider,
    secret: &str,
    state: &str,
    code: &str,
) -> Result<Person> {
    if state != derived("state", secret) {
        return Err(Forbidden::ForeignLogin.into());
    }
    let published = issuers.published(&provider.issuer, |_| true).await?;
    let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let login =
        BASE64_STANDARD.encode(format!("{}:{}", escaped(&provider.client_id), escaped(&provider.client_secret.value)));
    let mut request = Request::post(published.endpoint("token_endpoint").map_err(failed)?)
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let callback = callback(site);
    let mut fields = vec![
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", &callback),
        ("code_verifier", secret),
    ];
    let methods = &published.discovery["token_endpoint_auth_methods_supported"];
    if lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic") {
        fields.extend([("client_id", provider.client_id.as_str()), ("client_secret", &provider.client_secret.value)]);
    } else {
        request = request.header(AUTHORIZATION, format!("Basic {login}"));
    }
    let tokens = fetcher.json(request, form(&fields)).await.map_err(|error| match error {
        FetchError::Refused { status, error, .. } if status.is_client_error() => {
            Forbidden::ProviderRefused { error }.into()
        }
        other => failed(other),
    })?;
    let id_token = tokens["id_token"].as_str().unwrap_or_default();
    let mut claims = issuers.verify(&provider.issuer, None, id_token, &provider.client_id).await?;
    if claims["nonce"] != derived("nonce", secret) {
        return Err(Forbidden::ForeignLogin.into());
    }

    // Some providers keep the token small.
    let groups_claim = provider.groups_claim.as_deref().unwrap_or("groups");
    let is_thin = claim(&claims, groups_claim).is_null() || claims["email_verified"].is_null();
    if let Some(url) = published.endpoint("userinfo_endpoint").ok().filter(|_| is_thin) {
        let request = Request::get(url)
            .header(AUTHORIZATION, format!("Bearer {}", tokens["access_token"].as_str().unwrap_or_default()));
        match fetcher.json(request, String::new()).await {
            Ok(more) => complete(&mut claims, more),
            // Without it, the person belongs to less.
            Err(error) => crate::telemetry::log("userinfo_failed", serde_json::json!({"error": error.to_string()})),
        }
    }
    Ok(person_of(&claims, groups_claim))
}

/// What the signed token says stands. An address and the word on it count only together.
fn complete(claims: &mut Value, more: Value) {
    let is_about_another_address = !claims["email"].is_null() && claims["email"] != more["email"];
    if let (true, Some(known), Value::Object(more)) = (more["sub"] == claims["sub"], claims.as_object_mut(), more) {
        for (name, value) in more.into_iter().filter(|(name, _)| name != "email_verified" || !is_about_another_address)
        {
            known.entry(name).or_insert(value);
        }
    }
}

/// `name` may lead into an object, as Keycloak's `realm_access.roles` does.
fn claim<'c>(claims: &'c Value, name: &str) -> &'c Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, part| &within[part]))
}

fn person_of(claims: &Value, groups_claim: &str) -> Person {
    let text = |name: &str| claims[name].as_str().filter(|text| !text.is_empty());
    let groups = claim(claims, groups_claim);
    let note = "Entra ID has sent none of your groups, since you are in more than 200. An administrator can name you by your \
                address, or have it send only the groups that are assigned to this application.";
    Person {
        id: format!("person:{}", text("sub").unwrap_or_default()),
        name: text("preferred_username").or(text("email")).or(text("sub")).unwrap_or_default().to_owned(),
        groups: groups
            .as_array()
            .into_iter()
            .flatten()
            .chain([groups])
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        is_administrator: false,
        email: verified_email(claims).map(str::to_owned),
        note: claims["_claim_names"].get(groups_claim).map(|_| note.into()),
    }
}

/// Anyone can type an address into a profile, so it counts only if the provider has checked it.
fn verified_email(claims: &Value) -> Option<&str> {
    let is_true = |name: &str| claims[name] == true || claims[name] == "true";
    let (issuer, email) = (claims["iss"].as_str()?, claims["email"].as_str());
    if issuer.starts_with("https://login.microsoftonline.") {
        // It checks no `email`. The name of a tenant's own user is in a domain that the tenant has proved, and a guest's is not.
        let own = claims["preferred_username"].as_str().filter(|name| name.contains('@') && claims["idp"].is_null());
        return email.filter(|_| is_true("xms_edov")).or(own);
    }
    // A private Google account keeps a company's address after its owner has left. Only the company's own have `hd`.
    let is_private = issuer.ends_with("accounts.google.com") && claims["hd"].is_null();
    email.filter(|email| is_true("email_verified") && (!is_private || email.ends_with("@gmail.com")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_counts_only_where_its_provider_vouches_for_it() {
        let (entra, google) = ("https://login.microsoftonline.com/tenant/v2.0", "https://accounts.google.com");
        for (claims, is_member) in [
            (json!({"iss": "https://acme.okta.test", "email": "Ann@Acme.test", "email_verified": true}), true),
            (json!({"iss": "https://id.test/realms/acme", "email": "ann@acme.test", "email_verified": false}), false),
            (json!({"iss": "https://id.test", "preferred_username": "ann@acme.test"}), false),
            (json!({"iss": google, "email": "ann@acme.test", "email_verified": true, "hd": "acme.test"}), true),
            (json!({"iss": google, "email": "ann@acme.test", "email_verified": true}), false),
            (json!({"iss": entra, "preferred_username": "ann@acme.test"}), true),
            (json!({"iss": entra, "preferred_username": "eve@evil.test", "email": "ann@acme.test"}), false),
            (
                json!({"iss": entra, "preferred_username": "ann@acme.test", "idp": "https://sts.windows.net/other/"}),
                false,
            ),
        ] {
            let person = person_of(&claims, "groups");
            assert_eq!([person.is_in("ann@acme.test"), person.is_in("*@acme.test")], [is_member; 2], "{claims}");
            assert!(!person.is_in("*@test") && !person.is_in("bob@acme.test"));
        }
    }

    #[test]
    fn groups_are_found_within_an_object_and_their_absence_is_explained() {
        assert_eq!(
            person_of(&json!({"realm_access": {"roles": ["release"]}}), "realm_access.roles").groups,
            ["release"]
        );
        assert!(person_of(&json!({"_claim_names": {"groups": "src1"}}), "groups").note.is_some());
        assert!(person_of(&json!({"groups": ["release"]}), "groups").note.is_none());
    }
}
