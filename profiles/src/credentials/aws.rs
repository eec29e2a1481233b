//! `kind = "aws"`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Kind, is_word};
use crate::error::{Found, require};
use crate::{ServiceUrl, Span};

const SHORTEST_TTL: Duration = Duration::from_mins(15);
const MAX_TTL: Duration = Duration::from_hours(12);

/// A role's temporary keys, narrowed by a session policy.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    /// The ARN of the role to assume.
    pub role: String,
    /// The session policy. The credential can do only what both this and the role allow.
    allow: Vec<Statement>,
    /// Session tags, which policies see as `aws:PrincipalTag`.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    /// Who CloudTrail should name behind the role.
    pub source_identity: Option<String>,
    /// Assume the role from this profile of your own AWS login, such as `default`, and not with an identity token.
    pub login: Option<String>,
    /// With `login`, for a role that demands one.
    pub external_id: Option<String>,
    /// The audience of the identity token. By default `sts.amazonaws.com`.
    audience: Option<String>,
    /// By default `us-east-1`.
    region: Option<String>,
    /// The token service, if it is not the region's.
    pub endpoint: Option<ServiceUrl>,
    /// A PEM file of the authorities to trust for the token service, instead of the system's.
    ca: Option<PathBuf>,
    /// From `15m`, the default, to `12h`.
    ttl: Option<Span>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `actions` and `resources`")]
struct Statement {
    actions: Vec<String>,
    resources: Vec<String>,
}

impl Aws {
    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }

    pub fn ttl(&self) -> Duration {
        self.ttl.map_or(SHORTEST_TTL, |ttl| ttl.0)
    }

    pub fn session_policy(&self) -> serde_json::Value {
        let statement =
            |allow: &Statement| json!({"Effect": "Allow", "Action": allow.actions, "Resource": allow.resources});
        json!({"Version": "2012-10-17", "Statement": self.allow.iter().map(statement).collect::<Vec<_>>()})
    }

    fn check_policy(&self) -> Found {
        let complete = self.allow.iter().all(|allow| !allow.actions.is_empty() && !allow.resources.is_empty());
        let advice = "`allow` grants nothing\nGive each entry some `actions` and `resources`.";
        require(complete && !self.allow.is_empty(), "allow", advice)?;
        let is_action = |action: &String| {
            action == "*"
                || action.split_once(':').is_some_and(|(service, name)| is_word(service, "-") && is_word(name, "*?-_"))
        };
        let advice = "an action is a service and a name\nWrite each like \"s3:GetObject\".";
        require(self.allow.iter().flat_map(|allow| &allow.actions).all(is_action), "allow", advice)?;
        let is_resource = |name: &String| {
            (name == "*" || name.starts_with("arn:")) && name.chars().all(|c| (' '..='\u{ff}').contains(&c))
        };
        let advice = "a resource is an ARN or *, in Latin-1\nWrite each like \"arn:aws:s3:::builds/agent/*\".";
        require(self.allow.iter().flat_map(|allow| &allow.resources).all(is_resource), "allow", advice)?;
        let length = self.session_policy().to_string().chars().count();
        let advice =
            format!("the session policy has {length} characters, and AWS takes 2048\nShorten `allow` with wildcards.");
        require(length <= 2048, "allow", &advice)
    }

    fn check_labels(&self) -> Found {
        let fits = |text: &str, most| {
            text.chars().count() <= most && text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
        };
        let keys: BTreeSet<_> = self.tags.keys().map(|key| key.to_lowercase()).collect();
        let are_tags = keys.len() == self.tags.len()
            && keys.len() <= 50
            && keys.iter().all(|key| !key.is_empty() && !key.starts_with("aws:") && fits(key, 128))
            && self.tags.values().all(|value| fits(value, 256));
        let advice = "AWS takes 50 tags, with keys of 128 characters and values of 256\n\
            Use letters, digits, spaces and _.:/=+-@. No key may start with aws: or differ from another only in case.";
        require(are_tags, "tags", advice)?;
        let is_name = |name: &str| is_word(name, "_+=,.@-") && (2..=256).contains(&name.len());
        let advice = "AWS would refuse this name\nUse 2 to 256 letters, digits and _+=,.@-";
        require(self.source_identity.as_deref().is_none_or(is_name), "source_identity", advice)
    }
}

impl Kind for Aws {
    fn name(&self) -> &'static str {
        "aws"
    }

    fn check(&self) -> Found {
        let advice = "this is not the ARN of a role\nWrite it like \"arn:aws:iam::123456789012:role/agent\".";
        require(
            self.role.starts_with("arn:") && self.role.contains(":role/") && !self.role.ends_with('/'),
            "role",
            advice,
        )?;
        let is_region = is_word(self.region(), "-") && self.region() == self.region().to_lowercase();
        require(is_region, "region", "this is not a region\nWrite it like \"us-east-1\".")?;
        let advice = "AWS mints credentials for 15 minutes to 12 hours\nChoose a `ttl` in that range.";
        require((SHORTEST_TTL..=MAX_TTL).contains(&self.ttl()), "ttl", advice)?;
        let advice = "this is not a profile of the AWS CLI\nName one, such as \"default\".";
        require(self.login.as_deref().is_none_or(|name| !name.is_empty()), "login", advice)?;
        let advice = "only a role assumed from your own login takes this\nAdd `login`, or remove it.";
        require(self.external_id.is_none() || self.login.is_some(), "external_id", advice)?;
        let is_id = |id: &str| is_word(id, "_+=,.@:/-") && (2..=1224).contains(&id.len());
        let advice = "AWS would refuse this id\nUse 2 to 1224 letters, digits and _+=,.@:/-";
        require(self.external_id.as_deref().is_none_or(is_id), "external_id", advice)?;
        self.check_policy().and_then(|()| self.check_labels())
    }

    fn summary(&self) -> String {
        let means = self.login.as_ref().map_or("identity".into(), |name| format!("AWS login `{name}`"));
        format!("a credential for {}, minted with your {means},", self.role)
    }

    fn identity_audience(&self) -> Option<String> {
        self.login.is_none().then(|| self.audience.as_deref().unwrap_or("sts.amazonaws.com").to_owned())
    }

    fn adds_claims(&self) -> bool {
        self.login.is_none() && (!self.tags.is_empty() || self.source_identity.is_some())
    }

    fn ca(&self) -> Option<&PathBuf> {
        self.ca.as_ref()
    }
}
