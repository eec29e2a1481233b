//! One repository of a forge: the operations of each way to change its refs, and the reads that those need.

use percent_encoding::utf8_percent_encode;
use profiles::Repository;
use serde_json::Value;

use super::{EndpointClass, Forge, Operations};
use crate::network::request_path::ESCAPED;
use crate::protocols::forge_detection::web_host;
use crate::protocols::git::refs::{RefChange, RemoteRefs, within};
use crate::protocols::{Lookup, RequiredInput, Subject, malformed};
use crate::{Operation, OperationFinding};

/// GitHub lists no more in one comparison.
const MAX_COMPARED: usize = 300;
const MAX_FILES: usize = 1000;

pub struct ForgeRepository<'a> {
    subject: &'a Subject<'a>,
    pub(super) forge: Forge,
    repository: Repository,
    /// The path of its API.
    base: String,
    /// In GraphQL, the mutation.
    pub operation_name: String,
}

pub struct File {
    pub path: String,
    pub is_added: bool,
    pub patch: String,
}

/// What a change brings to its ref.
pub enum RefContent<'c> {
    Files(Vec<File>),
    /// All that this revision has and the ref lacks.
    Of(&'c str),
    Unseen,
}

pub const NO_FILES: RefContent<'static> = RefContent::Files(Vec::new());

/// A pull request or a merge request.
pub struct PullRequest {
    pub base: String,
    pub head: String,
    pub commit: String,
    pub is_from_fork: bool,
    pub stack: Option<Stack>,
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl File {
    pub fn named(path: &str, is_added: bool) -> Self {
        Self { path: path.into(), is_added, patch: String::new() }
    }
}

impl<'a> ForgeRepository<'a> {
    pub(super) fn new(subject: &'a Subject<'a>, forge: Forge, root: &str, name: &str) -> Self {
        let base = match forge {
            Forge::Gitlab => format!("{root}/projects/{}", encoded(name)),
            _ => format!("{root}/repos/{}", encoded(name).replace("%2F", "/")),
        };
        let (own, web) = (Repository::at(subject.call.host, name), Repository::at(&web_host(subject.call.host), name));
        let repository = if subject.bounds.remedy_if_unlisted(&own).is_none() { own } else { web };
        Self { subject, forge, repository, base, operation_name: subject.http.method.clone() }
    }

    pub fn bound(&self, operations: Vec<Operation>) -> Vec<Operation> {
        operations.into_iter().map(|operation| within(operation, &self.repository, self.subject.bounds)).collect()
    }

    pub(super) fn plain(&self, class: Option<EndpointClass>) -> Operation {
        let is_graphql = self.operation_name != self.subject.http.method;
        let resource =
            if is_graphql { format!("{} {}", self.repository, self.operation_name) } else { self.subject.url() };
        self.forge.plain(&self.operation_name, resource, class)
    }

    /// Null if that fails. Nothing is read about a repository that may not be changed.
    pub fn read(&self, path: &str) -> Result<Value, RequiredInput> {
        match self.subject.bounds.remedy_if_unlisted(&self.repository) {
            Some(_) => Ok(Value::Null),
            None => Ok(self.subject.ask(Lookup::get(format!("{}{path}", self.base)))?.json()),
        }
    }

    fn remote(&self) -> RemoteRefs<'_> {
        RemoteRefs { protocol: self.forge.name(), repository: &self.repository, bounds: self.subject.bounds }
    }

    fn default_branch(&self) -> Result<Option<String>, RequiredInput> {
        Ok(self.read("")?["default_branch"].as_str().map(str::to_owned))
    }

    /// For a ref that the request does not name, and that the forge did not tell.
    pub fn unnamed(&self, what: &str) -> Operations {
        let remedy = format!(
            "The gate could not read {what} from the forge, so that branch may be a protected one. Check that it exists, and that the token may read it."
        );
        Ok(vec![
            self.remote()
                .change("refs/heads/?", RefChange::Advance)
                .at_tier(2)
                .found(OperationFinding::ProtectedBranch, remedy),
        ])
    }

    /// With none, the default branch. The forges also take a branch by its longer names.
    pub fn branch(&self, name: Option<&str>, change: RefChange, content: RefContent<'_>) -> Operations {
        let Some(name) = name.map_or_else(|| self.default_branch(), |name| Ok(Some(name.to_owned())))? else {
            return self.unnamed("its default branch");
        };
        let short = ["refs/heads/", "heads/"].iter().find_map(|start| name.strip_prefix(start)).unwrap_or(&name);
        match short {
            "HEAD" | "@" => Err(malformed("name the branch itself, and not HEAD")),
            // A new branch may get the long name as it stands. GitHub alone makes none with a commit.
            _ if short != name && (change == RefChange::Create || self.forge != Forge::Github) => Ok([
                self.reference(&format!("refs/heads/{short}"), change, content)?,
                self.reference(&format!("refs/heads/{name}"), change, NO_FILES)?,
            ]
            .concat()),
            _ => self.reference(&format!("refs/heads/{short}"), change, content),
        }
    }

