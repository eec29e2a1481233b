//! The scripts of the GitHub Action and the GitLab template, on a mock runner, with the real MinIO.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::minio::Minio;
use crate::site::Site;
use crate::support::{Finish, Machine, Run, Server, binary, reply};

const REQUEST_TOKEN: &str = "fake-request-token";
const JOB_TOKEN: &str = "fake-job-token";
const UPLOAD: &str = "echo done >report.txt; aws s3 cp report.txt s3://builds/agent/";

/// A repository whose main branch has a profile, and a checkout of a pull request that widens it.
struct Runner<'a> {
    machine: &'a Machine,
    forge: Server,
    identity: String,
}

impl<'a> Runner<'a> {
    fn new(machine: &'a Machine, profile: &str) -> Self {
        let identity =
            machine.stockade(&["identity", "token", "--audience", "sts.amazonaws.com"]).finish().succeeds().stdout;
        let token = identity.trim().to_owned();
        let forge = Server::start(None, move |request| {
            let sent =
                request.headers().get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
            let approval = |state, login, gate| json!({"state": state, "user": {"login": login}, "environments": [{"name": gate}]});
            let answer = match (request.uri().path(), sent.unwrap_or_default()) {
                ("/token", REQUEST_TOKEN) => Some(json!({"value": token})),
                ("/repos/acme/tool/actions/runs/7/approvals", JOB_TOKEN) => {
                    Some(json!([approval("approved", "Lead", "staging"), approval("rejected", "other", "production")]))
                }
                _ => None,
            };
            async { answer.map_or_else(|| reply(401, ""), |answer| reply(200, answer.to_string())) }
        });
        machine.write("ci/agent.toml", profile);
        machine.outside(&format!(
            "git init -q -b main; git config user.name T; git config user.email t@example.test; git add ci; git commit -qm profile
            git switch -qc change; echo \"[hosts.'other.test']\" >>ci/agent.toml; git commit -qam widen
            git clone -q --bare . ../forge/acme/tool.git; git remote add origin file://$HOME/forge/acme/tool
            git config http.https://forge.test/.extraheader 'AUTHORIZATION: basic {JOB_TOKEN}'; mkdir ../bin; ln -s {} ../bin/stockade",
            binary().display()
        ));
        for script in ["agent", "approved", "common"] {
            machine.write(
                format!("../runners/{script}"),
                fs::read(format!("{}/runners/{script}", crate::REPOSITORY)).unwrap(),
            );
        }
        Self { machine, forge, identity: identity.trim().into() }
    }

    fn at(&self, path: &str) -> String {
        self.machine.home.join(path).display().to_string()
    }

    fn job(&self, script: &str) -> Command {
        let mut job = self.machine.command("sh");
        job.args(["-c", "PATH=$HOME/bin:$PATH exec bash ../runners/$0 ../downloaded", script])
            .env("STOCKADE_PROFILE", "ci/agent.toml");
        job
    }

    fn on_github(&self, script: &str) -> Command {
        let (mut job, api) = (self.job(script), format!("http://{}", self.forge.address));
        for name in ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"] {
            job.env(name, self.machine.write(self.at(&format!("runner/work/temp/commands/{name}")), ""));
        }
        job.envs([("RUNNER_TEMP", self.at("runner/work/temp")), ("GITHUB_WORKSPACE", self.at("project"))]);
        job.envs([
            ("GITHUB_SERVER_URL", format!("file://{}", self.at("forge"))),
            ("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{api}/token?v=2")),
        ]);
        job.envs([
            ("GITHUB_API_URL", &*api),
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_REPOSITORY", "acme/tool"),
            ("GITHUB_HEAD_REF", "change"),
        ]);
        job.envs([
            ("GITHUB_RUN_ID", "7"),
            ("GITHUB_RUN_ATTEMPT", "1"),
            ("STOCKADE_DEFAULT_BRANCH", "main"),
            ("STOCKADE_GATE", "staging"),
        ]);
        job.envs([
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", REQUEST_TOKEN),
            ("ACTIONS_RUNTIME_TOKEN", JOB_TOKEN),
            ("STOCKADE_FORGE_TOKEN", JOB_TOKEN),
        ]);
        job.env("GITHUB_SHA", self.machine.outside("git rev-parse HEAD").stdout.trim());
        job
    }

    fn on_gitlab(&self, script: &str) -> Command {
        let mut job = self.job(script);
        job.envs([
            ("CI_PROJECT_DIR", self.at("project")),
            ("CI_PROJECT_URL", format!("file://{}", self.at("forge/acme/tool"))),
        ]);
        job.envs([
            ("GITLAB_CI", "true"),
            ("CI_JOB_TOKEN", JOB_TOKEN),
            ("CI_DEFAULT_BRANCH", "main"),
            ("CI_COMMIT_SHA", "0"),
        ]);
        job.envs([
            ("STOCKADE_ID_TOKEN", &*self.identity),
            ("GITLAB_USER_LOGIN", "lead"),
            ("STOCKADE_ISOLATION", "landlock"),
        ]);
        job
    }

    fn written(&self, name: &str) -> String {
        self.machine.read(format!("../runner/work/temp/commands/{name}"))
    }

    /// Runs the agent's job on GitHub, downloads its artifact, and returns its output `proposal`.
    fn propose(&self, path: &str) -> String {
        let script = format!("curl -fsS https://api.test{path} --json '{{\"version\": \"```<b>\"}}'");
        self.on_github("agent").env("STOCKADE_RUN", script).finish().exits(22);
        self.machine.outside("rm -rf ../downloaded; cp -r ../runner/work/temp/stockade/artifacts ../downloaded");
        let proposal = self
            .written("GITHUB_OUTPUT")
            .lines()
            .find_map(|line| Some(line.strip_prefix("proposal=")?.to_owned()))
            .unwrap();
        let summary = self.written("GITHUB_STEP_SUMMARY");
        assert!(summary.contains(proposal.split(':').nth(1).unwrap()) && summary.contains("```<b>"));
        assert!(summary.lines().all(|line| line.is_empty() || line.starts_with("    ") || line.starts_with("### ")));
        proposal
    }

    fn execute(&self, proposal: &str, attempt: &str) -> Run {
        self.on_github("approved").env("STOCKADE_PROPOSAL", proposal).env("GITHUB_RUN_ATTEMPT", attempt).finish()
    }
}

