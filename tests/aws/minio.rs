//! A real MinIO over HTTPS, as both token service and store, which trusts the machine's identity.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Stdio};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::support::{Finish, Machine, Run, Server, TestCa, reply, wait_until};
use crate::write_profile;

const AUDIENCE: &str = "sts.amazonaws.com";
const OWNER: [&str; 2] = ["testroot", "testroot-secret"];

pub struct Minio {
    process: Child,
    port: u16,
    _issuer: Server,
    pub machine: Machine,
}

impl Minio {
    /// With an empty bucket `builds`.
    pub fn start() -> Self {
        let (machine, ca) = (Machine::new(), TestCa::new());
        let issuer = publish_identity(&machine);
        let (certificate, key) = ca.issue(&["store.test", "127.0.0.1"]);
        machine.write("../minio/certs/public.crt", certificate.pem());
        machine.write("../minio/certs/private.key", key.serialize_pem());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let role = URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, AUDIENCE.as_bytes()));
        write_profile(&machine, &ca, &format!("arn:minio:iam:::role/{role}"), port, port);

        let discovery = format!("http://{}/.well-known/openid-configuration", issuer.address);
        let process = machine
            .command("minio")
            .args(["server", "../minio/data", "--certs-dir", "../minio/certs", "--quiet"])
            .args(["--address", &format!("127.0.0.1:{port}")])
            .envs([("MINIO_ROOT_USER", OWNER[0]), ("MINIO_ROOT_PASSWORD", OWNER[1])])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")])
            .env("MINIO_IDENTITY_OPENID_CONFIG_URL", discovery)
            .env("MINIO_IDENTITY_OPENID_CLIENT_ID", AUDIENCE)
            .env("MINIO_IDENTITY_OPENID_ROLE_POLICY", "readwrite")
            .stdout(Stdio::null())
            .spawn()
            .expect("cannot start minio; scripts/test installs it");
        let mut minio = Self { process, port, _issuer: issuer, machine };
        wait_until("MinIO is ready", || {
            assert_eq!(minio.process.try_wait().unwrap(), None, "MinIO has stopped");
            let health = format!("https://127.0.0.1:{port}/minio/health/cluster");
            minio.machine.command("curl").args(["-sf", "--cacert", "../ca.pem", &health]).finish().status == Some(0)
        });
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

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn publish_identity(machine: &Machine) -> Server {
    let site = machine.home.join("site");
    let issuer = Server::start(None, move |request| {
        let file = fs::read(site.join(&request.uri().path()[1..]));
        async { file.map_or_else(|_| reply(404, ""), |bytes| reply(200, bytes)) }
    });
    machine.stockade(&["identity", "init", "--issuer", &format!("http://{}", issuer.address)]).finish().succeeds();
    machine.stockade(&["identity", "export", "../site"]).finish().succeeds();
    issuer
}
