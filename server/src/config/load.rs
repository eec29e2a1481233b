//! Reads the configuration and all that it names, so that a mistake stops the start.

use std::path::Path;
use std::time::Duration;

use policy::{Actor, RuleFile, Rules};
use profiles::{SecretSource, Server, ServiceUrl, read_text};

use super::{Config, Project, Secret, Workload};

const VERSION: u32 = 1;
const SECOND: Duration = Duration::from_secs(1);
const YEAR: Duration = Duration::from_hours(365 * 24);

/// Each `Err` starts with the key at fault.
type Checked = Result<(), String>;

fn require(holds: bool, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(problem.to_owned()) }
}

fn read(path: &Path) -> Result<String, String> {
    read_text(path)
        .map_err(|cause| format!("cannot read {}: {cause}\nMend that file, or name another.", path.display()))
}

impl Config {
    /// Paths are relative to the file.
    pub fn load(path: Option<&Path>) -> Result<Self, String> {
        let (text, place) = (path.map(read).transpose()?.unwrap_or_default(), path.unwrap_or(Path::new("")));
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("{}:{}: {}", place.display(), before.matches('\n').count() + 1, error.message())
        })?;
        config.prepare(place.parent().unwrap_or(place)).map_err(|problem| format!("{}: {problem}", place.display()))?;
        Ok(config)
    }

    fn prepare(&mut self, folder: &Path) -> Checked {
        require(
            self.version.is_none_or(|version| version == VERSION),
            "version: this Stockade reads version 1\nUpgrade it.",
        )?;
        let has_path = |url: &ServiceUrl| url.as_str().matches('/').count() > 2;
        require(!self.url.as_ref().is_some_and(has_path), "url: it has a path\nGive the server a host of its own.")?;
        require(self.url.is_some() || !self.behind_proxy, "url: a proxy needs it\nSay where users reach the server.")?;
        for (key, span) in [("login_lasts", self.login_lasts()), ("rotate_keys", self.rotate_keys())] {
            require(
                (SECOND..=YEAR).contains(&span),
                &format!("{key}: it is out of range\nChoose from a second to a year."),
            )?;
        }
        require(
            self.retention.is_none_or(|span| span.0 >= SECOND),
            "retention: it would keep nothing\nTo keep all, leave it out.",
        )?;
        require(self.requests_per_second() > 0, "requests_per_second: it would let nothing in\nRaise it.")?;
        let of_tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        of_tls.chain(&mut self.ca).for_each(|path| *path = folder.join(&path));
        if let Some(provider) = &mut self.login {
            provider.client_secret.read(folder).map_err(|problem| format!("login.client_secret: {problem}"))?;
        }
        if self.projects.is_empty() {
            self.projects.insert(Server::DEFAULT_PROJECT.into(), Project::default());
        }
        self.projects.iter_mut().try_for_each(|(name, project)| {
            require(Server::is_name(name), &format!("projects: {name:?} is no name\nUse letters, digits, - and _."))?;
            project.prepare(folder).map_err(|problem| format!("projects.{name}.{problem}"))
        })
    }
}

impl Project {
    fn prepare(&mut self, folder: &Path) -> Checked {
        for (name, workload) in &mut self.workloads {
            require(Server::is_name(name), &format!("workloads: {name:?} is no name\nUse letters, digits, - and _."))?;
            workload.prepare(folder).map_err(|problem| format!("workloads.{name}: {problem}"))?;
        }
        for (index, entry) in self.authority.iter().enumerate() {
            require(
                !self.authority[..index].iter().any(|earlier| earlier.shadows(entry)),
                &format!(
                    "authority: entry {} never counts, since an earlier one matches all that it does\nMove it up.",
                    index + 1
                ),
            )?;
            let lengths = [
                entry.verbs.as_ref().map(Vec::len),
                entry.kinds.as_ref().map(Vec::len),
                entry.environments.as_ref().map(Vec::len),
            ];
            require(
                !lengths.contains(&Some(0)),
                "authority: an empty list matches nothing\nTo match anything, leave it out.",
            )?;
            let advice = "authority: an entry needs a group, and from 1 to 10 approvals\nName who decides.";
            require(!entry.groups.is_empty() && (1..=10).contains(&entry.approvals.unwrap_or(1)), advice)?;
        }
        for rule in &self.tokens {
            let is_for_someone = !(rule.workloads.is_empty() && rule.groups.is_empty());
            require(is_for_someone, "tokens: a rule is for nobody\nGive it `workloads` or `groups`.")?;
            if let Some(name) = rule.workloads.iter().find(|name| !self.workloads.contains_key(*name)) {
                return Err(format!("tokens: the project has no workload `{name}`\nAdd it under `workloads`."));
            }
            require(
                !rule.subject("", "").contains(['{', '}']),
                "tokens: a subject has an unknown part\nUse {project} and {caller}.",
            )?;
            let advice = "tokens: `ttl` is out of range\nChoose from a second to an hour.";
            require((SECOND..=Duration::from_hours(1)).contains(&rule.ttl()), advice)?;
        }
        require(
            (SECOND..=YEAR).contains(&self.offline_for()),
            "offline_for: it is out of range\nChoose from a second to a year.",
        )?;
        if let Some(hook) = &mut self.webhook {
            hook.url.read(folder).and(hook.secret.read(folder)).map_err(|problem| format!("webhook: {problem}"))?;
            // The URL is not quoted: it may be the secret.
            let is_sound = hook.url.value.split('?').next().is_some_and(|url| url.parse::<ServiceUrl>().is_ok());
            require(is_sound, "webhook: its URL is not https, or http on loopback\nMend it.")?;
        }
        for path in &self.rules {
            let text = read(&folder.join(path)).map_err(|problem| format!("rules: {problem}"))?;
            self.rule_files.push(RuleFile { name: format!("the team's {}", path.display()), text });
        }
        let rules =
            Rules::load(&self.rule_files, &Actor::default(), &[]).map_err(|problem| format!("rules: {problem}"))?;
        self.loaded_rules = Some(rules);
        Ok(())
    }
}

impl Workload {
    fn prepare(&mut self, folder: &Path) -> Checked {
        // Anyone can get a token from a public issuer, such as GitHub's.
        let narrows =
            self.claims.iter().any(|(name, wanted)| wanted != "*" && !["iss", "aud"].contains(&name.as_str()));
        require(
            narrows,
            "any token of its issuer would be let in\nGive `claims`, such as { sub = \"repo:acme/shop:*\" }.",
        )?;
        let is_pattern = |wanted: &String| !wanted.strip_suffix('*').unwrap_or(wanted).contains('*');
        require(self.claims.values().all(is_pattern), "a `*` matches only at the end\nTest several claims instead.")?;
        if let Some(path) = &self.keys {
            let keys = super::usable_keys(&serde_json::from_str(&read(&folder.join(path))?).unwrap_or_default());
            require(!keys.is_empty(), &format!("{} holds no key set\nSave the issuer's JWKS there.", path.display()))?;
            self.given_keys = Some(keys);
        }
        Ok(())
    }
}

impl Secret {
    fn read(&mut self, folder: &Path) -> Checked {
        match &mut self.source {
            SecretSource::File(path) => *path = folder.join(&path),
            SecretSource::Env(_) => {}
            SecretSource::Command(_) => return Err("the server runs no command\nUse `env` or `file`.".into()),
        }
        let missing = || format!("{} is missing or empty\nPut the secret there.", self.source);
        self.value = self.source.read_in_place()?.ok_or_else(missing)?;
        Ok(())
    }
}
