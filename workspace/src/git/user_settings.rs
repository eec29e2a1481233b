//! The user's own git settings, less all that could hold a secret or needs one.

use std::path::Path;

use super::config::{user_files, user_folder};
use super::includes::{Includes, UserSetting};
use super::locate::Workspace;
use super::setting::{Setting, to_bytes};
use crate::{Error, failed};

/// These say where the host's repositories and servers are, or how it reaches them.
const SECTIONS_LEFT_OUT: &[&str] = &["remote", "http", "lfs", "include", "includeif", "extensions", "maintenance"];

/// These name programs or files that stay outside.
#[rustfmt::skip]
const KEYS_LEFT_OUT: &[&str] = &[
    "showsignature", "sshcommand", "fsmonitor", "hookspath", "template", "templatedir", "excludesfile", "attributesfile",
];

pub struct GitSettings {
    pub config: Vec<u8>,
    pub excludes: Vec<u8>,
    pub attributes: Vec<u8>,
}

impl GitSettings {
    /// `is_planted` tells a path that a sandbox could have written. No file is copied in on such a one's word.
    pub fn of_user(workspace: &Workspace, home: &Path, is_planted: &dyn Fn(&Path) -> bool) -> Result<Self, Error> {
        let folder = user_folder(home);
        let includes = Includes { workspace, home, folder: &folder, is_planted };
        let mut lists = [("excludesfile", folder.join("ignore")), ("attributesfile", folder.join("attributes"))];
        let mut config = Vec::new();
        for path in user_files(home) {
            let found = includes.settings_of(&path).map_err(failed("read the git settings in", &path))?;
            for (key, list) in &mut lists {
                let last = found.iter().rfind(|found| !found.is_planted && found.setting.is("core", key));
                if let Some(named) = last.and_then(|found| found.setting.value.as_ref()) {
                    *list = home.join(super::as_path(named.strip_prefix(b"~/").unwrap_or(named)));
                }
            }
            let entering =
                found.into_iter().filter_map(|UserSetting { setting, .. }| setting.allowed()).filter(works_inside);
            config.extend(to_bytes(&Vec::from_iter(entering)).map_err(failed("read the git settings in", &path))?);
        }
        let [excludes, attributes] =
            lists.map(|(_, path)| (!is_planted(&path)).then(|| includes.content(&path)).flatten().unwrap_or_default());
        Ok(Self { config, excludes, attributes })
    }
}

fn works_inside(Setting { section, subsection, key, value }: &Setting) -> bool {
    let is_http = |url: &Option<Vec<u8>>| url.as_ref().is_some_and(|url| url.starts_with(b"http"));
    // A profile that lists a host for HTTPS seldom has its SSH too.
    let turns_http_into_ssh = section == "url" && is_http(value) && !is_http(subsection);
    !turns_http_into_ssh && !SECTIONS_LEFT_OUT.contains(&section.as_str()) && !KEYS_LEFT_OUT.contains(&key.as_str())
}
