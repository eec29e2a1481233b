//! The REST API of GitLab.

use super::Meaning::{Control, Deploy, Destroy, Free, Road};
use super::github::NOTHING;
use super::project::{Content, File, Project, Pull, encoded};
use super::{Deeds, Forge, Input, Table};
use crate::OperationFinding;
use crate::protocols::git::refs::Change::{Advance, Create, Delete, Rewrite};
use crate::protocols::{Lookup, RequiredInput, Subject, lists};

pub const ROOT: &str = "/api/v4";

/// A line of a comment or a description that starts with one of these is obeyed.
const MERGING_ACTIONS: &str = "/merge /ship";
const GRAVE_ACTIONS: &str =
    "/approve /submit_review /rebase /target_branch /run_pipeline /move /clone /publish /create_merge_request";

#[rustfmt::skip]
pub const IN_PROJECT: Table = &[
    ("DELETE", "", Destroy), ("PUT", "", Control),

    ("POST", "repository/branches", Road(|project, _, input| project.branch(Some(input.required("branch")?), Create, Content::Of(input.required("ref")?)))),
    ("PUT", "repository/branches/*/*", Control),
    ("DELETE", "repository/branches/**", Road(|project, path, _| project.branch(Some(&path[0]), Delete, NOTHING))),
    ("POST", "repository/tags", Road(|project, _, input| project.reference(&format!("refs/tags/{}", input.required("tag_name")?), Create, Content::Of(input.required("ref")?)))),
    ("DELETE", "repository/tags/**", Road(|project, path, _| project.reference(&format!("refs/tags/{}", path[0]), Delete, NOTHING))),
    ("POST PUT DELETE", "repository/files/**", Road(|project, path, input| commit(project, input, vec![file(&path[0], input)?]))),
    ("PUT", "repository/submodules/**", Road(|project, path, input| commit(project, input, vec![File::named(&path[0], false)]))),
    ("POST", "repository/commits", Road(|project, _, input| actions(project, input, ["file_path", "previous_path"]))),
    ("POST", "repository/commits/*/cherry_pick", Road(unseen)), ("POST", "repository/commits/*/revert", Road(unseen)),
    ("POST", "repository/changelog", Road(unseen)),
    ("PUT", "merge_requests/*/merge", Road(|project, path, input| merge(project, &path[0], input.flag("should_remove_source_branch")?))),
    ("POST", "merge_trains/merge_requests/*", Road(|project, path, _| merge(project, &path[0], false))),
    ("PUT", "merge_requests/*/rebase", Road(|project, path, _| project.update(pull(project, &path[0])?, true))),

    // A new target would take a pending auto-merge with it.
    ("PUT", "merge_requests/*", Road(|project, path, input| if input.flag("target_branch")? { Ok(vec![project.plain(None)]) } else { comment(project, path, input) })),
    ("POST", "merge_requests", Road(comment)), ("POST", "issues", Road(comment)), ("PUT", "issues/*", Road(comment)),
    ("POST PUT", "*/*/notes/**", Road(comment)), ("POST PUT", "*/*/discussions/**", Road(comment)),
    ("POST", "repository/commits/*/comments", Road(comment)), ("*", "*/*/award_emoji/**", Free), ("POST", "labels", Free),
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
pub fn project<'s>(subject: &'s Subject<'s>, id: &str) -> Result<Option<Project<'s>>, RequiredInput> {
    let found = (!id.contains('/'))
        .then(|| subject.ask(Lookup::get(format!("{ROOT}/projects/{}", encoded(id)))))
        .transpose()?;
    let name = found.map_or(Some(id.into()), |found| found.json()["path_with_namespace"].as_str().map(str::to_owned));
    Ok(name.map(|name| Project::new(subject, Forge::Gitlab, ROOT, &name)))
}

fn file(path: &str, input: &Input) -> Result<File, RequiredInput> {
    let content = input.text("content")?;
    let is_encoded = input.text("encoding")?.is_some_and(|encoding| encoding.eq_ignore_ascii_case("base64"));
    let patch = content.and_then(|text| if is_encoded { super::decoded(text) } else { Some(text.into()) });
    Ok(File { patch: patch.unwrap_or_default(), ..File::named(path, content.is_some()) })
}

/// REST and GraphQL spell the two paths differently.
pub fn actions(project: &Project<'_>, input: &Input, [path, previous]: [&str; 2]) -> Deeds {
    let mut files = Vec::new();
    for action in input.list("actions")? {
        let (own, earlier) = (file(action.required(path)?, &action)?, action.text(previous)?);
        files.push(File { is_added: own.is_added || earlier.is_some(), ..own });
        files.extend(earlier.map(|path| File::named(path, false)));
    }
    commit(project, input, files)
}

fn commit(project: &Project<'_>, input: &Input, files: Vec<File>) -> Deeds {
    let (branch, change) = (Some(input.required("branch")?), if input.flag("force")? { Rewrite } else { Advance });
    let start = match (input.flag("start_project")?, input.text("start_sha")?) {
        (true, _) => project.branch(branch, change, Content::Unseen)?,
        (_, Some(start)) => project.branch(branch, change, Content::Of(start))?,
        _ => Vec::new(),
    };
    Ok([project.branch(branch, change, Content::Files(files))?, start].concat())
}

fn unseen(project: &Project<'_>, _: &[String], input: &Input) -> Deeds {
    project.branch(input.text("branch")?, Advance, Content::Unseen)
}

fn pull(project: &Project<'_>, number: &str) -> Result<Option<Pull>, RequiredInput> {
    let found = project.read(&format!("/merge_requests/{}", encoded(number)))?;
    let text = |name| found[name].as_str().unwrap_or_default().to_owned();
    let is_from_fork = found["source_project_id"] != found["target_project_id"];
    Ok(Some(Pull {
        base: text("target_branch"),
        head: text("source_branch"),
        commit: text("sha"),
        is_from_fork,
        stack: None,
    })
    .filter(|pull| !pull.base.is_empty()))
}

pub fn merge(project: &Project<'_>, number: &str, deletes_head: bool) -> Deeds {
    project.merge(pull(project, number)?, deletes_head)
}

pub fn comment(project: &Project<'_>, _: &[String], input: &Input) -> Deeds {
    let lines = || input.texts().flat_map(|text| text.split(['\n', '\r']));
    let has = |actions| lines().filter_map(|line| line.split_whitespace().next()).any(|word| lists(actions, word));
    Ok(vec![match () {
        () if has(MERGING_ACTIONS) => project
            .plain(None)
            .found(OperationFinding::ProtectedBranch, "Take /merge out of the text, and leave the merge to a person."),
        () => project.plain((!has(GRAVE_ACTIONS)).then_some(Free)),
    }])
}
