//! `stockade identity setup`: for each credential, the commands that make its service trust this identity.

use ledger::Claims;
use profiles::{Aws, Azure, Credential, Gcp, Kubernetes, OctoSts, Profile, Vault};
use serde_json::{Value, json};
use session::output::{command_line, plain};

/// Google takes no longer subject.
const MAX_GOOGLE_SUBJECT: usize = 127;

/// Lines for a shell. `claims` is `None` for a credential that takes no identity token.
pub fn lines(credential: &Credential, claims: Option<&Claims>, profile: &Profile) -> Vec<String> {
    match (credential, claims) {
        _ if let Some((settings, role)) = credential.aws().and_then(|aws| Some((aws, aws.role.as_ref()?))) => {
            aws(settings, role, claims)
        }
        (Credential::Kubernetes(cluster), _) if let Some(account) = cluster.service_account() => {
            kubernetes(cluster, account, profile)
        }
        (Credential::Gcp(pool), Some(claims)) => gcp(pool, claims),
        (Credential::Azure(application), Some(claims)) => azure(application, claims),
        (Credential::Vault(secret), Some(claims)) => vault(secret, claims, profile),
        (Credential::OctoSts(policy), Some(claims)) => octo_sts(policy, claims),
        (Credential::GithubApp(app), _) => vec![note(&format!(
            "Install the app on {}, with at least the permissions {}.",
            app.repositories.join(", "),
            json!(app.permissions)
        ))],
        (_, Some(Claims { issuer, subject, audience })) => {
            let claims = json!({"iss": issuer, "sub": subject, "aud": audience});
            vec![note(&format!("Have the service accept tokens with {claims}."))]
        }
        (_, None) => vec![note("It needs no set-up.")],
    }
}

fn aws(settings: &Aws, role: &str, claims: Option<&Claims>) -> Vec<String> {
    let arn: Vec<_> = role.split(':').collect();
    let account = format!("arn:{}:iam::{}", arn.get(1).unwrap_or(&"aws"), arn.get(4).unwrap_or(&""));
    let mut actions = vec![if claims.is_some() { "sts:AssumeRoleWithWebIdentity" } else { "sts:AssumeRole" }];
    actions.extend((!settings.tags.is_empty()).then_some("sts:TagSession"));
    actions.extend(settings.source_identity.as_ref().map(|_| "sts:SetSourceIdentity"));

    let mut statement = json!({"Effect": "Allow", "Action": actions});
    let mut lines = Vec::new();
    if let Some(Claims { issuer, subject, audience }) = claims {
        let name = issuer.trim_start_matches("https://").trim_end_matches('/');
        statement["Principal"] = json!({"Federated": format!("{account}:oidc-provider/{name}")});
        statement["Condition"] =
            json!({"StringEquals": {format!("{name}:aud"): audience, format!("{name}:sub"): subject}});
        lines.push(run("aws iam create-open-id-connect-provider", &["--url", issuer, "--client-id-list", audience]));
    } else {
        statement["Principal"] = json!({"AWS": format!("{account}:root")});
        if let Some(id) = &settings.external_id {
            statement["Condition"] = json!({"StringEquals": {"sts:ExternalId": id}});
        }
        lines.push(note(
            "This trusts whoever the account lets assume the role. Name yourself as Principal to narrow it.",
        ));
    }
    let trust = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    let named = role.split_once(":role").map_or("", |(_, path)| path);
    let (path, name) = named.split_at(named.rfind('/').map_or(0, |slash| slash + 1));
    let (longest, policy) =
        (settings.ttl().as_secs().max(3600).to_string(), settings.session_policy().unwrap_or_default().to_string());
    let role = ["--role-name", name, "--path", path, "--max-session-duration", &longest];
    lines.push(note("If the role exists, add this statement to its trust policy instead."));
    lines.push(run("aws iam create-role", &[&role[..], &["--assume-role-policy-document", &trust]].concat()));
    lines.push(run(
        "aws iam put-role-policy",
        &["--role-name", name, "--policy-name", &name_for(&policy), "--policy-document", &policy],
    ));
    lines
}

fn gcp(settings: &Gcp, Claims { issuer, subject, audience }: &Claims) -> Vec<String> {
    let [project, pool, provider] = settings.provider_parts().unwrap_or_default();
    // The condition admits one subject, so its end is enough to name it.
    let skipped = subject.len().saturating_sub(MAX_GOOGLE_SUBJECT);
    let short = subject.get(skipped..).unwrap_or_default();
    let mapping =
        if skipped == 0 { "google.subject=assertion.sub".into() } else { format!("google.subject={}", json!(short)) };
    let member = format!(
        "principal://iam.googleapis.com/projects/{project}/locations/global/workloadIdentityPools/{pool}/subject/{short}"
    );
    let (place, condition) =
        (["--project", project, "--location", "global"], format!("assertion.sub == {}", json!(subject)));
    let trust = [
        ["--workload-identity-pool", pool],
        ["--issuer-uri", issuer],
        ["--allowed-audiences", audience],
        ["--attribute-mapping", &mapping],
        ["--attribute-condition", &condition],
    ];
    vec![
        run("gcloud iam workload-identity-pools create", &[&[pool][..], &place].concat()),
        run(
            "gcloud iam workload-identity-pools providers create-oidc",
            &[&[provider][..], &place, &trust.concat()].concat(),
        ),
        match &settings.service_account {
            Some(account) => run(
                "gcloud iam service-accounts add-iam-policy-binding",
                &[account, "--role", "roles/iam.workloadIdentityUser", "--member", &member],
            ),
            None => note(&format!("Then grant roles to the member {member}")),
        },
    ]
}

