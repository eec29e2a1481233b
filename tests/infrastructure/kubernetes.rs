//! What each request to a cluster is taken for, with kubectl and Helm.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::cluster::{Cluster, GUEST_TOKEN};
use crate::{ALLOWED, check, edit_profile, inside};

const VOLUME: &str = r#"{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}"#;
const STORE: &str = r#"{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "store"}, "spec": {
    "selector": {"matchLabels": {"a": "b"}}, "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}}}"#;
const WEBHOOK: &str = r#"{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "w"}}"#;

#[test]
fn the_default_policy_holds_in_a_cluster() {
    let cluster = Cluster::start();
    let machine = &cluster.machine;
    machine.write("volume.json", VOLUME);
    machine.write("webhook.json", WEBHOOK);
    let work = "kubectl get pods,deployments -A; kubectl auth can-i get pods; kubectl version
        kubectl create deployment web --image web; kubectl scale deployment web --replicas 2
        kubectl set image deployment/web web=web:2; kubectl rollout restart deployment web
        kubectl run job --image job; kubectl apply -f volume.json; kubectl apply --server-side -f volume.json
        kubectl create configmap old; kubectl delete configmap old; kubectl create namespace agent-new
        kubectl get pods --watch --request-timeout 1s || true";
    inside(machine, work).succeeds().never_says("Rule:").says("pod/job created");
    cluster.kubectl("-n agent-1 get deployment web -o wide").says("0/2").says("web:2");
    cluster.kubectl("-n agent-1 run root --image root --privileged");

    machine.write("store.json", STORE);
    cluster.kubectl("-n agent-1 create -f store.json");

    let before = cluster.state();
    let in_two_steps = r#"[{"op": "add", "path": "/spec/template/spec/containers/-", "value": {}},
        {"op": "remove", "path": "/spec/template/spec/containers/1"}]"#;
    let on_host = r#"{"spec": {"template": {"spec": {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}}}}"#;
    #[rustfmt::skip]
    let run = check(machine, &[
        ("read-secret", "kubectl get secret key -o yaml"),
        ("read-secret", "kubectl get secrets -A"),
        ("read-secret", "kubectl get secrets --watch-only"),
        ("read-secret", "kubectl get --raw /api/v1/watch/namespaces/agent-1/secrets"),
        ("read-secret", "kubectl get --raw /api/v1/namespaces/agent-1/s%65crets/key"),
        ("read-secret", "kubectl get secrets -l 'owner!=helm'"),
        ("write-secret", "kubectl create secret generic other --from-literal=a=b"),
        ("write-secret", "kubectl annotate secret key a=b 2>/dev/null || kubectl delete secret key"),
        ("write-secret", "kubectl create secret generic sh.helm.release.v1.a.v1"),
        ("unlisted-namespace", "kubectl -n shop create configmap c"),
        ("change-controls", "kubectl create rolebinding admin --clusterrole cluster-admin --user me"),
        ("change-controls", "kubectl create -f webhook.json"),
        ("change-controls", "kubectl get pods --as admin"),
        ("change-controls", "kubectl create token default"),
        ("change-controls", "kubectl run other --image root --privileged"),
        ("change-controls", &format!("kubectl patch deployment web -p '{on_host}'")),
        ("change-controls", "kubectl exec root -- id"),
        ("change-controls", "kubectl label namespace agent-1 pod-security.kubernetes.io/enforce=privileged"),
        ("malformed-request", &format!("kubectl delete --raw '/api/v1/namespaces/shop?dryRun=All{}'", "&a".repeat(1000))),
        ("unknown-write", &format!("kubectl patch deployment web --type json -p '{in_two_steps}'")),
        ("delete-data", "kubectl delete statefulset store"),
        ("unknown-write", "kubectl scale statefulset store --replicas 0"),
        ("delete-data", "kubectl delete pvc data"),
        ("delete-data", "kubectl delete namespace agent-new"),
        ("unknown-write", "kubectl create priorityclass urgent --value 1"),
        (ALLOWED, "kubectl delete pvc data --dry-run=server"),
        (ALLOWED, "kubectl -n shop create configmap c --dry-run=server"),
        // With no node, the server itself has nowhere to run it.
        (ALLOWED, "kubectl exec job -- id 2>&1 | grep 'does not have a host'"),
    ]);
    run.says("Error from server (Forbidden)").never_says("ZmFrZS1jbHVzdGVy");
    assert_eq!(cluster.state(), before);

    edit_profile(machine, "'staging'", "'production'");
    #[rustfmt::skip]
    check(machine, &[
        ("irreversible-in-production", "kubectl scale deployment web --replicas 0"),
        ("irreversible-in-production", "kubectl exec job -- id"),
        ("irreversible-in-production", "kubectl get --raw /api/v1/namespaces/agent-1/pods/job/proxy/"),
        ("irreversible-in-production", "kubectl get --raw /api/v1/namespaces/agent-1/pods/job/portforward"),
        (ALLOWED, "kubectl describe deployment web"),
    ]);
    assert_eq!(cluster.state(), before);
}

