//! Real git and curl, with `git http-backend` standing in for GitHub.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::scene::{KEY, Scene};
use crate::support::{Finish, Reply, reply};

const CLONE: &str = "git clone -q https://github.com/team/tool.git /tmp/tool; cd /tmp/tool; git log --format=%s";
const DOWNLOAD: &str = "curl -fsS https://api.github.com/repos https://raw.githubusercontent.com/raw \
    https://codeload.github.com/archive https://release-assets.githubusercontent.com/asset";

fn github() -> Scene {
    let root = Arc::new(tempfile::tempdir().unwrap());
    let create = "git init -q --bare -b main team/tool.git; cd team/tool.git; git config http.receivepack true
        git branch main $(git -c user.name=T -c user.email=t@example.com commit-tree -m Published $(git mktree))";
    let mut shell = Command::new("sh");
    shell.args(["-ec", create]).current_dir(root.path()).env("HOME", root.path()).finish().succeeds();
    Scene::new("github", move |request| serve(root.path().to_owned(), request))
}

async fn serve(root: PathBuf, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    if !head.uri.path().contains(".git/") {
        return reply(200, "");
    }
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.env("REQUEST_METHOD", head.method.as_str()).env("PATH_INFO", head.uri.path());
    backend.env("QUERY_STRING", head.uri.query().unwrap_or_default());
    backend.envs(head.headers.get("content-type").map(|kind| ("CONTENT_TYPE", kind.to_str().unwrap())));
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&body).unwrap();
    let output = backend.wait_with_output().unwrap().stdout;
    let (headers, body) = output.split_at(output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let kind = str::from_utf8(headers).unwrap().lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap();
    let mut response = reply(200, body.to_vec());
    response.headers_mut().insert("content-type", kind.parse().unwrap());
    response
}

#[test]
fn a_public_repository_needs_no_token() {
    let scene = github();
    scene.session(&format!("{CLONE}; {DOWNLOAD}")).finish().succeeds().says("Published");
    assert_eq!(scene.sent("/", "authorization"), [""]);
}

#[test]
fn the_token_goes_to_each_host_in_its_own_form_and_stays_outside() {
    let scene = github();
    let run = scene.session(&format!("{CLONE}; {DOWNLOAD}; env")).env("GH_TOKEN", KEY).finish();
    run.succeeds().says("Published").says("GH_TOKEN=stockade-placeholder").never_says(KEY);
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{KEY}")));
    let bearer = format!("Bearer {KEY}");
    for (target, sent) in [("/team", &*basic), ("/repos", &bearer), ("/raw", &bearer), ("/archive", ""), ("/asset", "")]
    {
        assert_eq!(scene.sent(target, "authorization"), [sent], "{target}");
    }
}

#[test]
fn writing_takes_a_flag() {
    let scene = github();
    scene.machine.outside("git init -q; git remote add origin https://github.com/team/tool.git");
    let push = format!("{CLONE}; git push origin HEAD:refs/heads/topic");
    for (script, flag) in [
        (&*push, "github.com=write"),
        ("curl --fail-with-body -sS -X POST https://api.github.com/repos/team/tool/pulls", "api.github.com=write"),
    ] {
        scene.session(script).env("GH_TOKEN", KEY).finish().fails("Rule: read-only-host");
        assert_eq!(scene.machine.verdicts().last().unwrap(), "deny read-only-host");
        scene.session_with(&["--host", flag], script).env("GH_TOKEN", KEY).finish().succeeds();
    }
    scene.session("git ls-remote https://github.com/team/tool.git").finish().says("refs/heads/topic");
}

/// What the real `gh` asks of the API, with the links that GitHub gives for a download.
async fn api(request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let body: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let (query, repository) = (body["query"].as_str().unwrap_or_default(), json!({"nameWithOwner": "team/tool"}));
    let path = head.uri.path().trim_start_matches("/repos/team/tool");
    let link = match path {
        "/actions/runs/1/logs" => "https://results-receiver.actions.githubusercontent.com/file",
        "/actions/artifacts/1/zip" => "https://productionresultssa19.blob.core.windows.net/file",
        _ => "",
    };
    if !link.is_empty() {
        let mut moved = reply(302, "");
        moved.headers_mut().insert("location", link.parse().unwrap());
        return moved;
    }
    let issue = json!({"__typename": "Issue", "id": "I", "number": 7, "title": "Pump"});
    let data = match () {
        () if query.contains("node(id: $id)") => {
            json!({"node": {"repository": repository, "number": 7, "title": "Pump"}})
        }
        () if query.contains("issueOrPullRequest") => json!({"repository": {"hasIssuesEnabled": true, "issue": issue}}),
        () if query.contains("LinkedBranchFeature") => json!({"LinkedBranch": {"fields": [{"name": "id"}]}}),
        () if query.contains("FindRepoBranchID") => {
            json!({"repository": {"id": "R", "defaultBranchRef": {"target": {"oid": "abc"}}}})
        }
        () if query.contains("createLinkedBranch") => {
            json!({"createLinkedBranch": {"linkedBranch": {"ref": {"name": "7-pump"}}}})
        }
        () => json!({}),
    };
    let rest = json!({"id": 1, "workflow_id": 1, "default_branch": "main", "files": [], "content": "downloaded"});
    let mut response = reply(200, if query.is_empty() { rest } else { json!({"data": data}) }.to_string());
    response.headers_mut().insert("content-type", "application/json".parse().unwrap());
    response
}

#[test]
fn the_housekeeping_of_gh_is_not_held() {
    let scene = Scene::new("github", api);
    scene.machine.outside("git init -q; git remote add origin https://github.com/team/tool.git");
    // Outside the repository, so that gh does not go on to fetch the new branch.
    let script = "cd /tmp; export GH_REPO=team/tool; gh issue develop 7; gh issue lock 7; gh issue pin 7
        gh label edit bug --color 00ff00; gh run cancel 1";
    scene.session_with(&["--host", "api.github.com=write"], script).env("GH_TOKEN", KEY).finish().succeeds();
    scene.assert_nothing_was_refused();
    let decisions = scene.machine.records("decision");
    let writes = decisions.iter().filter(|decision| decision["action"]["verb"] == "write");
    assert_eq!(writes.count(), 5, "{decisions:#?}");
}

#[test]
fn logs_artifacts_and_large_files_can_be_downloaded_without_the_token() {
    let scene = Scene::new("github", api);
    let script = "for path in runs/1/logs artifacts/1/zip; do gh api repos/team/tool/actions/$path; done
        curl -fsS https://github-cloud.githubusercontent.com/file";
    let run = scene.session(script).env("GH_TOKEN", KEY).finish().succeeds();
    assert_eq!(run.stdout.matches("downloaded").count(), 3, "{run:#?}");
    assert_eq!(scene.sent("/file", "authorization"), [""]);
    scene.session("curl --fail-with-body -sS https://other.blob.test/file").finish().fails("unlisted-host");
}
