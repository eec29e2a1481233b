//! The REST API of GitLab.

use super::EndpointClass::{Control, Deploy, Destroy, Free, Ref};
use super::repository::{File, ForgeRepository, NO_FILES, PullRequest, RefContent, encoded};
use super::{EndpointTable, Forge, Input, Operations};
use crate::OperationFinding;
use crate::protocols::git::refs::RefChange::{Advance, Create, Delete};
use crate::protocols::{Lookup, RequiredInput, Subject, contains_word};

pub const ROOT: &str = "/api/v4";

/// A line of a comment or a description that starts with one of these is obeyed.
const MERGING_ACTIONS: &str = "/merge /ship";
const GRAVE_ACTIONS: &str =
    "/approve /submit_review /rebase /target_branch /run_pipeline /move /clone /publish /create_merge_request";

#[rustfmt::skip]
pub const IN_PROJECT: EndpointTable = &[
    ("DELETE", "", Destroy), ("PUT", "", Control),

    ("POST", "repository/branches", Ref(|project, _, input| project.branch(Some(input.required("branch")?), Create, RefContent::Of(input.required("ref")?)))),
    ("PUT", "repository/branches/*/*", Control),
    ("DELETE", "repository/branches/**", Ref(|project, path, _| project.branch(Some(&path[0]), Delete, NO_FILES))),
    ("POST", "repository/tags", Ref(|project, _, input| project.reference(&format!("refs/tags/{}", input.required("tag_name")?), Create, RefContent::Of(input.required("ref")?)))),
    ("DELETE", "repository/tags/**", Ref(|project, path, _| project.reference(&format!("refs/tags/{}", path[0]), Delete, NO_FILES))),
    ("POST PUT DELETE", "repository/files/**", Ref(|project, path, input| commit(project, input, vec![file(&path[0], input)?]))),
    ("PUT", "repository/submodules/**", Ref(|project, path, input| commit(project, input, vec![File::named(&path[0], false)]))),
    ("POST", "repository/commits", Ref(|project, _, input| actions(project, input, ["file_path", "previous_path"]))),
    ("POST", "repository/commits/*/cherry_pick", Ref(unseen)), ("POST", "repository/commits/*/revert", Ref(unseen)),
    ("POST", "repository/changelog", Ref(unseen)),
    ("PUT", "merge_requests/*/merge", Ref(|project, path, input| merge(project, &path[0], input.flag("should_remove_source_branch")?))),
    ("POST", "merge_trains/merge_requests/*", Ref(|project, path, _| merge(project, &path[0], false))),
    ("PUT", "merge_requests/*/rebase", Ref(|project, path, _| project.update(pull(project, &path[0])?, true))),

    // A new target would take a pending auto-merge with it.
    ("PUT", "merge_requests/*", Ref(|project, path, input| if input.flag("target_branch")? { Ok(vec![project.plain(None)]) } else { comment(project, path, input) })),
    ("POST", "merge_requests", Ref(comment)), ("POST", "issues", Ref(comment)), ("PUT", "issues/*", Ref(comment)),
    ("POST PUT", "*/*/notes/**", Ref(comment)), ("POST PUT", "*/*/discussions/**", Ref(comment)),
    ("POST", "repository/commits/*/comments", Ref(comment)), ("*", "*/*/award_emoji/**", Free), ("POST", "labels", Free),
    ("POST", "merge_requests/*/cancel_merge_when_pipeline_succeeds", Free), ("POST", "ci/lint", Free),
    ("PUT", "labels/*", Free), ("POST", "milestones", Free), ("PUT", "milestones/*", Free),
    ("POST", "pipelines/*/cancel", Free), ("POST", "jobs/*/cancel", Free),
    ("DELETE", "issues/*", Destroy), ("DELETE", "merge_requests/*", Destroy), ("DELETE", "packages/**", Destroy),
    ("DELETE", "registry/**", Destroy),

    ("*", "releases/**", Deploy), ("*", "deployments/**", Deploy), ("POST", "pipeline", Deploy), ("POST", "trigger/pipeline", Deploy),
    ("POST", "pipelines/*/retry", Deploy), ("POST", "jobs/*/play", Deploy), ("POST", "jobs/*/retry", Deploy),
    ("POST", "merge_requests/*/pipelines", Deploy), ("*", "pipeline_schedules/**", Deploy), ("PUT", "packages/**", Deploy),

    ("*", "protected_branches/**", Control), ("*", "protected_tags/**", Control), ("*", "protected_environments/**", Control),
    ("*", "push_rule", Control), ("*", "approvals", Control), ("*", "approval_rules/**", Control), ("*", "members/**", Control),
    ("*", "invitations/**", Control), ("*", "share/**", Control), ("*", "transfer", Control), ("*", "deploy_keys/**", Control),
    ("*", "hooks/**", Control), ("*", "variables/**", Control), ("*", "secure_files/**", Control), ("*", "remote_mirrors/**", Control),
    ("*", "integrations/**", Control), ("*", "job_token_scope/**", Control), ("*", "statuses/*", Control),
    ("*", "merge_requests/*/approve", Control), ("*", "merge_requests/*/approval_rules/**", Control),
];

