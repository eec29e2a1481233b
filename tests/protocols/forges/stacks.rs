//! Stacked pull requests, in the shapes that GitHub's OpenAPI description and GraphQL schema give them.

use serde_json::{Value, json};

use super::{Forges, REPO, mutation, rest};

/// By number: the stack's base, and the commit of each of its layers from the bottom. The layer `topic` is merged.
fn stack(number: &str) -> Option<(&'static str, &'static [(&'static str, &'static str)])> {
    Some(match number {
        "10" => ("main", &[("lower", "plain"), ("topic", "plain")]),
        "11" => ("feature", &[("lower", "plain"), ("topic", "plain")]),
        "12" => ("feature", &[("lower", "with-ci"), ("topic", "plain")]),
        "13" => ("feature", &[("lower", "plain"), ("topic", "plain"), ("release/1", "plain")]),
        "14" => ("feature", &[]),
        _ => return None,
    })
}

pub fn read(target: &str, body: &Value) -> Option<Value> {
    let repo = json!({"full_name": "acme/tool"});
    if let Some(number) = target.strip_prefix("/repos/acme/tool/pulls/") {
        let stack = json!({"number": number.parse::<u32>().ok()?, "base": {"ref": stack(number)?.0, "sha": "abc"}});
        let head = json!({"ref": "topic", "sha": "plain", "repo": repo});
        return Some(json!({"base": {"ref": "lower", "repo": repo}, "head": head, "stack": stack}));
    }
    if let Some(number) = target.strip_prefix("/repos/acme/tool/stacks/") {
        let layers =
            stack(number)?.1.iter().map(|(name, sha)| json!({"state": "open", "head": {"ref": name, "sha": sha}}));
        return Some(json!({"pull_requests": layers.collect::<Vec<_>>()}));
    }
    let id = body["variables"]["id"].as_str()?.strip_prefix("LAYER-")?;
    let node = match (body["query"].as_str()?.contains("stack"), id) {
        (false, _) => json!({
            "repository": {"nameWithOwner": "acme/tool"}, "baseRefName": "lower", "headRefName": "topic", "headRefOid": "plain",
        }),
        (true, "old-server") => {
            let about = json!({"code": "undefinedField", "typeName": "PullRequest", "fieldName": "stack"});
            return Some(json!({"errors": [{"extensions": about}]}));
        }
        (true, "throttled") => return Some(json!({"errors": [{"type": "RATE_LIMITED"}]})),
        (true, "alone") => json!({"stack": null}),
        (true, number) => json!({"stack": {"number": number.parse::<u32>().ok()?, "baseRefName": stack(number)?.0}}),
    };
    Some(json!({"data": {"node": node}}))
}

#[test]
fn a_stacked_pull_request_is_judged_by_all_that_lands_with_it() {
    let merge = |number: &str| rest(REPO, &format!("PUT /pulls/{number}/merge-async"), "{}");
    let by_id = |name: &str, id: &str| mutation(&format!(r#"{name}(input: {{pullRequestId: "LAYER-{id}"}})"#));
    Forges::new().check(&[
        ("protected-branch", merge("10")),
        ("protected-branch", rest(REPO, "PUT /pulls/10/merge", "{}")),
        ("protected-branch", by_id("enablePullRequestAutoMerge", "10")),
        ("protected-branch", by_id("enqueuePullRequest", "10")),
        ("protected-branch", by_id("mergePullRequest", "10")),
        ("protected-branch", by_id("enqueuePullRequest", "throttled")),
        ("protected-branch", merge("13")),
        ("change-controls", merge("12")),
        ("change-controls", by_id("enqueuePullRequest", "12")),
        ("change-controls", merge("14")),
        ("unknown-write", rest(REPO, "POST /stacks", r#"{"pull_requests": [1, 2]}"#)),
        ("granted-host", merge("11")),
        ("granted-host", merge("2")),
        ("granted-host", by_id("enqueuePullRequest", "11")),
        ("granted-host", by_id("mergePullRequest", "alone")),
        ("granted-host", by_id("mergePullRequest", "old-server")),
    ]);
}
