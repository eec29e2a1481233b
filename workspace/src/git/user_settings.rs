//! The user's own git settings, less all that could hold a secret or needs one.

use std::path::{Path, PathBuf};

use super::config::{user_files, user_folder};
use super::includes::{Includes, UserSetting};
use super::locate::Workspace;
use super::setting::{Setting, to_bytes};
use super::signing::SigningSettings;
use crate::{Error, failed};

/// These say where the host's repositories and servers are, or how it reaches them.
const SECTIONS_LEFT_OUT: &[&str] = &["remote", "http", "lfs", "include", "includeif", "extensions", "maintenance"];

/// These name programs or files that stay outside.
#[rustfmt::skip]
const KEYS_LEFT_OUT: &[&str] = &[
    "showsignature", "sshcommand", "fsmonitor", "template", "templatedir", "excludesfile", "attributesfile",
];

pub struct GitSettings {
    pub config: Vec<u8>,
    pub excludes: Vec<u8>,
    pub attributes: Vec<u8>,
    /// The folder of the user's hooks for every repository, which a session must be shown.
    pub hooks: Option<PathBuf>,
    pub signing: SigningSettings,
    /// What git trusts for HTTPS: by the URL that it is for, or "" for any.
    pub authorities: Vec<(String, PathBuf)>,
}

impl GitSettings {
    /// `is_planted` tells a path that a sandbox could have written. No file is copied in on such a one's word.
    pub fn of_user(workspace: &Workspace, home: &Path, is_planted: &dyn Fn(&Path) -> bool) -> Result<Self, Error> {
        let folder = user_folder(home);
        let includes = Includes { workspace, home, folder: &folder, is_planted };
        let mut lists = [("excludesfile", folder.join("ignore")), ("attributesfile", folder.join("attributes"))];
        let (mut config, mut obeyed) = (Vec::new(), Vec::new());
        for path in user_files(home) {
            let found = includes.settings_of(&path).map_err(failed("read the git settings in", &path))?;
            for (key, list) in &mut lists {
                let last = found.iter().rfind(|found| !found.is_planted && found.setting.is("core", key));
                if let Some(named) = last.and_then(|found| found.setting.value.as_ref()) {
                    *list = home.join(super::as_path(named.strip_prefix(b"~/").unwrap_or(named)));
                }
            }
            // A file that a session could have written chooses no program and no folder of the host.
            let is_obeyed = |found: &&UserSetting| {
                !found.is_planted || !["program", "hookspath", "sslcainfo"].contains(&found.setting.key.as_str())
            };
            obeyed.extend(found.iter().filter(is_obeyed).map(|found| found.setting.clone()));
            let entering =
                found.into_iter().filter_map(|UserSetting { setting, .. }| setting.allowed()).filter(works_inside);
            config.extend(to_bytes(&Vec::from_iter(entering)).map_err(failed("read the git settings in", &path))?);
        }
        let [excludes, attributes] =
            lists.map(|(_, path)| (!is_planted(&path)).then(|| includes.content(&path)).flatten().unwrap_or_default());
        let path_in = |setting: &Setting| {
            let named = setting.value.as_deref()?;
            let path = named
                .strip_prefix(b"~/")
                .map_or(super::as_path(named).to_owned(), |rest| home.join(super::as_path(rest)));
            path.is_absolute().then_some(path)
        };
        let hooks = obeyed.iter().rfind(|setting| setting.is("core", "hookspath")).and_then(path_in);
        obeyed
            .extend(workspace.repository.iter().flat_map(|repository| repository.config()).flat_map(|config| config.0));
        let authority = |setting: &Setting| {
            Some((String::from_utf8_lossy(setting.subsection.as_deref().unwrap_or_default()).into(), path_in(setting)?))
        };
        let authorities =
            obeyed.iter().filter(|setting| setting.is("http", "sslcainfo")).filter_map(authority).collect();
        Ok(Self { config, excludes, attributes, hooks, signing: SigningSettings::of(&obeyed), authorities })
    }
}

fn works_inside(Setting { section, subsection, key, value }: &Setting) -> bool {
    let is_http = |url: &Option<Vec<u8>>| url.as_ref().is_some_and(|url| url.starts_with(b"http"));
    // A profile that lists a host for HTTPS seldom has its SSH too.
    let turns_http_into_ssh = section == "url" && is_http(value) && !is_http(subsection);
    !turns_http_into_ssh && !SECTIONS_LEFT_OUT.contains(&section.as_str()) && !KEYS_LEFT_OUT.contains(&key.as_str())
}
