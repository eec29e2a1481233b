//! The mutations of GitHub and GitLab. GitHub's name their target by an opaque id, so the gate asks what that is.

use profiles::{ResourceKind, Verb};
use serde_json::{Value, json};

use super::EndpointClass::{self, Control, Deploy, Destroy, Free};
use super::document::{self, GraphqlDocument};
use super::github::review;
use super::repository::{File, ForgeRepository, NO_FILES, PullRequest, RefContent, Stack};
use super::{Forge, Input, Operations, gitlab, secrets};
use crate::protocols::git::refs::RefChange::{Advance, Create, Delete};
use crate::protocols::{Derived, Lookup, RequiredInput, Subject, contains_word, malformed};
use crate::{Operation, OperationFinding, strict_json};

const NODE: &str = "query($id: ID!) { node(id: $id) {
    ... on Repository { nameWithOwner }
    ... on RepositoryNode { repository { nameWithOwner } }
    ... on PullRequestReviewThread { repository { nameWithOwner } }
    ... on Label { repository { nameWithOwner } }
    ... on Issue { number title }
    ... on Ref { name prefix repository { nameWithOwner } }
    ... on PullRequest { baseRefName headRefName headRefOid isCrossRepository } } }";

/// Asked apart, since a server that has no stacks refuses the whole query.
const STACK: &str = "query($id: ID!) { node(id: $id) { ... on PullRequest { stack { number baseRefName } } } }";

/// A server may take any other key for the id of a stored query, and run that instead.
const REQUEST_KEYS: &str = "query variables operationName";

/// The keys of an input that hold the id of what it acts on.
const TARGETS: &str = "refId pullRequestId repositoryId subjectId issueId labelableId assignableId pullRequestReviewId
    pullRequestReviewThreadId pullRequestReviewCommentId threadId lockableId id";

const ON_REFS: &str = "createRef updateRef updateRefs deleteRef createCommitOnBranch mergeBranch mergePullRequest
    enablePullRequestAutoMerge enqueuePullRequest updatePullRequestBranch createLinkedBranch
    mergeRequestAccept commitCreate createBranch branchDelete";
const OF_GITLAB: &str = "mergeRequestAccept commitCreate createBranch branchDelete mergeRequestCreate";

