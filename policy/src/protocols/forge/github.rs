//! The REST API of GitHub, and that of Gitea, which follows it.

use super::EndpointClass::{Control, Deploy, Destroy, Free, Ref};
use super::repository::{File, ForgeRepository, NO_FILES, PullRequest, RefContent, Stack, encoded};
use super::{EndpointTable, Forge, Input, Operations};
use crate::protocols::git::refs::RefChange::{Advance, Create, Delete};
use crate::protocols::{Lookup, RequiredInput, Subject};

#[rustfmt::skip]
pub const IN_REPOSITORY: EndpointTable = &[
    ("DELETE", "", Destroy), ("PATCH", "", Control),
    ("*", "branches/**/protection", Control), ("*", "branches/*/protection/**", Control),

    ("POST", "git/refs", Ref(|project, _, input| project.reference(input.required("ref")?, Create, RefContent::Of(input.required("sha")?)))),
    ("PATCH POST", "git/refs/**", Ref(move_ref)),
    ("DELETE", "git/refs/**", Ref(|project, path, _| project.reference(&whole_name(&path[0]), Delete, NO_FILES))),
    ("POST", "branches", Ref(create_branch)),
    ("DELETE", "branches/**", Ref(|project, path, _| project.branch(Some(&path[0]), Delete, NO_FILES))),
    ("POST", "branches/**/rename", Ref(|project, path, input| rename(project, &path[0], input.required("new_name")?))),
    ("PATCH", "branches/**", Ref(|project, path, input| rename(project, &path[0], input.required("name")?))),
    ("PUT", "branches/**", Ref(move_branch)),
    ("POST", "tags", Ref(create_tag)),
    ("DELETE", "tags/**", Ref(|project, path, _| project.reference(&format!("refs/tags/{}", path[0]), Delete, NO_FILES))),
    ("PUT POST DELETE", "contents/**", Ref(contents)),
    ("POST", "diffpatch", Ref(|project, _, input| commit(project, input, RefContent::Unseen))),
    ("POST", "file-contents", Free),
    ("POST", "code-scanning/alerts/*/autofix/commits", Ref(|project, _, input| project.branch(input.text("target_ref")?, Advance, RefContent::Unseen))),
    ("POST", "merges", Ref(|project, _, input| project.branch(Some(input.required("base")?), Advance, RefContent::Of(input.required("head")?)))),
    ("POST", "merge-upstream", Ref(|project, _, input| project.branch(input.text("branch")?, Advance, RefContent::Unseen))),
    ("PUT POST", "pulls/*/merge", Ref(merge)), ("PUT POST", "pulls/*/merge-async", Ref(merge)),
    ("DELETE", "pulls/*/merge", Free),
    ("PUT", "pulls/*/update-branch", Ref(|project, path, _| project.update(pull(project, &path[0])?, false))),
    ("POST", "pulls/*/update", Ref(update)),

    // A new base would take a pending auto-merge with it.
    ("PATCH POST", "pulls/*", Ref(|project, _, input| Ok(vec![project.plain(input.text("base")?.is_none().then_some(Free))]))),
    ("POST", "pulls/*/reviews", Ref(review)), ("POST", "pulls/*/reviews/*", Ref(review)), ("POST", "pulls/*/reviews/*/events", Ref(review)),
    ("*", "pulls/*/reviews/*/dismissals", Control),
    ("POST", "pulls", Free), ("POST PATCH", "pulls/comments/**", Free), ("POST", "pulls/*/comments/**", Free),
    ("*", "pulls/*/requested_reviewers", Free), ("POST PATCH", "commits/*/comments", Free),
    ("POST", "issues", Free), ("PATCH POST", "issues/*", Free), ("POST PATCH", "issues/comments/**", Free),
    ("POST PATCH", "issues/*/comments/**", Free), ("*", "issues/*/labels/**", Free), ("*", "issues/*/assignees", Free),
    ("*", "issues/*/reactions/**", Free), ("POST", "labels", Free), ("POST", "releases/generate-notes", Free),
    ("PATCH", "labels/**", Free), ("POST", "milestones", Free), ("PATCH", "milestones/*", Free),
    ("PUT DELETE", "issues/*/lock", Free), ("*", "issues/*/pin/**", Free), ("PUT DELETE", "issues/comments/*/pin", Free),
    ("*", "issues/*/sub_issues/**", Free), ("DELETE", "issues/*/sub_issue", Free), ("*", "issues/*/dependencies/**", Free),
    ("DELETE", "*/comments/*/reactions/**", Free),
    ("POST", "actions/runs/*/cancel", Free), ("POST", "actions/runs/*/force-cancel", Free),
    ("DELETE", "issues/*", Destroy),
    // No ref has these yet. They are judged when one is to.
    ("POST", "git/blobs", Free), ("POST", "git/trees", Free), ("POST", "git/commits", Free), ("POST", "git/tags", Free),

    ("*", "releases/**", Deploy), ("*", "deployments/**", Deploy), ("*", "dispatches", Deploy), ("*", "pages/**", Deploy),
    ("*", "actions/workflows/*/dispatches", Deploy), ("*", "actions/*/*/rerun", Deploy), ("*", "actions/runs/*/approve", Deploy),
    ("*", "actions/runs/*/rerun-failed-jobs", Deploy), ("*", "actions/runs/*/pending_deployments", Deploy),

    ("*", "branch_protections/**", Control), ("*", "tag_protections/**", Control), ("*", "rulesets/**", Control),
    ("*", "collaborators/**", Control), ("*", "invitations/**", Control), ("*", "teams/**", Control), ("*", "transfer/**", Control),
    ("*", "keys/**", Control), ("*", "hooks/**", Control), ("*", "push_mirrors/**", Control), ("*", "environments/**", Control),
    ("*", "*/secrets/**", Control), ("*", "actions/variables/**", Control), ("*", "actions/permissions/**", Control),
    ("*", "actions/oidc/**", Control), ("*", "actions/workflows/*/*", Control),
    ("*", "statuses/*", Control), ("*", "check-runs/**", Control), ("*", "check-suites/**", Control),
];

