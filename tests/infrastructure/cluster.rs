//! A real API server with etcd and no nodes, on a port of this machine, as kind and minikube have one.
//!
//! The user's kubeconfig has an administrator's certificate. The session is the service account `agent-tools/agent`,
//! which may do anything, so each refusal is the gate's.

use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Daemon, Finish, Machine, Run, TestCa, free_port};

/// That of a user with no rights.
pub const GUEST_TOKEN: &str = "fake-guest-token";
/// That of an administrator.
pub const PLUGIN_TOKEN: &str = "fake-plugin-token";

const SETUP: &str = "for name in agent-tools agent-1 shop; do kubectl create namespace $name; done
    kubectl -n agent-tools create serviceaccount agent
    kubectl create clusterrolebinding agent --clusterrole cluster-admin --serviceaccount agent-tools:agent
    kubectl -n agent-1 create secret generic key --from-literal=key=fake-cluster-secret";

pub struct Cluster {
    _daemons: [Daemon; 2],
    pub port: u16,
    pub ca: TestCa,
    pub machine: Machine,
}

impl Cluster {
    pub fn start() -> Self {
        let (machine, ca, [port, etcd, peers]) =
            (Machine::with_kubectl(), TestCa::new(), [(); 3].map(|()| free_port()));
        let (certificate, key) = ca.issue(&["localhost", "127.0.0.1"]);
        let tokens = format!("{GUEST_TOKEN},guest,1\n{PLUGIN_TOKEN},plugin,2,system:masters\n");
        let guests =
            json!([{"level": "Metadata", "users": ["guest"], "omitStages": ["ResponseStarted", "ResponseComplete"]}]);
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": guests});
        for (name, text) in [
            ("ca", ca.pem.clone()),
            ("cert", certificate.pem()),
            ("key", key.serialize_pem()),
            ("public", key.public_key_pem()),
            ("tokens", tokens),
            ("audit-policy", audit.to_string()),
        ] {
            machine.write(format!("../cluster/{name}"), text);
        }
        let program = |name: &str, arguments: String| {
            let mut command = machine.command(name);
            command.args(arguments.split_whitespace()).current_dir(machine.home.join("cluster")).stderr(Stdio::null());
            command
        };
        let [etcd, peers] = [etcd, peers].map(|port| format!("http://127.0.0.1:{port}"));
        let store = format!(
            "--data-dir etcd --unsafe-no-fsync --listen-client-urls {etcd} --advertise-client-urls {etcd}
             --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        );
        let store = Daemon::start(&mut program("etcd", store), &machine, &[&format!("{etcd}/health")]);
        let server = format!(
            "--etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
             --endpoint-reconciler-type none --tls-cert-file cert --tls-private-key-file key --client-ca-file ca
             --token-auth-file tokens --authorization-mode RBAC --allow-privileged --disable-admission-plugins ServiceAccount
             --service-account-key-file public --service-account-signing-key-file key --service-account-issuer https://k8s.test
             --audit-policy-file audit-policy --audit-log-path audit"
        );
        let health = ["--cacert", "../cluster/ca", &format!("https://127.0.0.1:{port}/readyz")];
        let server = Daemon::start(&mut program("kube-apiserver", server), &machine, &health);
        let cluster = Self { _daemons: [server, store], port, ca, machine };
        cluster.set_user(&cluster.administrator());
        cluster.machine.outside(SETUP);
        let profile = format!(
            "credentials.cluster = {{ kind = 'kubernetes', service_account = 'agent-tools/agent' }}
            [hosts.'localhost:{port}']\nprotocol = 'kubernetes'\naccess = 'write'\nenvironment = 'staging'
            namespaces = ['agent-1', 'agent-new*']\ncredential = 'cluster'\n"
        );
        cluster.machine.write("../profile.toml", profile);
        cluster
    }

    pub fn administrator(&self) -> Value {
        let (certificate, key) = self.ca.issue_client("admin", "system:masters");
        let [certificate, key] = [certificate.pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
        json!({"client-certificate-data": certificate, "client-key-data": key})
    }

    /// Writes the user's kubeconfig.
    pub fn set_user(&self, user: &Value) {
        let server =
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": "../cluster/ca"});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "dev",
            "contexts": [{"name": "dev", "context": {"cluster": "dev", "user": "dev"}}],
            "clusters": [{"name": "dev", "cluster": server}],
            "users": [{"name": "dev", "user": user}],
        });
        self.machine.write("../.kube/config", config.to_string());
    }

    /// Past Stockade altogether.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Run {
        self.machine.command("kubectl").args(arguments.split(' ')).finish().succeeds()
    }

    /// The version of every object of the kinds that the tests touch.
    pub fn state(&self) -> String {
        let kinds = "ns,cm,secrets,pods,deploy,sts,pvc,rolebindings,validatingwebhookconfigurations";
        self.kubectl(&format!("get -A {kinds} -o custom-columns=:.metadata.name,:.metadata.resourceVersion")).stdout
    }
}
