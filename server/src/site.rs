//! The configuration as it is now, and what follows from it. A reload replaces it whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use ledger::SigningKey;
use ledger::wire::TeamRules;

use crate::config::ServerConfig;

pub struct Site {
    pub config: ServerConfig,
    /// With no slash at the end.
    pub url: String,
    pub decision_key: Arc<SigningKey>,
    /// What each project's sessions get, signed.
    pub rules: BTreeMap<String, TeamRules>,
}

impl Site {
    pub fn new(config: ServerConfig, url: String, decision_key: Arc<SigningKey>) -> Self {
        let rules = config.projects.iter().map(|(name, project)| {
            let mut rules = TeamRules {
                files: project.rule_files.clone(),
                offline_seconds: project.offline_for().as_secs(),
                key: decision_key.public(),
                profiles: project.loaded_profiles.clone(),
                signature: None,
            };
            rules.signature = Some(decision_key.sign(rules.signed_text(name).as_bytes()));
            (name.clone(), rules)
        });
        Self { rules: rules.collect(), config, url, decision_key }
    }
}
