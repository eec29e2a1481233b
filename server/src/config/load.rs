//! Reads the configuration and all that it names, so that a mistake stops the start.

use std::path::Path;
use std::time::Duration;

use policy::{Actor, RuleFile, Rules};
use profiles::{SecretSource, ServerSettings, ServiceUrl, read_text};

use super::{ConfigSecret, ProjectConfig, ServerConfig, ServerConfigError, Workload};

const VERSION: u32 = 1;
const SECOND: Duration = Duration::from_secs(1);
const YEAR: Duration = Duration::from_hours(365 * 24);

fn require(holds: bool, error: ServerConfigError) -> Result<(), ServerConfigError> {
    if holds { Ok(()) } else { Err(error) }
}

fn require_name(key: &'static str, name: &str) -> Result<(), ServerConfigError> {
    require(ServerSettings::is_name(name), ServerConfigError::BadName { key, name: name.into() })
}

fn require_span(key: &'static str, span: Duration) -> Result<(), ServerConfigError> {
    require((SECOND..=YEAR).contains(&span), ServerConfigError::SpanOutOfRange { key })
}

fn read(path: &Path) -> Result<String, ServerConfigError> {
    read_text(path).map_err(|cause| ServerConfigError::Unreadable { path: path.into(), cause })
}

impl ServerConfig {
    /// Paths are relative to the file.
    pub fn load(path: Option<&Path>) -> Result<Self, ServerConfigError> {
        let text = path.map(read).transpose()?.unwrap_or_default();
        let place = path.unwrap_or(Path::new(""));
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            ServerConfigError::Syntax {
                path: place.into(),
                line: before.matches('\n').count() + 1,
                error: error.into(),
            }
        })?;
        config.prepare(place.parent().unwrap_or(place)).map_err(|error| error.at(place.display()))?;
        Ok(config)
    }

    fn prepare(&mut self, folder: &Path) -> Result<(), ServerConfigError> {
        require(self.version.is_none_or(|version| version == VERSION), ServerConfigError::NewerVersion)?;
        let has_path = |url: &ServiceUrl| url.as_str().matches('/').count() > 2;
        require(!self.url.as_ref().is_some_and(has_path), ServerConfigError::UrlHasPath)?;
        require(self.url.is_some() || !self.behind_proxy, ServerConfigError::ProxyNeedsUrl)?;
        require_span("login_lasts", self.login_lasts())?;
        require_span("rotate_keys", self.rotate_keys())?;
        require(self.retention.is_none_or(|span| span.0 >= SECOND), ServerConfigError::NoRetention)?;
        require(self.requests_per_second() > 0, ServerConfigError::NoRequests)?;
        let of_tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        of_tls.chain(&mut self.ca).for_each(|path| *path = folder.join(&path));
        if let Some(provider) = &mut self.login {
            provider.client_secret.read(folder).map_err(|error| error.at("login.client_secret"))?;
        }
        if self.projects.is_empty() {
            self.projects.insert(ServerSettings::DEFAULT_PROJECT.into(), ProjectConfig::default());
        }
        self.projects.iter_mut().try_for_each(|(name, project)| {
            require_name("projects", name)?;
            project
                .prepare(folder)
                .map_err(|error| ServerConfigError::InProject { name: name.clone(), error: error.into() })
        })
    }
}

impl ProjectConfig {
    fn prepare(&mut self, folder: &Path) -> Result<(), ServerConfigError> {
        for (name, workload) in &mut self.workloads {
            require_name("workloads", name)?;
            workload.prepare(folder).map_err(|error| error.at(format_args!("workloads.{name}")))?;
        }
        for (index, entry) in self.authority.iter().enumerate() {
            require(
                !self.authority[..index].iter().any(|earlier| earlier.shadows(entry)),
                ServerConfigError::ShadowedEntry { number: index + 1 },
            )?;
            let lengths = [
                entry.verbs.as_ref().map(Vec::len),
                entry.kinds.as_ref().map(Vec::len),
                entry.environments.as_ref().map(Vec::len),
            ];
            require(!lengths.contains(&Some(0)), ServerConfigError::EmptyList)?;
            require(
                !entry.groups.is_empty() && (1..=10).contains(&entry.approvals.unwrap_or(1)),
                ServerConfigError::NoReviewers,
            )?;
        }
        for rule in &self.tokens {
            let is_for_someone = !(rule.workloads.is_empty() && rule.groups.is_empty());
            require(is_for_someone, ServerConfigError::TokenForNobody)?;
            if let Some(name) = rule.workloads.iter().find(|name| !self.workloads.contains_key(*name)) {
                return Err(ServerConfigError::UnknownWorkload { name: name.clone() });
            }
            require(!rule.subject("", "").contains(['{', '}']), ServerConfigError::TokenSubject)?;
            require((SECOND..=Duration::from_hours(1)).contains(&rule.ttl()), ServerConfigError::TokenLife)?;
        }
        require_span("offline_for", self.offline_for())?;
        if let Some(hook) = &mut self.webhook {
            hook.url.read(folder).and(hook.secret.read(folder)).map_err(|error| error.at("webhook"))?;
            // The URL is not quoted: it may be the secret.
            let is_sound = hook.url.value.split('?').next().is_some_and(|url| url.parse::<ServiceUrl>().is_ok());
            require(is_sound, ServerConfigError::WebhookUrl)?;
        }
        for path in &self.rules {
            let text = read(&folder.join(path)).map_err(|error| error.at("rules"))?;
            self.rule_files.push(RuleFile { name: format!("the team's {}", path.display()), text });
        }
        let rules = Rules::load(&self.rule_files, &Actor::default(), &[])
            .map_err(|cause| ServerConfigError::Rules(cause.into()))?;
        self.loaded_rules = Some(rules);
        Ok(())
    }
}

impl Workload {
    fn prepare(&mut self, folder: &Path) -> Result<(), ServerConfigError> {
        // Anyone can get a token from a public issuer, such as GitHub's.
        let narrows =
            self.claims.iter().any(|(name, wanted)| wanted != "*" && !["iss", "aud"].contains(&name.as_str()));
        require(narrows, ServerConfigError::OpenWorkload)?;
        let is_pattern = |wanted: &String| !wanted.strip_suffix('*').unwrap_or(wanted).contains('*');
        require(self.claims.values().all(is_pattern), ServerConfigError::ClaimPattern)?;
        if let Some(path) = &self.keys {
            let keys = super::usable_keys(&serde_json::from_str(&read(&folder.join(path))?).unwrap_or_default());
            require(!keys.is_empty(), ServerConfigError::NoKeySet { path: path.clone() })?;
            self.given_keys = Some(keys);
        }
        Ok(())
    }
}

impl ConfigSecret {
    fn read(&mut self, folder: &Path) -> Result<(), ServerConfigError> {
        match &mut self.source {
            SecretSource::File(path) => *path = folder.join(&path),
            SecretSource::Env(_) => {}
            SecretSource::Command(_) | SecretSource::Dotenv(_) | SecretSource::Git(_) => {
                return Err(ServerConfigError::SecretCommand);
            }
        }
        let value = self.source.read_in_place().map_err(ServerConfigError::UnreadableSecret)?;
        self.value = value.ok_or_else(|| ServerConfigError::MissingSecret(self.source.clone()))?;
        Ok(())
    }
}
