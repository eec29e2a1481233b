//! Azure Resource Manager. A path is pairs of a type and a name, and a POST adds an action to it.

use serde_json::Value;

use crate::Operation;
use crate::protocols::batch::{self, InnerRequest};
use crate::protocols::class::Class;
use crate::protocols::{RequiredInput, Subject, contains_word, malformed};

/// Azure sends a list as a POST because it holds secrets. These are the ones that do not.
const READING_ACTIONS: &str =
    "checkNameAvailability checkResourceName validate whatIf exportTemplate calculateTemplateHash
    query queryResults forecast summarize resources resourceChanges resourceChangeDetails resourcesHistory
    listUsages listSkus listEffectiveRoutes effectiveRouteTable effectiveNetworkSecurityGroups getEntities";
/// Anywhere in the name of an action.
const YIELDING: [&str; 11] = [
    "list",
    "key",
    "secret",
    "credential",
    "password",
    "token",
    "sas",
    "connectionstring",
    "publishxml",
    "getaccess",
    "callbackurl",
];
/// Types that a GET returns a secret of.
const HOLD_SECRETS: &str = "sharedKey agentRegistrationInformation hostRuntime publishingCredentials";
const DESTROYING: [&str; 5] = ["delete", "purge", "reimage", "flush", "restoreblobranges"];

const CONTROL_PROVIDERS: &str = "Microsoft.Authorization Microsoft.ManagedIdentity Microsoft.ManagedServices
    Microsoft.Management Microsoft.Security Microsoft.AAD";
const CONTROL_TYPES: &str =
    "accessPolicies authorizationRules firewallRules firewallPolicies azureFirewalls securityRules
    networkSecurityGroups virtualNetworkRules networkRuleSets administrators sqlRoleAssignments sqlRoleDefinitions
    localUsers immutabilityPolicies diagnosticSettings";
const DEPLOYING_TYPES: &str =
    "deployments deploymentStacks sites staticSites containerApps containerGroups managedClusters
    virtualMachines virtualMachineScaleSets";
/// What a deployment deletes by, in its `properties`.
const DELETING_SETTINGS: [(&str, &str); 3] =
    [("mode", "complete"), ("resources", "delete"), ("resourceGroups", "delete")];

pub fn derive(subject: &Subject<'_>) -> Result<Vec<Operation>, RequiredInput> {
    if subject.http.path.normalized() != "/batch/" || subject.is_read() {
        return one(subject);
    }
    let inner = |request: &Value| {
        let field = |name| crate::strict_json::field(request, name).map_err(malformed);
        let (method, content) = (field("httpMethod")?.as_str(), field("content")?);
        let url = match (field("url")?, field("relativeUrl")?) {
            (Value::String(url), Value::Null) | (Value::Null, Value::String(url)) => Some(url),
            _ => None,
        };
        let (method, url) =
            method.zip(url).ok_or_else(|| malformed("each request of its batch has a method and one URL"))?;
        InnerRequest::new(method, url, if content.is_null() { Vec::new() } else { content.to_string().into() })
    };
    let body = subject.parameters()?;
    let requests = crate::strict_json::field(&body, "requests").map_err(malformed)?;
    let requests: Result<Vec<_>, _> = requests.as_array().into_iter().flatten().map(inner).collect();
    batch::derive_each(subject, &requests?, one)
}

fn one(subject: &Subject<'_>) -> Result<Vec<Operation>, RequiredInput> {
    let normalized = subject.http.path.normalized();
    let path = Vec::from_iter(normalized.split('/').filter(|name| !name.is_empty()));
    // The last provider's resource is the one that is acted on. Those before it are its scope.
    let start = (0..path.len().saturating_sub(1)).step_by(2).rfind(|at| path[*at] == "providers");
    let (provider, rest) = start.map_or(("", &path[..]), |at| (path[at + 1], &path[at + 2..]));
    let types = Vec::from_iter(rest.iter().step_by(2).copied());
    let has_type = |words| types.iter().any(|name| contains_word(words, name));
    let (method, last) = (subject.http.method.as_str(), path.last().copied().unwrap_or_default());
    let is_action = method == "POST";
    let is_control = contains_word(CONTROL_PROVIDERS, provider) || has_type(CONTROL_TYPES);
    let class = match (provider, &types[..]) {
        _ if has_type(HOLD_SECRETS) => Class::Secret,
        _ if subject.is_read() => Class::Read,
        // A resource may have any name, so an action counts only where a type would stand.
        _ if is_action && types.last() == Some(&last) && contains_word(READING_ACTIONS, last) => Class::Read,
        _ if is_action && YIELDING.iter().any(|part| last.contains(part)) => Class::Secret,
        ("microsoft.keyvault", [.., "secrets"]) => Class::SetSecret,
        _ if is_control => Class::Control,
        ("microsoft.resources", ["tags"]) => Class::Write,
        _ if method == "DELETE" || (is_action && DESTROYING.iter().any(|part| last.contains(part))) => Class::Delete,
        // Its rules expire blobs.
        ("microsoft.storage", [.., "managementpolicies"]) => Class::Delete,
        ("", ["subscriptions", "resourcegroups"]) if !is_action => Class::Write,
        _ if !is_action && has_type(DEPLOYING_TYPES) => Class::Deploy,
        _ => Class::Unknown,
    };
    let parameters = if class.needs_parameters() { subject.parameters()? } else { Value::Null };
    let sets_only_tags = || parameters.as_object().is_some_and(|fields| fields.keys().eq(["tags"]));
    let class = match class {
        Class::Deploy if deletes_the_rest(&parameters) => Class::Delete,
        Class::Deploy | Class::Unknown if method == "PATCH" && sets_only_tags() => Class::Write,
        class => class,
    };
    let name = format!("{method} {}", [&[provider][..], &types].concat().join("/").trim_start_matches('/'));
    Ok(vec![class.with_arguments(class.operation("azure", &name, subject.url()), parameters)])
}

/// Whether a deployment removes each resource that its template lacks.
fn deletes_the_rest(body: &Value) -> bool {
    fn field<'v>(object: &'v Value, name: &str) -> &'v Value {
        let found = object.as_object().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map_or(&Value::Null, |(_, value)| value)
    }
    let properties = field(body, "properties");
    [properties, field(properties, "actionOnUnmanage")].iter().any(|settings| {
        DELETING_SETTINGS
            .iter()
            .any(|(name, word)| field(settings, name).as_str().is_some_and(|value| contains_word(word, value.trim())))
    })
}
