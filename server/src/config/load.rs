//! Reads the configuration and all that it names, so that a mistake stops the start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use policy::{Actor, RuleFile, Rules};
use profiles::{
    CompanyProfiles, Flags, LoadRequest, NoTools, SecretSource, ServerSettings, ServiceUrl, TEAM_PREFIX, read_text,
};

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

/// Where the configuration's paths start, and each file that has been read from there.
struct ConfigFiles<'a> {
    folder: &'a Path,
    read: Vec<PathBuf>,
}

impl ConfigFiles<'_> {
    fn note(&mut self, path: &Path) -> PathBuf {
        self.read.push(self.folder.join(path));
        self.folder.join(path)
    }

    fn read(&mut self, path: &Path) -> Result<String, ServerConfigError> {
        let path = self.note(path);
        read_text(&path).map_err(|cause| ServerConfigError::Unreadable { path, cause })
    }
}

impl ServerConfig {
    /// Paths are relative to the file.
    pub fn load(path: Option<&Path>) -> Result<Self, ServerConfigError> {
        let mut files = ConfigFiles { folder: Path::new(""), read: Vec::new() };
        let text = path.map(|path| files.read(path)).transpose()?.unwrap_or_default();
        let place = path.unwrap_or(Path::new(""));
        files.folder = place.parent().unwrap_or(place);
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            ServerConfigError::Syntax {
                path: place.into(),
                line: before.matches('\n').count() + 1,
                error: error.into(),
            }
        })?;
        config.prepare(&mut files).map_err(|error| error.at(place.display()))?;
        Ok(Self { files: files.read, ..config })
    }

    /// Whether a running server can go from `old` to this.
    pub(crate) fn check_replaces(&self, old: &Self) -> Result<(), ServerConfigError> {
        let fixed = |config: &Self| {
            (config.url.as_ref().map(|url| url.as_str().to_owned()), config.ca.clone(), config.behind_proxy)
        };
        require(fixed(self) == fixed(old) && self.tls == old.tls, ServerConfigError::NeedsRestart)
    }

    fn prepare(&mut self, files: &mut ConfigFiles<'_>) -> Result<(), ServerConfigError> {
        require(self.version.is_none_or(|version| version == VERSION), ServerConfigError::NewerVersion)?;
        let has_path = |url: &ServiceUrl| url.as_str().matches('/').count() > 2;
        require(!self.url.as_ref().is_some_and(has_path), ServerConfigError::UrlHasPath)?;
        require(self.url.is_some() || !self.behind_proxy, ServerConfigError::ProxyNeedsUrl)?;
        require_span("login_lasts", self.login_lasts())?;
        require_span("rotate_keys", self.rotate_keys())?;
        require(self.retention.is_none_or(|span| span.0 >= SECOND), ServerConfigError::NoRetention)?;
        require(self.requests_per_second() > 0, ServerConfigError::NoRequests)?;
        let of_tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        of_tls.chain(&mut self.ca).for_each(|path| *path = files.folder.join(&path));
        if let Some(provider) = &mut self.login {
            provider.client_secret.read(files).map_err(|error| error.at("login.client_secret"))?;
        }
        if let Some(collector) = &mut self.otlp {
            let secure = if collector.insecure {
                collector.endpoint.replacen("http:", "https:", 1)
            } else {
                collector.endpoint.clone()
            };
            require(secure.parse::<ServiceUrl>().is_ok(), ServerConfigError::CollectorUrl)?;
            for (name, value) in &mut collector.headers {
                value.read(files).map_err(|error| error.at(format_args!("otlp.headers.{name}")))?;
            }
        }
        if self.projects.is_empty() {
            self.projects.insert(ServerSettings::DEFAULT_PROJECT.into(), ProjectConfig::default());
        }
        self.projects.iter_mut().try_for_each(|(name, project)| {
            require_name("projects", name)?;
            project
                .prepare(files)
                .map_err(|error| ServerConfigError::InProject { name: name.clone(), error: error.into() })
        })
    }
}