    pub fn reference(&self, name: &str, change: RefChange, content: RefContent<'_>) -> Operations {
        if !name.starts_with("refs/")
            || name.contains(char::is_whitespace)
            || gix_validate::reference::name(name.into()).is_err()
        {
            return Err(malformed(format!("\"{:.80}\" is not a valid ref name", name.escape_debug())));
        }
        let remote = self.remote();
        let mut operation = self.remote().change(name, change);
        if operation.is_barred() {
            return Ok(vec![operation]);
        }
        if operation.finding.is_some() {
            operation.state = self.tip(name)?;
            operation.evidence = format!(
                "{name} is at {}",
                if operation.state.is_empty() { "a commit that could not be read" } else { &operation.state }
            );
        }
        let files = match content {
            RefContent::Files(files) => Some(files).filter(|files| files.len() <= MAX_FILES),
            RefContent::Of(revision) => {
                self.brought_by(revision, operation.action.branch.as_deref().filter(|_| change != RefChange::Create))?
            }
            RefContent::Unseen => None,
        };
        let Some(files) = files else {
            let unseen =
                remote.unseen_files(&operation, "the request does not name them, and the forge did not list them");
            return Ok(vec![operation, unseen]);
        };
        let mut operations = Vec::new();
        for File { path, is_added, patch } in files {
            let parts: Vec<_> =
                path.split(['/', '\\']).map(str::trim).filter(|part| !["", "."].contains(part)).collect();
            if parts.contains(&"..") {
                return Err(malformed("a file's path has a dot segment"));
            }
            let file = remote.file(&operation, &parts.join("/"), is_added);
            operations.extend(file.map(|file| Operation {
                state: patch.clone(),
                evidence: format!("{path}\n{patch}"),
                ..file
            }));
        }
        Ok([vec![operation], operations].concat())
    }

    pub fn merge(&self, pull: Option<PullRequest>, deletes_head: bool) -> Operations {
        let Some(pull) = pull else { return self.unnamed("the pull request's base") };
        let mut operations = match &pull.stack {
            Some(stack) => stack.merge(self, &pull)?,
            None => Vec::new(),
        };
        // Not every way to merge knows of stacks, so its own base counts as well.
        for operation in self.land(&pull.base, &pull.commit)? {
            if !operations.contains(&operation) {
                operations.push(operation);
            }
        }
        if deletes_head && !pull.is_from_fork {
            operations.extend(self.branch(Some(&pull.head), RefChange::Delete, NO_FILES)?);
        }
        Ok(operations)
    }

    /// An approval is of this commit.
    pub fn land(&self, base: &str, commit: &str) -> Operations {
        let mut operations = self.branch(Some(base), RefChange::Advance, RefContent::Of(commit))?;
        for operation in &mut operations {
            operation.state += commit;
        }
        Ok(operations)
    }

    /// Brings a pull request's base into its head.
    pub fn update(&self, pull: Option<PullRequest>, rebases: bool) -> Operations {
        match pull {
            None => self.unnamed("the pull request's head"),
            Some(PullRequest { is_from_fork: true, .. }) => Ok(vec![self.plain(None)]),
            Some(PullRequest { base, head, .. }) => self.branch(
                Some(&head),
                if rebases { RefChange::Rewrite } else { RefChange::Advance },
                RefContent::Of(&base),
            ),
        }
    }

    fn tip(&self, name: &str) -> Result<String, RequiredInput> {
        let (kind, short) = name
            .strip_prefix("refs/tags/")
            .map_or(("branches", name.trim_start_matches("refs/heads/")), |tag| ("tags", tag));
        let found = self.read(&match self.forge {
            Forge::Github => format!("/git/ref/{}", encoded(&name["refs/".len()..]).replace("%2F", "/")),
            Forge::Gitea => format!("/{kind}/{}", encoded(short)),
            Forge::Gitlab => format!("/repository/{kind}/{}", encoded(short)),
        })?;
        let id = ["/object/sha", "/commit/id", "/commit/sha"].iter().find_map(|place| found.pointer(place)?.as_str());
        Ok(id.unwrap_or_default().into())
    }

