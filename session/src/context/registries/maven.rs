//! Maven: repositories and mirrors, from the debug log of an empty project. A repository serves its own files.

use std::fs;
use std::path::PathBuf;

use super::url::Url;
use super::{HostEnvironment, PackageTool, ProbeError, RegistrySettings, ToolProbe};

pub const TOOL: PackageTool = PackageTool { programs: &["mvn"], variables: &["MAVEN_", "M2_HOME"], settings, ask };

/// What Maven calls the default repository.
const DEFAULT: &str = "central";

/// Never contacted. A mirror that stands in for it stands in for any repository.
const STRANGER: &str = "stockade-probe";

fn settings(host_environment: &HostEnvironment<'_>) -> Vec<PathBuf> {
    vec![host_environment.home(".m2/settings.xml"), host_environment.home(".mavenrc"), "/etc/mavenrc".into()]
}

struct MavenRepository<'a> {
    id: &'a str,
    url: Url,
    has_snapshots: bool,
}

fn ask(probe: &mut ToolProbe<'_>, learned: &mut RegistrySettings) -> Result<(), ProbeError> {
    let log = debug_log(probe)?;
    let after = |start: &'static str| log.lines().filter_map(move |line| Some(line.split_once(start)?.1));
    let mut written = String::new();
    for file in after("Reading global settings from ").chain(after("Reading user settings from ")) {
        probe.rely_on(file.as_ref())?;
        written += &fs::read_to_string(file).unwrap_or_default();
    }

    let lists = after("Repositories (dependencies)").chain(after("Repositories (plugins)"));
    let entries = lists.filter_map(|list| list.split_once('[')).flat_map(|(_, list)| list.split("), "));
    let mut used: Vec<MavenRepository<'_>> = Vec::new();
    for found in entries.filter(|entry| !entry.contains(", blocked")).filter_map(repository) {
        if found.id != STRANGER && used.iter().all(|known| known.id != found.id) {
            used.push(found);
        }
    }
    if used.is_empty() {
        return Err(ProbeError::Incomplete("it named no repository".to_owned()));
    }

    let replaced: Vec<_> = (after("Using mirror ").filter_map(|line| line.split_once(" for ")))
        .filter_map(|(mirror, original)| Some((repository(mirror)?.id, repository(original)?.id)))
        .collect();
    let (mut mirrors, mut repositories) = (String::new(), Vec::new());
    for found in &used {
        learned.grant(&found.url.to_string());
        if found.url.had_login || written.split("<server>").skip(1).any(|server| names_server(server, found.id)) {
            learned.note_login(&found.url);
        }
        let stands_for = |id: &str| replaced.contains(&(found.id, id));
        if stands_for(STRANGER) {
            let others: String = used.iter().filter(|it| it.id != found.id).map(|it| format!(",!{}", it.id)).collect();
            mirrors += &found.as_mirror_of(&format!("*{others}"));
        } else if stands_for(DEFAULT) {
            mirrors += &found.as_mirror_of(DEFAULT);
        }
        // Maven's own default is left out, so that a project can still replace it.
        let is_default = found.id == DEFAULT && !written.contains(&found.url.authority);
        let originals: Vec<&str> = replaced.iter().filter(|(by, _)| *by == found.id).map(|(_, id)| *id).collect();
        if !is_default && (originals.is_empty() || originals.iter().any(|id| ![DEFAULT, STRANGER].contains(id))) {
            repositories.push(found);
        }
    }
    if !mirrors.is_empty() || !repositories.is_empty() {
        learned.provide("~/.m2/settings.xml", settings_xml(&mirrors, &repositories));
    }
    Ok(())
}

fn debug_log(probe: &ToolProbe<'_>) -> Result<String, ProbeError> {
    let project = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>probe</groupId><artifactId>probe</artifactId>\
         <version>0</version><packaging>pom</packaging><repositories><repository><id>{STRANGER}</id>\
         <url>https://probe.invalid/</url></repository></repositories></project>"
    );
    // Maven looks for this folder from the project upward.
    fs::create_dir(probe.scratch(".mvn"))?;
    let mut command = probe.command(&["--offline", "--batch-mode", "-X", "validate", "--file"]);
    command.arg(probe.write("pom.xml", &project)?);
    command.arg(format!("-Dmaven.repo.local={}", probe.scratch("cache").display()));
    // Java takes the home from the user's account, and not from $HOME.
    let own_settings = probe.host_environment.home(".m2/settings.xml");
    if own_settings.exists() && probe.host_environment.variable("MAVEN_ARGS").is_none() {
        command.arg("--settings").arg(own_settings);
    }
    probe.run(&mut command)?.success()
}

/// Reads `ID (URL, default, releases+snapshots)` or `ID (URL)`.
fn repository(text: &str) -> Option<MavenRepository<'_>> {
    let (id, rest) = text.split_once(" (")?;
    let url = rest.split([',', ')']).next()?;
    Some(MavenRepository { id, url: Url::parse(url)?, has_snapshots: rest[url.len()..].contains("snapshots") })
}

fn names_server(from_server: &str, id: &str) -> bool {
    from_server.split("</server>").next().is_some_and(|server| server.contains(&format!("<id>{id}</id>")))
}

impl MavenRepository<'_> {
    fn id_and_url(&self) -> String {
        format!("<id>{}</id><url>{}</url>", escape(self.id), escape(&self.url.to_string()))
    }

    fn as_mirror_of(&self, pattern: &str) -> String {
        format!("<mirror>{}<mirrorOf>{}</mirrorOf></mirror>", self.id_and_url(), escape(pattern))
    }

    fn as_element(&self, tag: &str) -> String {
        format!("<{tag}>{}<snapshots><enabled>{}</enabled></snapshots></{tag}>", self.id_and_url(), self.has_snapshots)
    }
}

fn settings_xml(mirrors: &str, repositories: &[&MavenRepository<'_>]) -> String {
    let list = |tag| repositories.iter().map(|repository| repository.as_element(tag)).collect::<String>();
    format!(
        "<settings>\n<mirrors>{mirrors}</mirrors>\n<profiles><profile><id>stockade</id>\n\
         <repositories>{}</repositories>\n<pluginRepositories>{}</pluginRepositories>\n</profile></profiles>\n\
         <activeProfiles><activeProfile>stockade</activeProfile></activeProfiles>\n</settings>\n",
        list("repository"),
        list("pluginRepository")
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
