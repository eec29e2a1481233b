//! Reads the rule files that apply to a session: the machine's own, then the profile's.

use std::io;
use std::path::Path;

use anyhow::Result;
use policy::{Actor, BUILT_IN_RULES, RuleFile, Rules};
use profiles::{Loaded, read_text};

const MACHINE_RULES: &str = "/etc/stockade/policy.cedar";

pub struct SessionRules {
    /// With no file to validate, the broker loads the built-in rules when it first needs them.
    pub loaded: Option<Rules>,
    pub digest: String,
    /// The name of a file whose rules test what only the watch can tell.
    pub about_commands: Option<String>,
}

impl SessionRules {
    pub fn read(loaded: &Loaded, actor: &Actor) -> Result<Self> {
        let mut files: Vec<RuleFile> = Vec::new();
        let mut add = |path: &Path, place: &dyn Fn() -> String| {
            let problem = |cause| {
                format!("cannot read the rules in {}: {cause}\nMend that file or its permissions.", path.display())
            };
            let text = read_text(path).map_err(|cause| profiles::Error::new(place(), problem(cause)))?;
            if !files.iter().any(|known| known.text == text) {
                files.push(RuleFile { name: path.display().to_string(), text });
            }
            anyhow::Ok(())
        };
        // Rules that are there but out of reach must not pass for none.
        if !Path::new(MACHINE_RULES).symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            add(Path::new(MACHINE_RULES), &|| MACHINE_RULES.to_owned())?;
        }
        for (index, path) in loaded.profile.policy.files.iter().enumerate() {
            add(path, &|| loaded.place(&["policy", "files", &index.to_string()]))?;
        }
        let texts: Vec<&str> =
            [BUILT_IN_RULES].into_iter().chain(files.iter().map(|file| file.text.as_str())).collect();
        let ask = &loaded.profile.review.ask;
        let loaded = (!files.is_empty() || !ask.is_empty()).then(|| Rules::load(&files, actor, ask)).transpose()?;
        let marks = ["has command", "has watch", "\"command\"", "\"source\""];
        let about_commands =
            files.iter().find(|file| marks.iter().any(|mark| file.text.contains(mark))).map(|file| file.name.clone());
        Ok(Self { loaded, about_commands, digest: ledger::digest(texts.join("\0").as_bytes()) })
    }

    pub fn into_rules(self, actor: &Actor) -> Result<Rules> {
        Ok(self.loaded.map_or_else(|| Rules::load(&[], actor, &[]), Ok)?)
    }
}