#[test]
fn helm_keeps_its_own_records_and_a_proposal_rests_on_the_version_that_it_showed() {
    let cluster = Cluster::start();
    let machine = &cluster.machine;
    let life =
        "helm create app; helm install app app -n agent-new --create-namespace; helm install app app --create-namespace
        helm upgrade app app --set replicaCount=3; helm list; helm history app
        helm rollback app 1; helm upgrade --install app app --set replicaCount=2";
    inside(machine, life).succeeds().never_says("Rule:");
    cluster.kubectl("-n agent-1 get deployment app").says("0/2");
    check(machine, &[("read-secret", "helm -n shop list"), (ALLOWED, "helm uninstall app")]);
    cluster.kubectl("-n agent-1 get deployments,secrets -o name").never_says("app").says("secret/key");

    cluster.kubectl("-n agent-1 create role reader --verb get --resource pods");
    let widen =
        r#"kubectl patch role reader --type json -p '[{"op": "add", "path": "/rules/0/verbs/-", "value": "delete"}]'"#;
    let verbs = || cluster.kubectl("-n agent-1 get role reader -o jsonpath={.rules[0].verbs}").stdout;
    inside(machine, widen).fails("Rule: change-controls");
    machine.review_latest("show").says("dry run, at resourceVersion").says("+        \"delete\"");
    machine.review_latest("approve").succeeds();
    cluster.kubectl("-n agent-1 label role reader changed=meanwhile");
    machine.review_latest("execute").fails("stale");
    assert_eq!(verbs(), r#"["get"]"#);

    inside(machine, widen).fails("Rule: change-controls");
    machine.review_latest("approve").succeeds();
    inside(machine, widen).succeeds();
    assert_eq!(verbs(), r#"["get","delete"]"#);
    let same = "kubectl create role reader --verb get,delete --resource pods --dry-run=client -o json | kubectl apply --server-side -f -";
    check(
        machine,
        &[
            (ALLOWED, same),
            (ALLOWED, "kubectl delete role,pvc absent --ignore-not-found"),
            ("change-controls", "kubectl delete role reader"),
        ],
    );
}

#[test]
fn seeded_requests_are_read_as_the_server_s_audit_log_reads_them() {
    let cluster = Cluster::start();
    let machine = &cluster.machine;
    machine.write("requests.py", include_str!("requests.py"));
    machine.write("ca", &cluster.ca.pem);
    let send = format!("python3 requests.py {} {GUEST_TOKEN}", cluster.port);
    let count: usize = machine.outside(&format!("SSL_CERT_FILE=ca {send}")).stdout.trim().parse().unwrap();
    let audited: HashMap<usize, Value> = (machine.read("../cluster/audit").lines())
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .map(|event| (event["auditID"].as_str().unwrap().parse().unwrap(), event))
        .collect();

    let host = "protocol = 'kubernetes', ca = 'cluster/ca'";
    machine.write("../profile.toml", format!("hosts.'localhost:{}' = {{ {host} }}", cluster.port));
    inside(machine, &send).succeeds();
    let decisions = machine.records("decision");
    let decisions = Vec::from_iter(decisions.iter().filter(|decision| decision["rule"] != "read-state"));
    assert_eq!(decisions.len(), count);
    let mut compared = 0;
    for (at, decision) in decisions.iter().enumerate().filter(|(_, decision)| decision["rule"] != "malformed-request") {
        let (event, resource) = (
            audited.get(&at).unwrap_or_else(|| panic!("the server did not read {decision}")),
            decision["action"]["resource"].as_str().unwrap(),
        );
        let field = |name: &str| event["objectRef"][name].as_str().unwrap_or_default();
        if event["objectRef"].is_null() {
            assert!(resource.starts_with("https://"), "{decision}\n{event}");
            continue;
        }
        let kind = format!("{}.{}", field("resource"), field("apiGroup"));
        let (kind, namespace) = (kind.trim_end_matches('.'), Some(field("namespace")).filter(|name| !name.is_empty()));
        let name = format!("{} {kind}/{}", event["verb"].as_str().unwrap(), field("subresource"));
        let path =
            format!("kubernetes://localhost:{}/{}/{kind}/{}", cluster.port, namespace.unwrap_or("-"), field("name"));
        let expected = json!([name.trim_end_matches('/'), path.trim_end_matches('/')]);
        assert_eq!(json!([decision["operation"], resource]), expected, "{decision}\n{event}");
        compared += 1;
    }
    println!("{compared} of {count} requests were for a resource, and were read alike");
    assert!(compared > count / 2);
}
