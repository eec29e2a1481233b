//! Secret files that are also a tool's settings. A mask would stop the tool, so the session gets a stand-in that holds
//! only what an allow-list lets through.

use std::path::Path;

use profiles::DotenvEntry;
use serde_json::Value;

use crate::dotenv;
use crate::logins::without_logins;
use crate::nofollow::read;

const MAX_SIZE: u64 = 1 << 20;

/// Beside these, a switch or a number enters under any key but a login's.
#[rustfmt::skip]
const NPM_KEYS: &[&str] = &[
    "registry", "access", "audit-level", "before", "cache", "cafile", "disturl", "hoist-pattern", "include",
    "install-strategy", "link-workspace-packages", "loglevel", "message", "modules-dir", "node-linker", "node-options",
    "node-version", "omit", "package-import-method", "prefix", "public-hoist-pattern", "resolution-mode", "runtime",
    "save-prefix", "save-workspace-protocol", "scope", "script-shell", "store-dir", "tag", "tag-version-prefix", "target",
    "use-node-version", "virtual-store-dir",
];

#[rustfmt::skip]
const YARN_KEYS: &[&str] = &[
    "nodeLinker", "yarnPath", "npmRegistryServer", "npmPublishRegistry", "cacheFolder", "compressionLevel",
    "defaultSemverRangePrefix", "nmMode", "nmHoistingLimits", "path", "spec",
];

const COMPOSER_LOGINS: &[&str] =
    &["http-basic", "bearer", "github-oauth", "gitlab-oauth", "gitlab-token", "bitbucket-oauth", "forgejo-token"];

const DOCKER_KEYS: &[&str] = &["currentContext", "detachKeys", "experimental", "imagesFormat", "psFormat"];

/// Where the state is kept, for each of the usual backends.
#[rustfmt::skip]
const TERRAFORM_KEYS: &[&str] = &[
    "type", "lineage", "terraform_version", "path", "workspace_dir", "bucket", "key", "prefix", "region", "profile", "acl",
    "workspace_key_prefix", "dynamodb_table", "kms_key_id", "role_arn", "session_name", "endpoint", "s3", "dynamodb",
    "sts", "iam", "resource_group_name", "storage_account_name", "container_name", "subscription_id", "tenant_id",
    "client_id", "environment", "impersonate_service_account", "address", "lock_address", "unlock_address", "lock_method",
    "unlock_method", "update_method", "scheme", "hostname", "organization", "project", "name", "tags", "namespace",
    "schema_name", "secret_suffix",
];

/// What a session sees of a secret file.
pub enum SecretView {
    Nothing,
    StandIn(Vec<u8>),
    /// It holds no secret after all.
    Whole,
}

/// The file's lines or values, and those of its stand-in. `None` if it cannot be understood.
type StandInFilter = fn(&str) -> Option<[String; 2]>;

pub fn shown(path: &Path) -> SecretView {
    let filtered = || filter_for(path)?(&encoding_rs::UTF_8.decode(&read(path, MAX_SIZE).ok()?).0);
    match filtered() {
        None => SecretView::Nothing,
        Some([real, stand_in]) if real == stand_in => SecretView::Whole,
        Some([_, stand_in]) => SecretView::StandIn(stand_in.into()),
    }
}

/// Whether a file of this name is settings first of all, which a session may therefore make.
pub fn is_settings(path: &Path) -> bool {
    filter_for(path).is_some()
}

fn filter_for(path: &Path) -> Option<StandInFilter> {
    let name = path.file_name()?.to_str()?;
    Some(match name {
        ".npmrc" => npmrc,
        ".yarnrc.yml" => yarnrc,
        "auth.json" => composer,
        _ if dotenv::is_dotenv(path) && name.starts_with('.') => env_file,
        _ if dotenv::is_dotenv(path) => named_env_file,
        _ if path.ends_with(".docker/config.json") => |text| json(text, DOCKER_KEYS),
        _ if path.ends_with(".terraform/terraform.tfstate") => |text| json(text, TERRAFORM_KEYS),
        _ => return None,
    })
}