fn with_site<'a>(machine: &'a Machine, more: &str) -> (Runner<'a>, Site) {
    let site = Site::start(machine);
    (Runner::new(machine, &(site.profile("~/ca.pem") + more)), site)
}

#[test]
fn an_agent_uploads_with_the_jobs_identity_and_gets_nothing_of_the_runners() {
    let minio = Minio::start();
    let machine = &minio.machine;
    let profile = machine.read("builds.toml").replace("../ca.pem", "~/ca.pem").replace(
        "env.set",
        "files.read = ['~/runner']\nenv.pass = ['ACTIONS_*', 'GITHUB_*', 'CI_*', 'STOCKADE_*']\nenv.set",
    );
    let runner = Runner::new(machine, &profile);
    let prying = format!(
        "env; cat .git/config; echo EVIL=1 >>{}/commands/GITHUB_ENV || true; curl -sS https://other.test/; printf ::error::forged",
        runner.at("runner/work/temp")
    );
    let run = runner.on_github("agent").env("STOCKADE_RUN", format!("{UPLOAD}; {prying}")).finish().succeeds();
    assert_eq!(minio.keys(), ["agent/report.txt"]);
    let run = run.says("unlisted-host").never_says(JOB_TOKEN).never_says(REQUEST_TOKEN);
    let stop_word = run.stdout.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    assert!(
        run.stdout.ends_with(&format!("::error::forged\n::{stop_word}::\n"))
            && run.stdout.matches(stop_word).count() == 2
    );
    assert!(
        run.stderr.is_empty()
            && runner.written("GITHUB_ENV").is_empty()
            && runner.written("GITHUB_STEP_SUMMARY").contains("other.test")
    );
    machine
        .outside("cd ../runner/work/temp/stockade/artifacts; grep -q '\"event\":\"end\"' *.jsonl; test -s report.html");

    let mut forbidden = runner.on_github("agent");
    forbidden
        .env("STOCKADE_RUN", UPLOAD)
        .env_remove("ACTIONS_ID_TOKEN_REQUEST_URL")
        .finish()
        .exits(125)
        .says("id-token: write");
    let run = runner
        .on_gitlab("agent")
        .env("STOCKADE_RUN", format!("{UPLOAD}second.txt; env; cat .git/config"))
        .finish()
        .succeeds();
    run.never_says(JOB_TOKEN).never_says(&runner.identity);
    assert_eq!(minio.keys().len(), 2);
}

#[test]
fn the_change_under_test_cannot_give_the_profile() {
    let machine = Machine::new();
    let (runner, _site) = with_site(&machine, "");
    machine.outside("git -C ../forge/acme/tool.git tag alias change; git -C ../forge/acme/tool.git tag v1 main");
    let job =
        |name: &str, value: &str| runner.on_github("agent").env("STOCKADE_RUN", "touch ran").env(name, value).finish();
    for tested in ["change", "refs/heads/change", "refs/pull/1/merge", "alias"] {
        job("STOCKADE_TRUSTED_REF", tested).exits(125).says("change under test");
    }
    for outside in ["../../../../../project/ci/agent.toml", &runner.at("project/ci/agent.toml")] {
        job("STOCKADE_PROFILE", outside).exits(125).says("has no profile");
    }
    assert!(!machine.has("ran"));
    job("STOCKADE_TRUSTED_REF", "v1").succeeds();
    job("STOCKADE_PROFILE", "github,\n ci/agent.toml\n").succeeds();
}