impl ProjectConfig {
    fn prepare(&mut self, files: &mut ConfigFiles<'_>) -> Result<(), ServerConfigError> {
        for (name, workload) in &mut self.workloads {
            require_name("workloads", name)?;
            workload.prepare(files).map_err(|error| error.at(format_args!("workloads.{name}")))?;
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
            hook.url.read(files).and(hook.secret.read(files)).map_err(|error| error.at("webhook"))?;
            // The URL is not quoted: it may be the secret.
            let is_sound = hook.url.value.split('?').next().is_some_and(|url| url.parse::<ServiceUrl>().is_ok());
            require(is_sound, ServerConfigError::WebhookUrl)?;
        }
        for path in &self.rules {
            let text = files.read(path).map_err(|error| error.at("rules"))?;
            self.rule_files.push(RuleFile { name: format!("the team's {}", path.display()), text, is_company: true });
        }
        let rules = Rules::load(&self.rule_files, &Actor::default(), &Default::default())
            .map_err(|cause| ServerConfigError::Rules(cause.into()))?;
        if let Some(rule) = rules.about_reads().next() {
            return Err(ServerConfigError::Unenforceable { id: rule.id.into(), file: rule.file.into() });
        }
        self.loaded_rules = Some(rules);
        self.prepare_profiles(files)
    }

    /// Each is loaded as a session would, so that a mistake shows here and stops no session.
    fn prepare_profiles(&mut self, files: &mut ConfigFiles<'_>) -> Result<(), ServerConfigError> {
        self.loaded_profiles.managed =
            self.managed.as_ref().map(|path| files.read(path)).transpose().map_err(|error| error.at("managed"))?;
        for (name, path) in &self.profiles {
            require_name("profiles", name)?;
            self.loaded_profiles.named.insert(name.clone(), files.read(path).map_err(|error| error.at("profiles"))?);
        }
        let company = &CompanyProfiles { managed_file: None, from_server: Some(self.loaded_profiles.clone()) };
        let (home, workspace) = (Path::new("/home/user"), Path::new("/home/user/project"));
        let named = self.profiles.iter().map(|(name, path)| (vec![format!("{TEAM_PREFIX}{name}")], path));
        for (profiles, path) in self.managed.iter().map(|path| (Vec::new(), path)).chain(named) {
            let faulty =
                |cause: profiles::Error| ServerConfigError::Profile { path: path.clone(), cause: cause.into() };
            // A session that gets these has a [server], which some keys need.
            let inline = Some(("this server", "[server]\nurl = 'https://server.invalid'"));
            let request = LoadRequest {
                profiles: &[],
                inline: None,
                flags: &Flags::default(),
                company,
                learner: &NoTools,
                directory: home,
                workspace,
                home,
            };
            let alone = LoadRequest { profiles: &profiles, ..request };
            let unchecked = alone.load_unchecked().map_err(faulty)?;
            require(unchecked.profile.server.is_none(), ServerConfigError::ProfileNamesServer)?;
            LoadRequest { inline, ..alone }.load().map_err(faulty)?;
        }
        Ok(())
    }
}

impl Workload {
    fn prepare(&mut self, files: &mut ConfigFiles<'_>) -> Result<(), ServerConfigError> {
        // Anyone can get a token from a public issuer, such as GitHub's.
        let narrows =
            self.claims.iter().any(|(name, wanted)| wanted != "*" && !["iss", "aud"].contains(&name.as_str()));
        require(narrows, ServerConfigError::OpenWorkload)?;
        let is_pattern = |wanted: &String| !wanted.strip_suffix('*').unwrap_or(wanted).contains('*');
        require(self.claims.values().all(is_pattern), ServerConfigError::ClaimPattern)?;
        if let Some(path) = &self.keys {
            let keys = super::usable_keys(&serde_json::from_str(&files.read(path)?).unwrap_or_default());
            require(!keys.is_empty(), ServerConfigError::NoKeySet { path: path.clone() })?;
            self.given_keys = Some(keys);
        }
        Ok(())
    }
}

impl ConfigSecret {
    fn read(&mut self, files: &mut ConfigFiles<'_>) -> Result<(), ServerConfigError> {
        match &mut self.source {
            SecretSource::File(path) => *path = files.note(path),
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