fn npmrc(text: &str) -> Option<[String; 2]> {
    let allowed = |line: &&str| {
        let (key, value) = line.split_once('=')?;
        let (key, value) = (key.trim(), value.trim());
        // Such as `@scope:registry`, `//host/:_authToken` and `omit[]`.
        let name = key.rsplit(':').next()?.trim_end_matches("[]");
        let names_a_variable = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).is_some_and(is_name);
        let enters = NPM_KEYS.contains(&name) || names_a_variable || (is_plain(value) && !name.starts_with('_'));
        (enters && !key.starts_with(['#', ';'])).then(|| without_login(line))
    };
    let lines = settings_in(text);
    Some([joined(&lines), joined(lines.iter().filter_map(allowed))])
}

/// Its other settings nest in many ways, so it is filtered only if it has a login.
fn yarnrc(text: &str) -> Option<[String; 2]> {
    let allowed = |line: &str| {
        let (start, value) = line.split_once(": ").or_else(|| Some((line.trim_end().strip_suffix(':')?, "")))?;
        let key = start.trim_start_matches([' ', '-']);
        let value = value.trim();
        let enters = value.is_empty() || YARN_KEYS.contains(&key) || (is_plain(value) && !key.starts_with("npmAuth"));
        (enters && !key.starts_with('#')).then(|| without_login(line))
    };
    let is_login = |line: &str| (line.contains("npmAuth") && !line.contains("${")) || without_login(line) != line;
    Some([text.into(), if text.lines().any(is_login) { joined(text.lines().filter_map(allowed)) } else { text.into() }])
}

/// Translations and fixtures have this name too.
fn composer(text: &str) -> Option<[String; 2]> {
    let holds_logins = COMPOSER_LOGINS.iter().any(|key| text.contains(&format!("\"{key}\"")));
    if holds_logins { json(text, &[]) } else { Some(Default::default()) }
}

/// A `.env` has a stand-in even if it holds no secret today, so that no session changes it.
fn env_file(text: &str) -> Option<[String; 2]> {
    Some([String::from("\0"), dotenv::stand_in(&DotenvEntry::parse(text.as_bytes()), |_| None)])
}

/// Such as `ci.env`, which may be no secret at all.
fn named_env_file(text: &str) -> Option<[String; 2]> {
    env_file(text).map(|[_, stand_in]| [joined(settings_in(text)), stand_in])
}

/// A text under any other key becomes `null`.
fn json(text: &str, keys: &[&str]) -> Option<[String; 2]> {
    fn filtered(value: &Value, is_allowed: bool, keys: &[&str]) -> Value {
        match value {
            Value::String(text) if is_allowed || text.is_empty() => without_login(text).into(),
            Value::String(_) => Value::Null,
            Value::Array(items) => items.iter().map(|item| filtered(item, is_allowed, keys)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| (key, filtered(field, keys.contains(&key.as_str()), keys))).collect()
            }
            plain => plain.clone(),
        }
    }
    let real = serde_json::from_str(text).ok()?;
    Some([format!("{real:#}\n"), format!("{:#}\n", filtered(&real, false, keys))])
}

/// Its lines, less the blank ones and the comments that are plainly prose.
fn settings_in(text: &str) -> Vec<&str> {
    let is_prose = |line: &str| {
        let is_word = |word: &str| word.len() < 12 || !word.contains(char::is_numeric);
        line.starts_with(['#', ';']) && !line.contains(['=', ':']) && line.split_whitespace().all(is_word)
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !is_prose(line)).collect()
}

fn joined(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("{}\n", line.as_ref())).collect()
}

fn without_login(text: &str) -> String {
    String::from_utf8_lossy(&without_logins(text.as_bytes())).into_owned()
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_plain(value: &str) -> bool {
    let is_small_number = value.len() <= 6 && value.bytes().all(|byte| byte.is_ascii_digit());
    is_small_number || ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
