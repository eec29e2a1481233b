//! Reads the rule files that apply to a session: the machine's own, the profile's, then the team's.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use broker::{PolicySet, Team};
use policy::{Actor, RuleFile, Rules};
use profiles::{Loaded, read_text};

const MACHINE_RULES: &str = "/etc/stockade/policy.cedar";

pub struct SessionRules {
    pub book: PolicySet,
    /// Whether there are any beside the built-in ones.
    pub has_files: bool,
}

impl SessionRules {
    /// With a `team`, its server is asked.
    pub fn read(loaded: &Loaded, actor: &Actor, team: Option<&Arc<Team>>) -> Result<Self> {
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
        let (shared, outage) = team.map(Team::rules).transpose()?.unzip();
        outage.iter().flatten().for_each(|notice| crate::output::say(notice));
        let has_files = !files.is_empty() || shared.as_ref().is_some_and(|shared| !shared.is_empty());
        let book = PolicySet::new(files, loaded.profile.review.ask.clone(), actor.clone(), team.cloned().zip(shared))?;
        if has_files {
            for warning in book.rules().map_err(anyhow::Error::msg)?.warnings() {
                crate::output::say(&format!("note: {warning}"));
            }
        }
        Ok(Self { book, has_files })
    }

    pub fn into_rules(self) -> Result<Arc<Rules>> {
        self.book.rules().map_err(anyhow::Error::msg)
    }
}