pub fn by_id<'s>(
    subject: &'s Subject<'s>,
    forge: Forge,
    root: &str,
    id: &str,
) -> Result<Option<ForgeRepository<'s>>, RequiredInput> {
    let found = subject.ask(Lookup::get(format!("{root}/repositories/{}", encoded(id))))?.json();
    Ok(found["full_name"].as_str().map(|name| ForgeRepository::new(subject, forge, root, name)))
}

fn whole_name(path: &str) -> String {
    format!("refs/{}", path.strip_prefix("refs/").unwrap_or(path))
}

fn move_ref(project: &ForgeRepository<'_>, path: &[String], input: &Input) -> Operations {
    project.reference(&whole_name(&path[0]), input.ref_change("force")?, RefContent::Of(input.required("sha")?))
}

fn move_branch(project: &ForgeRepository<'_>, path: &[String], input: &Input) -> Operations {
    project.branch(Some(&path[0]), input.ref_change("force")?, RefContent::Of(input.required("new_commit_id")?))
}

fn create_branch(project: &ForgeRepository<'_>, _: &[String], input: &Input) -> Operations {
    let start = input.text("old_ref_name")?.or(input.text("old_branch_name")?);
    project.branch(Some(input.required("new_branch_name")?), Create, start.map_or(NO_FILES, RefContent::Of))
}

fn create_tag(project: &ForgeRepository<'_>, _: &[String], input: &Input) -> Operations {
    project.reference(
        &format!("refs/tags/{}", input.required("tag_name")?),
        Create,
        input.text("target")?.map_or(NO_FILES, RefContent::Of),
    )
}

fn rename(project: &ForgeRepository<'_>, old: &str, new: &str) -> Operations {
    Ok([project.branch(Some(old), Delete, NO_FILES)?, project.branch(Some(new), Create, NO_FILES)?].concat())
}

fn contents(project: &ForgeRepository<'_>, path: &[String], input: &Input) -> Operations {
    let mut files = Vec::new();
    let mut add = |path: &str, input: &Input| {
        let earlier = input.text("from_path")?.filter(|earlier| *earlier != path);
        // The request does not prove that the file is there already.
        let is_added = input.text("content")?.is_some() || earlier.is_some();
        let text = input.text("content")?.and_then(super::decoded).unwrap_or_default();
        files.extend(
            [File { patch: text, ..File::named(path, is_added) }]
                .into_iter()
                .chain(earlier.map(|path| File::named(path, false))),
        );
        Ok::<_, RequiredInput>(())
    };
    match path[0].as_str() {
        "" => input.list("files")?.iter().try_for_each(|file| add(file.required("path")?, file))?,
        path => add(path, input)?,
    }
    commit(project, input, RefContent::Files(files))
}

fn commit(project: &ForgeRepository<'_>, input: &Input, content: RefContent<'_>) -> Operations {
    let change = input.ref_change("force_push")?;
    // GitHub would ignore `new_branch`, and write to `branch`.
    let new_branch = input.text("new_branch")?.filter(|_| project.forge == Forge::Gitea);
    project.branch(new_branch.or(input.text("branch")?), change, content)
}

fn pull(project: &ForgeRepository<'_>, number: &str) -> Result<Option<PullRequest>, RequiredInput> {
    let found = project.read(&format!("/pulls/{}", encoded(number)))?;
    let text = |place| found.pointer(place).and_then(|value| value.as_str()).unwrap_or_default().to_owned();
    let is_from_fork = text("/head/repo/full_name") != text("/base/repo/full_name");
    let stack = Stack::of(&found["stack"]);
    Ok(Some(PullRequest {
        base: text("/base/ref"),
        head: text("/head/ref"),
        commit: text("/head/sha"),
        is_from_fork,
        stack,
    })
    .filter(|pull| !pull.base.is_empty()))
}

fn merge(project: &ForgeRepository<'_>, path: &[String], input: &Input) -> Operations {
    project.merge(pull(project, &path[0])?, input.flag("delete_branch_after_merge")?)
}

fn update(project: &ForgeRepository<'_>, path: &[String], input: &Input) -> Operations {
    project.update(pull(project, &path[0])?, input.in_query("style").any(|style| style != "merge"))
}

/// An approval can be what lets a merge through.
pub fn review(project: &ForgeRepository<'_>, _: &[String], input: &Input) -> Operations {
    let approves = input.text("event")?.is_some_and(|event| event.to_uppercase().contains("APPROVE"));
    Ok(vec![project.plain(Some(if approves { Control } else { Free }))])
}
