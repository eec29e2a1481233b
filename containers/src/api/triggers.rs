//! Finds an image's `ONBUILD` steps, which a build would run without their being in its Dockerfile.

use std::fs;
use std::io::{self, Read};

use serde_json::Value;

use super::images::bare;
use crate::Containers;
use crate::engine::EngineName;
use crate::error::Result;
use crate::state::texts;

/// Has an empty file for each image that has none. An id is the digest of the settings, so that stays true.
const KNOWN: &str = "no-onbuild";
const MAX_SETTINGS: u64 = 16 << 20;

impl Containers {
    /// `image` is what the engine says of it. Podman does not say this, so there the whole image is read, once.
    pub(crate) fn has_triggers(&self, image: &Value) -> Result<bool> {
        let (engine, id) = (self.engine()?, bare(&image["Id"]));
        let folder = self.settings.shared_folder.join(KNOWN);
        if engine.name == EngineName::Docker || folder.join(id).exists() {
            return Ok(!texts(&image["Config"]["OnBuild"]).is_empty());
        }
        let mut verdict = None;
        for entry in tar::Archive::new(engine.get(&format!("/images/{id}/get")).send()?.body).entries()? {
            let entry = entry?;
            if entry.path()?.extension() == Some("json".as_ref()) && entry.path()?.as_os_str() != "manifest.json" {
                let is_whole = entry.size() <= MAX_SETTINGS;
                verdict = Some(!is_whole || may_have_triggers(&io::read_to_string(entry.take(MAX_SETTINGS))?));
                break;
            }
        }
        if verdict == Some(false) {
            fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(id), ""))?;
        }
        Ok(verdict != Some(false))
    }
}

/// It looks at the text, since Go takes a key in any case, spelled with escapes, or given twice.
fn may_have_triggers(settings: &str) -> bool {
    let text = String::from_iter(settings.split_ascii_whitespace()).replace("\\\\", "").to_ascii_lowercase();
    let is_empty = |rest: &str| rest.starts_with("null") || rest.starts_with("[]");
    ('4'..='7').any(|digit| text.contains(&format!("\\u00{digit}")))
        || !text.split("\"onbuild\":").skip(1).all(is_empty)
}

#[cfg(test)]
mod tests {
    use super::may_have_triggers;

    #[test]
    fn no_spelling_hides_a_trigger() {
        for settings in [r#"{"OnBuild" : ["a"]}"#, r#"{"ONBUILD":["a"],"OnBuild":null}"#, r#"{"\u004fnBuild":["a"]}"#] {
            assert!(may_have_triggers(settings), "{settings}");
        }
        assert!(!may_have_triggers(r#"{"OnBuild": null, "history": "echo \"onbuild\": \\u0041 \u0026\u0026 true"}"#));
    }
}
