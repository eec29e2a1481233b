//! What Codex keeps outside its settings: its rules for commands, and its login.

use std::fs;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use broker::StoredLogin;
use ipc::PLACEHOLDER;
use serde_json::json;

use super::home::PrivateHome;

const RULES: &str = ".codex/rules";
/// Codex adds its own "don't ask again" to `default.rules`, so the user's files go by other names.
const HOSTS_RULES: &str = "host-";
const LOGIN: &str = ".codex/auth.json";
/// A login that was made inside, while the host's is brokered.
const OWN_LOGIN: &str = "auth.own.json";
const ACCOUNT_CLAIM: &str = "https://api.openai.com/auth";

pub fn copy_rules(folder: &Path, home: &PrivateHome) -> io::Result<()> {
    let mut current = Vec::new();
    for entry in fs::read_dir(folder.join("rules")).into_iter().flatten().flatten() {
        let name = Path::new(RULES).join(format!("{HOSTS_RULES}{}", entry.file_name().to_string_lossy()));
        if name.extension().is_some_and(|kind| kind == "rules") {
            // A rule that allows one command quotes all of it.
            let is_harmless = |line: &&str| {
                !(line.contains("\"allow\"") && (policy::holds_a_secret(line) || workspace::dotenv::looks_random(line)))
            };
            let text = profiles::read_text(&entry.path())?;
            home.write(&name, String::from_iter(text.split_inclusive('\n').filter(is_harmless)).as_bytes())?;
            current.push(home.path.join(name));
        }
    }
    let is_stale = |path: &&std::path::PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(HOSTS_RULES.as_bytes()))
            && !current.contains(path)
    };
    workspace::children(&home.path.join(RULES))
        .unwrap_or_default()
        .iter()
        .filter(is_stale)
        .try_for_each(|path| workspace::remove_tree(path))
}

/// Codex takes a subscription only from its file. `brokered` has the host's login and its placeholder.
pub fn place_login(brokered: Option<(StoredLogin, &str)>, home: &PrivateHome) -> io::Result<()> {
    let name = Path::new(LOGIN);
    let is_stand_in =
        home.read(name).map(|content| String::from_utf8_lossy(&content).contains(&format!("{PLACEHOLDER}-for-codex")));
    let Some((login, placeholder)) = brokered else {
        if is_stand_in == Some(true) && home.rename(&name.with_file_name(OWN_LOGIN), "auth.json").is_err() {
            return workspace::remove_tree(&home.path.join(name));
        }
        return Ok(());
    };
    if is_stand_in == Some(false) {
        home.rename(name, OWN_LOGIN)?;
    }
    // It reads the plan and the account from the identity token, and checks no signature.
    let claims = login.claims("/tokens/id_token").unwrap_or_default();
    let claims = json!({"email": claims["email"], ACCOUNT_CLAIM: claims[ACCOUNT_CLAIM]});
    let encoded = |part: serde_json::Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let stand_in = json!({
        "auth_mode": "chatgpt",
        "tokens": {
            "id_token": format!("{}.{}.{PLACEHOLDER}", encoded(json!({"alg": "none"})), encoded(claims)),
            "access_token": placeholder,
            "refresh_token": format!("{PLACEHOLDER}-for-codex"),
            "account_id": login.json["tokens"]["account_id"],
        },
        "last_refresh": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
    });
    home.write(name, stand_in.to_string().as_bytes())
}
