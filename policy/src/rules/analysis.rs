//! Questions about the users' rules as a whole: which of them a mode can enforce, and whether others allow more.

use profiles::{ResourceKind, Verb};
use serde_json::Value;

use super::cedar::CedarRequest;
use super::sketch::{Name, Sketch};
use super::{LoadedRule, Rules, syntax};
use crate::network::request_path::PathReading;
use crate::{Call, LocalCall, Verdict};

/// A user's or a company's rule.
pub struct NamedRule<'a> {
    pub id: &'a str,
    pub file: &'a str,
    pub why: &'a str,
    pub is_company: bool,
}

/// How a rule bears on files, which the walls grant without asking the rules.
#[derive(Clone, Copy, Default)]
pub(super) struct FileScope {
    /// It may fire on a read or a write.
    may_fire: bool,
    /// It is about files alone, and about reading them too.
    forbids_reads: bool,
    /// It is about files alone, or forbids everything, so the watch asks it about each change.
    judges_changes: bool,
}

impl FileScope {
    pub fn of(rule: &Value) -> Self {
        let [reads, writes, deletes] = [Verb::Read, Verb::Write, Verb::Delete]
            .map(|verb| Sketch::of_file(verb, Name::StartsWith("/")).may_fire(rule));
        let may_fire = reads || writes || deletes;
        let is_about_files = may_fire && !Sketch::all_but_files().any(|other| other.may_fire(rule));
        Self {
            may_fire,
            forbids_reads: is_about_files && reads,
            judges_changes: (is_about_files && (writes || deletes)) || syntax::forbids_everything(rule),
        }
    }
}

impl Rules {
    fn forbids(&self) -> impl Iterator<Item = (&LoadedRule, NamedRule<'_>)> {
        self.rules.iter().filter(|rule| rule.verdict != Verdict::Allow).filter_map(|rule| {
            let (id, file) = (rule.id.as_str(), rule.file.as_deref()?);
            Some((rule, NamedRule { id, file, why: &rule.why, is_company: rule.is_company }))
        })
    }

    /// A rule that only the watch could enforce.
    pub fn about_commands(&self) -> Option<NamedRule<'_>> {
        let fired = |request: Result<CedarRequest, _>| {
            let response = request.ok().map(|request| self.evaluate(&request));
            Vec::from_iter(response.iter().flat_map(|response| response.diagnostics().reason()).cloned())
        };
        // A rule can also pick out commands with no word of them, as by `unless { context has network }`.
        let command = LocalCall::new(Verb::Execute, ResourceKind::Command, "true".into(), 1);
        let name = "localhost".parse().ok()?;
        let hosts = Default::default();
        let call = Call::new(&name, 443, &hosts, true);
        let on_a_command = fired(self.builder.local_request(&command));
        let on_a_call = fired(self.builder.request(&call, &call.action(), None, PathReading::Strict));
        let is_one = |(rule, _): &(&LoadedRule, _)| {
            let picks_them_out = on_a_command.contains(&rule.cedar_id) && !on_a_call.contains(&rule.cedar_id);
            let names_the_watch = ["action", "conditions"]
                .iter()
                .any(|part| syntax::any_node(&rule.syntax[part], &syntax::names_the_watch));
            names_the_watch
                || picks_them_out
                || (rule.files.judges_changes
                    && !on_a_call.contains(&rule.cedar_id)
                    && !syntax::forbids_everything(&rule.syntax))
        };
        self.forbids().find(is_one).map(|(_, named)| named)
    }

    /// Those that forbid reading a file. Nothing can enforce them, since no rule sees a read.
    pub fn about_reads(&self) -> impl Iterator<Item = NamedRule<'_>> {
        self.forbids().filter(|(rule, _)| rule.files.forbids_reads).map(|(_, named)| named)
    }

    /// Whether a change to this file must be put to the rules.
    pub fn judges_change(&self, verb: Verb, path: &str) -> bool {
        let mut judges = self.rules.iter().filter(|rule| rule.files.judges_changes).peekable();
        judges.peek().is_some() && {
            let sketch = Sketch::of_file(verb, Name::Is(path));
            judges.any(|rule| sketch.may_fire(&rule.syntax))
        }
    }

    /// Whether `forbidding` can find anything.
    pub fn may_forbid_paths(&self) -> bool {
        self.path_rules().next().is_some()
    }

    /// A company's rule that forbids this use of a file, by its name.
    pub fn forbidding(&self, verb: Verb, path: &str) -> Option<NamedRule<'_>> {
        let sketch = Sketch::of_file(verb, Name::Is(path));
        let fires = |rule: &LoadedRule| {
            let request = self.builder.local_request(&LocalCall::new(verb, ResourceKind::Source, path.into(), 0));
            request.is_ok_and(|request| self.evaluate(&request).diagnostics().reason().any(|id| *id == rule.cedar_id))
        };
        self.path_rules().find(|(rule, _)| sketch.may_fire(&rule.syntax) && fires(rule)).map(|(_, named)| named)
    }

    fn path_rules(&self) -> impl Iterator<Item = (&LoadedRule, NamedRule<'_>)> {
        self.forbids().filter(|(rule, _)| {
            rule.is_company
                && !rule.is_audited
                && rule.files.may_fire
                && syntax::reads_attribute(&rule.syntax, &["name"])
        })
    }

    /// Those for which `newer` is not proved to have one as strict.
    pub fn not_kept_by<'r>(&'r self, newer: &'r Self) -> impl Iterator<Item = NamedRule<'r>> {
        let is_kept = |old: &LoadedRule| {
            newer.forbids().any(|(new, _)| {
                !new.is_marked_audit && new.verdict >= old.verdict && syntax::includes(&new.syntax, &old.syntax)
            })
        };
        self.forbids().filter(move |(rule, _)| !rule.is_marked_audit && !is_kept(rule)).map(|(_, named)| named)
    }

    /// One that reads any of these attributes.
    pub fn reading(&self, attributes: &[&str]) -> Option<NamedRule<'_>> {
        self.forbids().find(|(rule, _)| syntax::reads_attribute(&rule.syntax, attributes)).map(|(_, named)| named)
    }

    /// One that tells calls apart by more than their host, and so by how an entry has them read and classed.
    pub fn reading_a_class(&self) -> Option<NamedRule<'_>> {
        let is_one = |(rule, _): &(&LoadedRule, _)| {
            rule.syntax["action"]["op"] != "All"
                || syntax::any_node(&rule.syntax["conditions"], &|node| node["Var"] == "action")
                || syntax::reads_attribute(&rule.syntax, &["http", "name", "tls"])
        };
        self.forbids().find(is_one).map(|(_, named)| named)
    }
}
