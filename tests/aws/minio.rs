//! A real MinIO over HTTPS, as both token service and store, which trusts the machine's identity.

use std::process::Stdio;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::support::{Daemon, Finish, Machine, Run, Server, TestCa, free_port, publish_identity};

const AUDIENCE: &str = "sts.amazonaws.com";
pub const OWNER: [&str; 2] = ["testroot", "testroot-secret"];

pub struct Minio {
    _process: Daemon,
    port: u16,
    _issuer: Option<Server>,
    pub machine: Machine,
}

impl Minio {
    /// With an empty bucket `builds`.
    pub fn start() -> Self {
        let machine = Machine::new();
        let issuer = publish_identity(&machine);
        let minio = Self::trusting(machine, &format!("http://{}", issuer.address));
        Self { _issuer: Some(issuer), ..minio }
    }

    pub fn trusting(machine: Machine, issuer: &str) -> Self {
        let ca = TestCa::new();
        let (certificate, key) = ca.issue(&["store.test", "127.0.0.1"]);
        machine.write("../minio/certs/public.crt", certificate.pem());
        machine.write("../minio/certs/private.key", key.serialize_pem());
        let port = free_port();
        let role = URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, AUDIENCE.as_bytes()));
        write_profile(&machine, &ca, &format!("arn:minio:iam:::role/{role}"), port, port);

        let discovery = format!("{issuer}/.well-known/openid-configuration");
        let mut server = machine.command("minio");
        server
            .args(["server", "../minio/data", "--certs-dir", "../minio/certs", "--quiet"])
            .args(["--address", &format!("127.0.0.1:{port}")])
            .envs([("MINIO_ROOT_USER", OWNER[0]), ("MINIO_ROOT_PASSWORD", OWNER[1])])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")])
            .env("MINIO_IDENTITY_OPENID_CONFIG_URL", discovery)
            .env("MINIO_IDENTITY_OPENID_CLIENT_ID", AUDIENCE)
            .env("MINIO_IDENTITY_OPENID_ROLE_POLICY", "readwrite")
            .stdout(Stdio::null());
        let health = ["--cacert", "../ca.pem", &format!("https://127.0.0.1:{port}/minio/health/cluster")];
        let minio = Self { _process: Daemon::start(&mut server, &machine, &health), port, _issuer: None, machine };
        minio.as_owner(&["s3", "mb", "s3://builds"]);
        minio
    }

    /// The AWS CLI on the host, past Stockade altogether.
    pub fn as_owner(&self, arguments: &[&str]) -> Run {
        let mut aws = self.machine.command("aws");
        aws.envs([("AWS_ACCESS_KEY_ID", OWNER[0]), ("AWS_SECRET_ACCESS_KEY", OWNER[1])])
            .envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_DEFAULT_REGION", "us-east-1")])
            .args(["--ca-bundle", "../ca.pem", "--endpoint-url", &format!("https://127.0.0.1:{}", self.port)]);
        aws.args(arguments).finish().succeeds()
    }

    pub fn keys(&self) -> Vec<String> {
        let listing = self.as_owner(&["s3api", "list-objects-v2", "--bucket", "builds", "--query", "Contents[].Key"]);
        serde_json::from_str(&listing.stdout).unwrap()
    }
}

/// Writes `builds.toml`, for a token service and a host `store.test` that are both on loopback.
pub fn write_profile(machine: &Machine, ca: &TestCa, role: &str, sts_port: u16, store_port: u16) {
    machine.write("../ca.pem", &ca.pem);
    let profile = format!(
        r#"version = 1
        env.set = {{ AWS_ENDPOINT_URL = "https://store.test" }}

        [hosts."store.test"]
        access = "write"
        credential = "builds"
        address = "127.0.0.1:{store_port}"
        ca = "../ca.pem"

        [credentials.builds]
        kind = "aws"
        role = "{role}"
        endpoint = "https://127.0.0.1:{sts_port}"
        ca = "../ca.pem"
        allow = [{{ actions = ["s3:GetObject", "s3:PutObject"], resources = ["arn:aws:s3:::builds/agent/*"] }}]
        "#
    );
    machine.write("builds.toml", profile);
}