/// `id` is a path, or a number.
pub fn project<'s>(subject: &'s Subject<'s>, id: &str) -> Result<Option<ForgeRepository<'s>>, RequiredInput> {
    let found = (!id.contains('/'))
        .then(|| subject.ask(Lookup::get(format!("{ROOT}/projects/{}", encoded(id)))))
        .transpose()?;
    let name = found.map_or(Some(id.into()), |found| found.json()["path_with_namespace"].as_str().map(str::to_owned));
    Ok(name.map(|name| ForgeRepository::new(subject, Forge::Gitlab, ROOT, &name)))
}

fn file(path: &str, input: &Input) -> Result<File, RequiredInput> {
    let content = input.text("content")?;
    let is_encoded = input.text("encoding")?.is_some_and(|encoding| encoding.eq_ignore_ascii_case("base64"));
    let patch = content.and_then(|text| if is_encoded { super::decoded(text) } else { Some(text.into()) });
    Ok(File { patch: patch.unwrap_or_default(), ..File::named(path, content.is_some()) })
}

/// REST and GraphQL spell the two paths differently.
pub fn actions(project: &ForgeRepository<'_>, input: &Input, [path, previous]: [&str; 2]) -> Operations {
    let mut files = Vec::new();
    for action in input.list("actions")? {
        let own = file(action.required(path)?, &action)?;
        let earlier = action.text(previous)?;
        files.push(File { is_added: own.is_added || earlier.is_some(), ..own });
        files.extend(earlier.map(|path| File::named(path, false)));
    }
    commit(project, input, files)
}

fn commit(project: &ForgeRepository<'_>, input: &Input, files: Vec<File>) -> Operations {
    let branch = Some(input.required("branch")?);
    let change = input.ref_change("force")?;
    let start = match (input.flag("start_project")?, input.text("start_sha")?) {
        (true, _) => project.branch(branch, change, RefContent::Unseen)?,
        (_, Some(start)) => project.branch(branch, change, RefContent::Of(start))?,
        _ => Vec::new(),
    };
    Ok([project.branch(branch, change, RefContent::Files(files))?, start].concat())
}

fn unseen(project: &ForgeRepository<'_>, _: &[String], input: &Input) -> Operations {
    project.branch(input.text("branch")?, Advance, RefContent::Unseen)
}

fn pull(project: &ForgeRepository<'_>, number: &str) -> Result<Option<PullRequest>, RequiredInput> {
    let found = project.read(&format!("/merge_requests/{}", encoded(number)))?;
    let text = |name| found[name].as_str().unwrap_or_default().to_owned();
    let is_from_fork = found["source_project_id"] != found["target_project_id"];
    Ok(Some(PullRequest {
        base: text("target_branch"),
        head: text("source_branch"),
        commit: text("sha"),
        is_from_fork,
        stack: None,
    })
    .filter(|pull| !pull.base.is_empty()))
}

pub fn merge(project: &ForgeRepository<'_>, number: &str, deletes_head: bool) -> Operations {
    project.merge(pull(project, number)?, deletes_head)
}

pub fn comment(project: &ForgeRepository<'_>, _: &[String], input: &Input) -> Operations {
    let lines = || input.texts().flat_map(|text| text.split(['\n', '\r']));
    let has =
        |actions| lines().filter_map(|line| line.split_whitespace().next()).any(|word| contains_word(actions, word));
    Ok(vec![match () {
        () if has(MERGING_ACTIONS) => project
            .plain(None)
            .found(OperationFinding::ProtectedBranch, "Take /merge out of the text, and leave the merge to a person."),
        () => project.plain((!has(GRAVE_ACTIONS)).then_some(Free)),
    }])
}