fn azure(settings: &Azure, Claims { issuer, subject, audience }: &Claims) -> Vec<String> {
    let name = name_for(&format!("{issuer} {subject}"));
    let credential = json!({"name": name, "issuer": issuer, "subject": subject, "audiences": [audience]}).to_string();
    vec![
        run(
            "az ad app federated-credential create",
            &["--id", settings.client_id.as_deref().unwrap_or_default(), "--parameters", &credential],
        ),
        note("Then assign the application a role on just the resources that it needs."),
    ]
}

fn kubernetes(settings: &Kubernetes, (namespace, name): (&str, &str), profile: &Profile) -> Vec<String> {
    let context = Vec::from_iter(settings.context.iter().flat_map(|context| ["--context", context]));
    let create = |arguments: &[&str]| run("kubectl create", &[arguments, &context].concat());
    let (account, binding) = (format!("{namespace}:{name}"), format!("stockade-{namespace}-{name}"));
    let is_its_own = |credential: &String| matches!(profile.credentials.get(credential), Some(Credential::Kubernetes(own)) if own == settings);
    let hosts = profile.hosts.iter().filter(|(_, host)| host.credential.as_ref().is_some_and(is_its_own));
    let edit = |written: &String| match written.contains('*') {
        true => note(&format!("Bind the role `edit` to it in each namespace that matches {written}.")),
        false => create(&[
            "rolebinding",
            &binding,
            "--clusterrole",
            "edit",
            "--serviceaccount",
            &account,
            "--namespace",
            written,
        ]),
    };
    let start = [
        create(&["namespace", namespace]),
        create(&["serviceaccount", name, "--namespace", namespace]),
        create(&["clusterrolebinding", &binding, "--clusterrole", "view", "--serviceaccount", &account]),
    ];
    let listed = Vec::from_iter(hosts.flat_map(|(_, host)| &host.namespaces));
    let others = listed
        .iter()
        .filter(|name| !name.contains('*') && **name != namespace)
        .map(|name| create(&["namespace", name]));
    start.into_iter().chain(others).chain(listed.iter().copied().map(edit)).collect()
}

fn vault(settings: &Vault, Claims { issuer, subject, audience }: &Claims, profile: &Profile) -> Vec<String> {
    let role = &settings.role;
    // A role has one policy, so that must serve every credential that logs in with it.
    let paths = profile.credentials.values().filter_map(|credential| match credential {
        Credential::Vault(other) if other.role == *role && other.endpoint.as_str() == settings.endpoint.as_str() => {
            Some(&other.path)
        }
        _ => None,
    });
    let mut policy = json!({"path": {}});
    for path in paths {
        policy["path"][path] = json!({"capabilities": ["read"]});
        policy["path"][format!("sys/leases/revoke/{path}/*")] = json!({"capabilities": ["update"]});
    }
    let trust = json!({
        "role_type": "jwt",
        "user_claim": "sub",
        "bound_subject": subject,
        "bound_audiences": [audience],
        "token_policies": [role],
        "token_ttl": "15m",
    });
    let (mount, piped) =
        (settings.mount(), |input: Value, command| format!("{} | {command}", run("printf %s", &[&input.to_string()])));
    let config =
        [format!("auth/{mount}/config"), format!("oidc_discovery_url={issuer}"), format!("bound_issuer={issuer}")];
    vec![
        note(&format!(
            "This replaces the issuer of the mount `{mount}`, and the role and the policy `{role}`. \
             Give each issuer its own `mount`, and each subject its own `role`."
        )),
        run("vault auth enable", &["-path", mount, "jwt"]),
        format!("vault write {}", command_line(&config)),
        piped(policy, run("vault policy write", &[role, "-"])),
        piped(trust, run("vault write", &[&format!("auth/{mount}/role/{role}"), "-"])),
    ]
}

fn octo_sts(settings: &OctoSts, Claims { issuer, subject, audience }: &Claims) -> Vec<String> {
    let repository =
        if settings.scope.contains('/') { settings.scope.clone() } else { format!("{}/.github", settings.scope) };
    let mut policy: Vec<_> = [("issuer", issuer), ("subject", subject), ("audience", audience)]
        .map(|(key, value)| format!("{key}: {}", json!(value)))
        .into();
    policy.push("permissions: { contents: read }".into());
    vec![
        note(&format!(
            "Install octo-sts on {repository}, and commit this to its default branch, with the permissions that you need."
        )),
        "mkdir -p .github/chainguard".into(),
        format!("printf '%s\\n' {} > .github/chainguard/{}.sts.yaml", command_line(&policy), settings.identity),
    ]
}

/// So that setting up one thing does not replace another.
fn name_for(content: &str) -> String {
    format!("stockade-{}", &ledger::digest(content.as_bytes())[..8])
}

fn run(program: &str, arguments: &[&str]) -> String {
    format!("{program} {}", command_line(&arguments.iter().map(ToString::to_string).collect::<Vec<_>>()))
}

pub fn note(text: &str) -> String {
    format!("# {}", plain(text))
}
