//! What an image says of itself.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::EngineName;
use super::WantedImage;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    architecture: String,
    os: String,
    config: Option<Config>,
    manifest_type: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    user: Option<String>,
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<PathBuf>,
    volumes: Option<BTreeMap<PathBuf, IgnoredAny>>,
}

impl Image {
    pub fn parse(json: &[u8], WantedImage { name, entrypoint, user, variables, .. }: &WantedImage) -> Result<Self> {
        let [mut image]: [Self; 1] =
            serde_json::from_slice(json).with_context(|| format!("cannot read what the engine says of {name}"))?;
        let own = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let Self { os, architecture, .. } = &image;
        ensure!(
            (os.as_str(), architecture.as_str()) == ("linux", own),
            "the image {name} is for {os}/{architecture}, and the walls hold only programs of this machine's own kind\n\
             Pull or build it with --platform linux/{own}."
        );
        let config = image.config.get_or_insert_default();
        config.user = user.clone().or(config.user.take());
        config.env.get_or_insert_default().extend(variables.iter().cloned());
        if let Some(program) = entrypoint {
            (config.entrypoint, config.cmd) = ((!program.is_empty()).then(|| vec![program.clone()]), None);
        }
        Ok(image)
    }

    /// The one that has described it.
    pub fn engine(&self) -> EngineName {
        if self.manifest_type.is_some() { EngineName::Podman } else { EngineName::Docker }
    }

    /// As `--user` takes it.
    pub fn user(&self) -> &str {
        self.config.as_ref().and_then(|config| config.user.as_deref()).filter(|user| !user.is_empty()).unwrap_or("0")
    }

    pub fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        self.config.iter().flat_map(|config| config.env.iter().flatten()).filter_map(|entry| entry.split_once('='))
    }

    pub fn volumes(&self) -> impl Iterator<Item = &PathBuf> {
        self.config.iter().flat_map(|config| config.volumes.iter().flat_map(BTreeMap::keys))
    }

    /// Its entry point, and then `given` or else its own command.
    pub fn command(&self, given: &[OsString]) -> Vec<OsString> {
        let Some(Config { entrypoint, cmd, working_dir, .. }) = &self.config else { return given.to_vec() };
        let own = entrypoint.iter().chain(cmd.iter().filter(|_| given.is_empty())).flatten();
        let mut words: Vec<OsString> =
            own.filter(|_| entrypoint.as_deref() != Some(&[String::new()])).map(Into::into).collect();
        // The command starts in the workspace, and the image meant its own folder.
        if let Some(program) = words.first_mut().filter(|program| program.as_encoded_bytes().contains(&b'/')) {
            *program = Path::new("/").join(working_dir.as_deref().unwrap_or("/".as_ref())).join(&program).into();
        }
        [words, given.to_vec()].concat()
    }
}
