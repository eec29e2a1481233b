//! How the user's own git would sign, and as whom.

use super::setting::{Setting, is_true};

/// Each holds the last value that a file of the user's gives it.
#[derive(Clone, Default)]
pub struct SigningSettings {
    pub signs_commits: bool,
    pub signs_tags: bool,
    pub signs_annotated_tags: bool,
    /// `openpgp`, `x509` or `ssh`.
    pub format: String,
    pub program: String,
    pub key: Option<String>,
    /// The committer's name and address.
    pub identity: [Option<String>; 2],
}

impl SigningSettings {
    pub(super) fn of(settings: &[Setting]) -> Self {
        let find = |section: &str, subsection: Option<&str>, key: &str| {
            let is_it =
                |own: &&Setting| own.is(section, key) && own.subsection.as_deref() == subsection.map(str::as_bytes);
            settings.iter().rfind(is_it)
        };
        let text = |section: &str, subsection: Option<&str>, key: &str| {
            Some(String::from_utf8_lossy(find(section, subsection, key)?.value.as_ref()?).into_owned())
        };
        let is_on = |section, key| find(section, None, key).is_some_and(|own| own.value.as_deref().is_none_or(is_true));
        let format = text("gpg", None, "format").unwrap_or("openpgp".into());
        let program = text("gpg", Some(&format), "program").unwrap_or_else(|| match format.as_str() {
            "ssh" => "ssh-keygen".into(),
            "x509" => "gpgsm".into(),
            _ => text("gpg", None, "program").unwrap_or("gpg".into()),
        });
        let part = |key: &str| {
            let from_variable = std::env::var(format!("GIT_COMMITTER_{}", key.to_uppercase())).ok();
            from_variable.or_else(|| text("committer", None, key)).or_else(|| text("user", None, key))
        };
        Self {
            signs_commits: is_on("commit", "gpgsign"),
            signs_tags: is_on("tag", "gpgsign"),
            signs_annotated_tags: is_on("tag", "forcesignannotated"),
            key: text("user", None, "signingkey"),
            identity: ["name", "email"].map(part),
            format,
            program,
        }
    }
}