    /// The files that `revision` changes and that neither the default branch nor `onto` has so already.
    fn brought_by(&self, revision: &str, onto: Option<&str>) -> Result<Option<Vec<File>>, RequiredInput> {
        let Some(default) = self.default_branch()? else { return Ok(None) };
        if revision == default {
            return Ok(Some(Vec::new()));
        }
        let own = onto.map(|onto| self.compare(onto, revision)).transpose()?.flatten();
        Ok(match (self.compare(&default, revision)?, own) {
            (Some(mut files), Some(own)) => {
                files.retain(|file| own.iter().any(|other| other.path == file.path));
                Some(files)
            }
            (files, own) => files.or(own),
        })
    }

    fn compare(&self, base: &str, head: &str) -> Result<Option<Vec<File>>, RequiredInput> {
        let (base, head) = (encoded(base), encoded(head));
        let found = self.read(&match self.forge {
            Forge::Gitlab => format!("/repository/compare?from={base}&to={head}"),
            _ => format!("/compare/{base}...{head}").replace("%2F", "/"),
        })?;
        let lists = match self.forge {
            Forge::Github => Some(vec![found["files"].as_array()]),
            Forge::Gitea => found["commits"]
                .as_array()
                .map(|commits| commits.iter().map(|commit| commit["files"].as_array()).collect()),
            Forge::Gitlab => Some(vec![found["diffs"].as_array().filter(|_| found["compare_timeout"] != true)]),
        };
        let Some(lists) = lists.and_then(|lists| lists.into_iter().collect::<Option<Vec<_>>>()) else {
            return Ok(None);
        };
        let mut files = Vec::new();
        for entry in lists.into_iter().flatten() {
            let text = |names: &[&str]| names.iter().find_map(|name| entry[*name].as_str());
            let (Some(path), patch) =
                (text(&["filename", "new_path"]), text(&["patch", "diff", "status"]).unwrap_or_default())
            else {
                return Ok(None);
            };
            let earlier = text(&["previous_filename", "old_path"]).filter(|earlier| *earlier != path);
            let is_added = entry["status"] == "added" || entry["new_file"] == true || earlier.is_some();
            files.extend(
                [File { patch: patch.into(), ..File::named(path, is_added) }]
                    .into_iter()
                    .chain(earlier.map(|path| File::named(path, false))),
            );
        }
        Ok(Some(files).filter(|files| files.len() < MAX_COMPARED))
    }
}

/// GitHub's stacked pull requests. To merge one lands it, and each open one below it, on the base of the stack.
pub struct Stack {
    /// Empty if the forge did not tell.
    base: String,
    number: Option<u64>,
}

impl Stack {
    /// `stack` is that field of a pull request, from REST or from GraphQL.
    pub fn of(stack: &Value) -> Option<Self> {
        let base = stack["base"]["ref"].as_str().or(stack["baseRefName"].as_str()).unwrap_or_default();
        (!stack.is_null()).then(|| Self { base: base.into(), number: stack["number"].as_u64() })
    }

    pub fn unknown() -> Self {
        Self { base: String::new(), number: None }
    }

    /// An approval is of the commits that the layers have now.
    fn merge(&self, project: &ForgeRepository<'_>, pull: &PullRequest) -> Operations {
        if self.base.is_empty() {
            return project.unnamed("the base of the pull request's stack");
        }
        let mut operations = project.land(&self.base, &pull.commit)?;
        if operations.iter().any(Operation::is_barred) {
            return Ok(operations);
        }
        let found = self.number.map(|number| project.read(&format!("/stacks/{number}"))).transpose()?;
        let layers = found.as_ref().and_then(|found| found["pull_requests"].as_array()).map_or(&[][..], Vec::as_slice);
        let heads = layers.iter().filter(|layer| layer["state"] != "closed").map(|layer| &layer["head"]);
        let heads: Option<Vec<_>> = heads.map(|head| head["ref"].as_str().zip(head["sha"].as_str())).collect();
        let heads = heads.unwrap_or_default();
        let Some(own) = heads.iter().position(|(name, _)| *name == pull.head) else {
            return project.branch(Some(&self.base), RefChange::Advance, RefContent::Unseen);
        };
        for (_, commit) in &heads[..own] {
            operations.extend(project.land(&self.base, commit)?);
        }
        // GitHub then rebases the layers that are left.
        for (name, _) in &heads[own + 1..] {
            operations.extend(project.branch(Some(name), RefChange::Rewrite, NO_FILES)?);
        }
        Ok(operations)
    }
}
