//! Finds the engine that has an image. Asking takes a third of a container's start, so a later session starts on the
//! last answer and asks again meanwhile.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context as _, Result, anyhow, bail};

use super::Image;
use super::WantedImage;
use super::engine::Engine;
use crate::context::Context;
use crate::output::command_line;

pub struct ImageLookup {
    cache: PathBuf,
    /// Present until the last answer has been checked.
    check: Option<Child>,
}

impl ImageLookup {
    pub fn start(mut engines: Vec<Engine>, wanted: &WantedImage, context: &Context) -> Result<(Engine, Image, Self)> {
        let cache = |engine: &Engine| engine.cache(context, &wanted.name);
        let recall = |(index, engine)| Some((index, Image::parse(&fs::read(cache(engine)).ok()?, wanted).ok()?));
        if let Some((index, image)) = engines.iter().enumerate().find_map(recall) {
            let engine = engines.swap_remove(index);
            let check = engine.inspect(&wanted.name).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
            let lookup = Self { cache: cache(&engine), check: Some(check.context("cannot run the engine")?) };
            return Ok((engine, image, lookup));
        }
        let mut problems = Vec::new();
        for engine in engines {
            match ask(&engine, &wanted.name) {
                Ok(json) => {
                    let (image, lookup) = (Image::parse(&json, wanted)?, Self { cache: cache(&engine), check: None });
                    ledger::replace_private(&lookup.cache, &json)?;
                    return Ok((engine, image, lookup));
                }
                Err(problem) => problems.push(format!("{problem:#}")),
            }
        }
        bail!(problems.join("\n"))
    }

    /// Whether the name still stands for this image. If not, the next lookup asks first.
    pub fn confirms(&mut self, image: &Image) -> bool {
        let Some(check) = self.check.take() else { return true };
        let answer =
            check.wait_with_output().ok().and_then(|output| serde_json::from_slice::<[Image; 1]>(&output.stdout).ok());
        let is_current = answer.is_some_and(|[now]| now.id == image.id);
        if !is_current {
            let _ = fs::remove_file(&self.cache);
        }
        is_current
    }
}

impl Drop for ImageLookup {
    /// The start has failed, and an old answer may be why.
    fn drop(&mut self) {
        if let Some(check) = self.check.take() {
            let _ = (check.wait_with_output(), fs::remove_file(&self.cache));
        }
    }
}

fn ask(engine: &Engine, image: &str) -> Result<Vec<u8>> {
    let word = engine.word;
    let output = engine.inspect(image).output().with_context(|| format!("cannot run {word}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let is_missing = ["no such image", "not known"].iter().any(|words| said.to_lowercase().contains(words));
    let image = command_line(&[image.to_owned()]);
    match output.status.success() {
        true => Ok(output.stdout),
        false if is_missing => {
            Err(anyhow!("{word} has no image {image}\nBuild it, or fetch it with `{word} pull {image}`."))
        }
        false => Err(anyhow!(
            "{word} cannot look {image} up: {}\nCheck that name. Start the engine's service if it has one, and see that `{word} info` works for you.",
            said.trim().lines().last().unwrap_or_default()
        )),
    }
}