#[rustfmt::skip]
const OTHERS: &[(EndpointClass, &str)] = &[
    (Free, "createPullRequest updatePullRequest closePullRequest reopenPullRequest markPullRequestReadyForReview
        convertPullRequestToDraft disablePullRequestAutoMerge dequeuePullRequest requestReviews requestReviewsByLogin
        addComment updateIssueComment addPullRequestReview submitPullRequestReview addPullRequestReviewComment
        addPullRequestReviewThread addPullRequestReviewThreadReply updatePullRequestReviewComment resolveReviewThread
        unresolveReviewThread createIssue updateIssue closeIssue reopenIssue addLabelsToLabelable
        removeLabelsFromLabelable addAssigneesToAssignable removeAssigneesFromAssignable replaceActorsForAssignable
        addReaction removeReaction lockLockable unlockLockable pinIssue unpinIssue createLabel updateLabel
        clearLabelsFromLabelable minimizeComment unminimizeComment markFileAsViewed unmarkFileAsViewed
        updatePullRequestReview addSubIssue removeSubIssue reprioritizeSubIssue addBlockedBy removeBlockedBy
        updateIssueIssueType mergeRequestCreate"),
    (Control, "createBranchProtectionRule updateBranchProtectionRule deleteBranchProtectionRule createRepositoryRuleset
        updateRepositoryRuleset deleteRepositoryRuleset updateRepository archiveRepository unarchiveRepository
        updateTeamsRepository dismissPullRequestReview createCheckRun updateCheckRun createEnvironment updateEnvironment
        deleteEnvironment"),
    (Deploy, "createDeployment createDeploymentStatus approveDeployments releaseCreate pipelineCreate pipelineRetry
        jobPlay jobRetry"),
    (Destroy, "deleteIssue deletePackageVersion"),
];

/// On a host that is not known for a forge, only a road to a ref counts.
pub fn derive(subject: &Subject<'_>, is_forge: bool) -> Derived {
    let GraphqlDocument { mutations, fields } = match read(subject) {
        Err(RequiredInput::Refusal(_)) if !is_forge => return Ok(None),
        read => read?,
    };
    if !is_forge && !mutations.iter().any(|(name, _)| contains_word(ON_REFS, name)) {
        return Ok(None);
    }
    let mut operations = Vec::new();
    for (name, input) in mutations {
        operations.extend(mutation(subject, &name, &Input::new(input))?);
    }
    let kind = if fields.iter().any(|field| contains_word(secrets::FIELDS, field)) {
        ResourceKind::Secret
    } else {
        ResourceKind::Data
    };
    operations.extend(
        (operations.is_empty() || kind == ResourceKind::Secret)
            .then(|| Operation::new("github", "query", Verb::Read, kind, subject.url())),
    );
    Ok(Some(operations))
}

fn read(subject: &Subject<'_>) -> Result<GraphqlDocument, RequiredInput> {
    let request = match (subject.is_read(), &subject.query().collect::<Vec<_>>()[..]) {
        (true, _) if !subject.body()?.is_empty() => return Err(malformed("send a GraphQL body in a POST")),
        (true, []) => json!({"query": "{__typename}"}),
        (true, [(name, query)]) if name == "query" => json!({"query": query}),
        (false, []) if subject.http.method == "POST" => subject.json()?,
        _ => return Err(malformed("send GraphQL as JSON, in a POST with no query")),
    };
    // Under a form's type, a server may find another `query` in the same bytes.
    if !subject.is_read() && !subject.header("content-type")?.contains("json") && subject.body()?.contains(&b'&') {
        return Err(malformed("send GraphQL with Content-Type: application/json"));
    }
    let field = |name| strict_json::field(&request, name).map_err(malformed);
    let variables = match field("variables")? {
        Value::String(text) if !text.is_empty() => strict_json::parse(text.as_bytes()).map_err(malformed)?,
        variables => variables.clone(),
    };
    // Rails reads a batch of requests under this key.
    let query = field("query")?.as_str().filter(|_| request["_json"].is_null());
    let query = query.ok_or_else(|| malformed("send one GraphQL request, with its `query`"))?;
    let mut document = document::parse(query, &variables).map_err(malformed)?;
    let others = request.as_object().into_iter().flatten().filter(|(key, _)| !contains_word(REQUEST_KEYS, key));
    // It then counts as a mutation that nobody knows.
    let mut others = others.filter(|(_, value)| !value.is_null() && **value != json!({}));
    document.mutations.extend(others.next().map(|(key, _)| (format!("request with {key:.40}"), Value::Null)));
    Ok(document)
}

fn endpoint(subject: &Subject<'_>) -> String {
    subject.http.path.normalized().trim_end_matches('/').to_owned()
}

/// The whole reply to a query about one id. Null if that fails.
fn ask(subject: &Subject<'_>, query: &str, id: &str) -> Result<Value, RequiredInput> {
    Ok(subject.ask(Lookup::post(endpoint(subject), &json!({"query": query, "variables": {"id": id}})))?.json())
}

fn stack_of(subject: &Subject<'_>, id: &str) -> Result<Option<Stack>, RequiredInput> {
    let reply = ask(subject, STACK, id)?;
    let node = &reply["data"]["node"];
    let error = &reply["errors"][0];
    Ok(match &error["extensions"] {
        about if about["code"] == "undefinedField" && about["fieldName"] == "stack" => None,
        _ if node.is_object() && error.is_null() => Stack::of(&node["stack"]),
        _ => Some(Stack::unknown()),
    })
}

/// With no name of its own, a branch is named for the issue's number and title.
fn linked_branch(subject: &Subject<'_>, project: &ForgeRepository<'_>, input: &Input) -> Operations {
    let name = match input.text("name")? {
        Some(name) => name.to_owned(),
        None => {
            let issue = ask(subject, NODE, input.required("issueId")?)?["data"]["node"].take();
            let Some((number, title)) = issue["number"].as_u64().zip(issue["title"].as_str()) else {
                return project.unnamed("the issue that names the branch");
            };
            let words = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            words.fold(number.to_string(), |name, word| format!("{name}-{}", word.to_lowercase()))
        }
    };
    project.branch(Some(&name), Create, RefContent::Of(input.required("oid")?))
}

fn mutation(subject: &Subject<'_>, name: &str, input: &Input) -> Operations {
    let class = OTHERS.iter().find(|(_, names)| contains_word(names, name)).map(|(class, _)| *class);
    let is_gitlab = contains_word(OF_GITLAB, name);
    let branch = input.inner("branch")?;
    let by_name = match name {
        "createCommitOnBranch" if branch.text("id")?.is_none() => branch.text("repositoryNameWithOwner")?,
        _ => input.text("projectPath")?.filter(|_| is_gitlab),
    };
    let holder = if name == "createCommitOnBranch" { &branch } else { input };
    let id = TARGETS.split_ascii_whitespace().find_map(|key| holder.text(key).transpose()).transpose()?;
    let node = match id.filter(|_| !is_gitlab && (class.is_some() || contains_word(ON_REFS, name))) {
        Some(id) => ask(subject, NODE, id)?["data"]["node"].take(),
        None => Value::Null,
    };
    let (forge, root) = if is_gitlab {
        (Forge::Gitlab, gitlab::ROOT)
    } else {
        (Forge::Github, if endpoint(subject) == "/graphql" { "" } else { "/api/v3" })
    };
    let Some(repository) = by_name.or(node["nameWithOwner"].as_str()).or(node["repository"]["nameWithOwner"].as_str())
    else {
        let operation =
            forge.plain(name, format!("{} {name:.80}", subject.url()), class.filter(|class| !matches!(class, Free)));
        let remedy = "The gate could not find out from the forge what this id refers to, so it may be a protected \
            branch. Check the id.";
        return Ok(vec![if contains_word(ON_REFS, name) {
            operation.found(OperationFinding::ProtectedBranch, remedy)
        } else {
            operation
        }]);
    };
    let mut project = ForgeRepository::new(subject, forge, root, repository);
    project.operation_name = name.into();
    Ok(project.bound(match on_a_ref(subject, &project, name, input, &node)? {
        Some(operations) => operations,
        None if name.ends_with("PullRequestReview") && matches!(class, Some(Free)) => review(&project, &[], input)?,
        None if name == "mergeRequestCreate" => gitlab::comment(&project, &[], input)?,
        // A new base would take a pending auto-merge with it.
        None if name == "updatePullRequest"
            && input.text("baseRefName")?.is_some_and(|base| node["baseRefName"] != base) =>
        {
            vec![project.plain(None)]
        }
        None => vec![project.plain(class)],
    }))
}

fn on_a_ref(subject: &Subject<'_>, project: &ForgeRepository<'_>, name: &str, input: &Input, node: &Value) -> Derived {
    let text = |key| node[key].as_str().unwrap_or_default().to_owned();
    let own_ref = text("prefix") + &text("name");
    let pull = PullRequest {
        base: text("baseRefName"),
        head: text("headRefName"),
        commit: text("headRefOid"),
        is_from_fork: node["isCrossRepository"] == true,
        stack: None,
    };
    let pull = Some(pull).filter(|pull| !pull.base.is_empty());
    Ok(Some(match name {
        "createRef" => project.reference(input.required("name")?, Create, RefContent::Of(input.required("oid")?))?,
        "updateRef" => {
            project.reference(&own_ref, input.ref_change("force")?, RefContent::Of(input.required("oid")?))?
        }
        "deleteRef" => project.reference(&own_ref, Delete, NO_FILES)?,
        "updateRefs" => {
            let update = |update: &Input| match update.required("afterOid")? {
                zero if zero.bytes().all(|digit| digit == b'0') => {
                    project.reference(update.required("name")?, Delete, NO_FILES)
                }
                commit => {
                    project.reference(update.required("name")?, update.ref_change("force")?, RefContent::Of(commit))
                }
            };
            let operations = input.list("refUpdates")?.iter().map(update).collect::<Result<Vec<_>, _>>()?.concat();
            if operations.is_empty() { vec![project.plain(None)] } else { operations }
        }
        "createCommitOnBranch" => {
            let changes = input.inner("fileChanges")?;
            let mut files = Vec::new();
            for (list, is_added) in [("additions", true), ("deletions", false)] {
                for file in changes.list(list)? {
                    let patch = file.text("contents")?.and_then(super::decoded).unwrap_or_default();
                    files.push(File { patch, ..File::named(file.required("path")?, is_added) });
                }
            }
            match (input.inner("branch")?.text("branchName")?, node.is_null()) {
                (Some(branch), true) => project.branch(Some(branch), Advance, RefContent::Files(files))?,
                (None, false) => project.reference(&own_ref, Advance, RefContent::Files(files))?,
                _ => return Err(malformed("name the branch by its id or by its name, and not by both")),
            }
        }
        "mergeBranch" => {
            project.branch(Some(input.required("base")?), Advance, RefContent::Of(input.required("head")?))?
        }
        "mergePullRequest" | "enablePullRequestAutoMerge" | "enqueuePullRequest" => {
            let stack = stack_of(subject, input.required("pullRequestId")?)?;
            project.merge(pull.map(|pull| PullRequest { stack, ..pull }), false)?
        }
        "createLinkedBranch" => linked_branch(subject, project, input)?,
        "updatePullRequestBranch" => {
            project.update(pull, input.text("updateMethod")?.is_some_and(|method| method != "MERGE"))?
        }
        "mergeRequestAccept" => {
            gitlab::merge(project, input.required("iid")?, input.flag("shouldRemoveSourceBranch")?)?
        }
        "commitCreate" => gitlab::actions(project, input, ["filePath", "previousPath"])?,
        "createBranch" => {
            project.branch(Some(input.required("name")?), Create, RefContent::Of(input.required("ref")?))?
        }
        "branchDelete" => project.branch(Some(input.required("name")?), Delete, NO_FILES)?,
        _ => return Ok(None),
    }))
}
