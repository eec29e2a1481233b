//! A policy as it is written. It is judged the same on every machine: no tool, server or managed file is asked.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result};
use policy::{Actor, Bounds, Command, Decision, Enforcement, LocalCall, RuleFile, Rules, Verdict};
use profiles::{Loaded, Origin, ResourceKind, Verb, read_text};
use runtime::Intent;

use crate::context::Context;
use crate::explain::{decide_command, decide_request};
use crate::plan::PathStatus;
use crate::plan::rules::check_enforceable;

pub struct Draft<'c> {
    context: &'c Context,
    pub loaded: Loaded,
    pub rules: Rules,
    bounds: Bounds,
}

/// Whose session it would be.
#[derive(Default)]
pub struct Circumstances<'a> {
    pub user: &'a str,
    /// Where the workspace pushes to.
    pub remotes: &'a [String],
}

impl<'c> Draft<'c> {
    /// `team_rules` count as those of a team's server do.
    pub fn load(
        context: &'c Context,
        profiles: &[String],
        team_rules: &[PathBuf],
        given: &Circumstances<'_>,
    ) -> Result<Self> {
        let loaded = context.load_as_written(profiles)?;
        let is_managed = |path| loaded.ceilings.iter().any(|ceiling| ceiling.baseline.policy.files.contains(path));
        let own = loaded.profile.policy.files.iter().map(|path| (path, is_managed(path)));
        let mut files: Vec<RuleFile> = Vec::new();
        for (path, is_company) in team_rules.iter().map(|path| (path, true)).chain(own) {
            let text = read_text(path).with_context(|| format!("cannot read the rules in {}", path.display()))?;
            if files.iter().all(|known| known.text != text) {
                files.push(RuleFile { name: path.display().to_string(), text, is_company });
            }
        }
        let actor = Actor {
            session: String::new(),
            user: given.user.into(),
            workspace: context.workspace.root.to_string_lossy().into_owned(),
            profiles: loaded.named.iter().map(Origin::name).collect(),
        };
        let rules = Rules::load(&files, &actor, &Enforcement::of(&loaded))?;
        let bounds = Bounds::new(&loaded.profile, given.remotes, Default::default());
        Ok(Self { context, loaded, rules, bounds })
    }

    /// Fails for what would stop a session's start.
    pub fn check(&self) -> Result<()> {
        check_enforceable(&self.rules)
    }

    pub fn request(&self, request: &str, body: &str) -> Result<Decision> {
        Ok(decide_request(&self.loaded.profile, &self.loaded.profile.hosts, &self.rules, &self.bounds, request, body)?
            .0)
    }

    /// The program need not be installed.
    pub fn command(&self, words: &[OsString]) -> Decision {
        let program = words.first().map(Path::new).unwrap_or(Path::new(""));
        let command = Command::derive(program, program, words);
        decide_command(&self.loaded.profile, &self.rules, command, |script| Some(script.into()))
    }

    /// By its name alone, as for a file that is there and that git does not track.
    pub fn path(&self, named: &Path, intent: Intent) -> Decision {
        let (path, files) = (self.absolute(named), &self.loaded.profile.files);
        let (name, writes) = (path.to_string_lossy().into_owned(), intent == Intent::Write);
        let verb = if writes { Verb::Write } else { Verb::Read };
        let relative = path.strip_prefix(&self.context.workspace.root).ok().filter(|path| !files.scratch.holds(path));
        let status = match relative {
            Some(path) if files.secret.matches(path, false) || files.secret.holds(path) => PathStatus::Secret,
            Some(path) if writes && files.sealed.reaches(path, false) => PathStatus::Sealed,
            Some(path) if writes && files.guarded.reaches(path, false) => {
                return self.rules.decide_local(&LocalCall::new(verb, ResourceKind::CiConfig, name, 2));
            }
            _ => self.grant_of(&path, writes),
        };
        let local = LocalCall::new(verb, ResourceKind::Source, name, writes.into());
        if writes && !status.is_refusal() && self.rules.judges_change(verb, &local.action.resource) {
            return self.rules.decide_local(&local);
        }
        let (rule, why) = status.rule(intent);
        let verdict = if status.is_refusal() { Verdict::Deny } else { Verdict::Allow };
        Decision { verdict, remedy: None, ..Decision::denial(rule.into(), why, "", &local.action) }
    }

    fn absolute(&self, named: &Path) -> PathBuf {
        let Context { workspace, named_home, .. } = self.context;
        let joined = named.strip_prefix("~").map_or_else(|_| workspace.root.join(named), |rest| named_home.join(rest));
        joined.components().fold(PathBuf::new(), |mut path, part| {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
            path
        })
    }

    /// The nearest grant counts.
    fn grant_of(&self, path: &Path, writes: bool) -> PathStatus {
        let files = &self.loaded.profile.files;
        let readable = files.read.iter().chain(&files.read_if_present).map(PathBuf::as_path);
        let readable = crate::plan::system::FOLDERS.iter().map(Path::new).chain(readable).map(|folder| (folder, false));
        let writable = files.write.iter().chain([&self.context.workspace.root]).map(|folder| (folder.as_path(), true));
        let around = readable.chain(writable).filter(|(folder, _)| path.starts_with(folder));
        match around.max_by_key(|(folder, _)| folder.as_os_str().len()) {
            Some((_, false)) if writes => PathStatus::ReadOnly(None),
            Some(_) => PathStatus::Granted,
            None => PathStatus::Unlisted(None),
        }
    }
}