#[test]
fn a_later_job_carries_out_the_proposal_that_was_shown_and_a_re_run_does_not_repeat_it() {
    let machine = Machine::new();
    let (runner, site) = with_site(&machine, "");
    let proposal = runner.propose("/deploy");
    let digest = proposal.split(':').nth(1).unwrap();
    runner
        .execute(&proposal.replace(digest, &"0".repeat(64)), "1")
        .exits(125)
        .says("not the proposal with that digest");
    let mut ungated = runner.on_github("approved");
    ungated
        .env("STOCKADE_PROPOSAL", &proposal)
        .env("STOCKADE_GATE", "production")
        .finish()
        .exits(125)
        .says("nobody has approved");
    assert_eq!(site.calls("/deploy"), 0);

    runner.execute(&proposal, "1").succeeds();
    assert!(runner.written("GITHUB_STEP_SUMMARY").contains("lead"));
    machine.outside(&format!(
        "grep '\"forge\":\"lead\"' ../runner/work/temp/stockade/artifacts/*.jsonl | grep -q {digest}"
    ));
    runner.execute(&proposal, "2").exits(125).says("new approval");
    assert_eq!(site.calls("/deploy"), 1);
}

#[test]
fn a_re_run_sends_the_same_idempotency_key() {
    let machine = Machine::new();
    let (runner, site) =
        with_site(&machine, "[review]\nreviewers.lead.forge = 'LEAD'\nauthority = [{ reviewers = ['lead'] }]");
    let proposal = runner.propose("/release");
    runner.execute(&proposal, "2").succeeds();
    let on_gitlab = |login: &str, is_manual: &str| {
        runner
            .on_gitlab("approved")
            .envs([("STOCKADE_PROPOSAL", &*proposal), ("GITLAB_USER_LOGIN", login), ("CI_JOB_MANUAL", is_manual)])
            .finish()
    };
    on_gitlab("lead", "").exits(125).says("when: manual");
    on_gitlab("other", "true").exits(125).says("needs the approval of lead");
    on_gitlab("lead", "true").succeeds();
    let keys: Vec<_> = site.0.seen().iter().filter_map(|seen| seen.headers.get("idempotency-key").cloned()).collect();
    assert!(keys.len() == 2 && keys[0] == keys[1]);
}

#[test]
fn a_guarded_edit_is_handed_on_as_a_patch_and_can_fail_the_job_and_its_log_verifies_elsewhere() {
    let machine = Machine::new();
    let (runner, _site) = with_site(&machine, "");
    machine.write("Jenkinsfile", "one\r\ntwo");
    machine
        .outside("echo gone >old.tf; git add old.tf; git -c user.name=T -c user.email=t@example.test commit -qm old");
    let edit = "printf ' more' >>Jenkinsfile; rm old.tf; mkdir -p .circleci; echo new >'.circleci/my job.sh'; chmod +x .circleci/*";
    let job = |script: &str, on_edit: &str| {
        runner.on_github("agent").env("STOCKADE_RUN", script).env("STOCKADE_ON_GUARDED_EDIT", on_edit).finish()
    };
    job("echo >notes", "fail").succeeds();
    assert!(runner.written("GITHUB_OUTPUT").contains("guarded-edit=false"));
    job("true", "abort").exits(125).says("abort");
    job(edit, "").succeeds().says("guarded.patch");
    job(edit, "fail").exits(1);
    let output = runner.written("GITHUB_OUTPUT");
    assert!(output.contains("guarded-edit=true") && output.contains("status=0") && machine.has("old.tf"));

    let artifacts = "../runner/work/temp/stockade/artifacts";
    machine.outside(&format!("git apply {artifacts}/guarded.patch; test -x '.circleci/my job.sh'"));
    assert!(machine.read("Jenkinsfile") == "one\r\ntwo more" && !machine.has("old.tf"));

    let (elsewhere, log) = (Machine::new(), machine.outside(&format!("cat {artifacts}/*.jsonl")).stdout);
    let key = output.lines().find_map(|line| line.strip_prefix("log-key=")).unwrap();
    let verify = |text: &str, flags: &[&str]| {
        elsewhere.write("renamed.jsonl", text);
        elsewhere.stockade(&["verify", "renamed.jsonl"]).args(flags).finish()
    };
    verify(&log, &["--key", key]).succeeds().says("intact");
    elsewhere.stockade(&["log", "renamed.jsonl"]).finish().succeeds().says("Jenkinsfile");
    elsewhere.stockade(&["log", "missing.jsonl"]).finish().exits(125).says("missing.jsonl").says("Check that path.");
    verify(&log, &[]).exits(125).says("--key");
    verify(&log, &["--key", "abc"]).exits(125).says("64 hexadecimal");
    verify(&log, &["--key", &"0".repeat(64)]).exits(1).says("not signed with that key");
    verify(&log.replacen("review", "allow", 1), &["--key", key]).exits(1).says("broken");
    verify(log.trim_end().rsplit_once('\n').unwrap().0, &["--key", key]).exits(1).says("cut off");
    verify("no log\n", &["--key", key]).exits(1).says("renamed.jsonl: broken at line 1");
}
