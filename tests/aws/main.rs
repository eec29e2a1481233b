//! The main job through the binary: an identity, a credential minted from it, and requests signed again.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../../examples/demo-cloud/sigv4.rs"]
mod sigv4;
#[path = "../support/mod.rs"]
mod support;

mod demo;
mod identity;
mod minio;
mod minting;
mod mock;
mod operations;
mod s3;
mod signing;

const PROFILE: &[&str] = &["-p", "builds.toml"];

/// Writes `builds.toml`, for a token service and a host `store.test` that are both on loopback.
fn write_profile(machine: &support::Machine, ca: &support::TestCa, role: &str, sts_port: u16, store_port: u16) {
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
