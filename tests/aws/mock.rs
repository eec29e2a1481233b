//! A token service whose answers a test chooses, and a store that checks each signature.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;

use crate::support::{Finish, Machine, Reply, Run, Server, TestCa, reply};
use crate::{PROFILE, sigv4, write_profile};

pub const ROLE: &str = "arn:aws:iam::123456789012:role/agent";
pub const SECRET: &str = "fake-minted-secret";
pub const TOKEN: &str = "fake-minted-token";

/// `call CURL-ARGUMENT...` signs as an SDK would, but for the signature itself, which the gate throws away.
const CALL: &str = r#"call() {
    scope=${key:-$AWS_ACCESS_KEY_ID}/20250101/us-east-1/${service:-s3}/aws4_request
    curl -sS --fail-with-body "$@" \
        -H "Authorization: ${algorithm:-AWS4-HMAC-SHA256} Credential=$scope, SignedHeaders=host, Signature=00"
}"#;

pub type Form = HashMap<String, String>;

pub struct Mock {
    pub machine: Machine,
    pub store: Server,
    forms: Arc<Mutex<Vec<Form>>>,
    _sts: Server,
}

impl Mock {
    pub fn start() -> Self {
        Self::answering(|count, _| credential(count, SystemTime::now() + Duration::from_mins(15)))
    }

    /// `answer` is given the number of the call, from 1, and its parameters.
    pub fn answering(answer: impl Fn(usize, &Form) -> Reply + Clone + Send + Sync + 'static) -> Self {
        let (machine, ca, forms) = (Machine::new(), TestCa::new(), Arc::<Mutex<Vec<Form>>>::default());
        let kept = Arc::clone(&forms);
        let sts = Server::start(Some(ca.tls(&["127.0.0.1"])), move |request| {
            let (forms, answer) = (Arc::clone(&kept), answer.clone());
            async move {
                let form = parse(&request.collect().await.unwrap().to_bytes());
                let mut forms = forms.lock().unwrap();
                forms.push(form.clone());
                answer(forms.len(), &form)
            }
        });
        let store = Server::start(Some(ca.tls(&["store.test"])), check_signature);
        write_profile(&machine, &ca, ROLE, sts.address.port(), store.address.port());
        machine.stockade(&["identity", "init", "--issuer", "https://issuer.test"]).finish().succeeds();
        Self { machine, store, forms, _sts: sts }
    }

    pub fn inside(&self, script: &str) -> Run {
        self.machine.inside(PROFILE, &format!("{CALL}\n{script}"))
    }

    /// What the token service was asked.
    pub fn forms(&self) -> Vec<Form> {
        self.forms.lock().unwrap().clone()
    }
}

pub fn credential(count: usize, expires: SystemTime) -> Reply {
    let body = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>KEY{count}</AccessKeyId><SecretAccessKey>{SECRET}-KEY{count}</SecretAccessKey>\
         <SessionToken>{TOKEN}</SessionToken><Expiration>{}</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        humantime::format_rfc3339_millis(expires)
    );
    reply(200, body)
}

pub fn error(status: u16, code: &str, message: &str) -> Reply {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    reply(status, format!("<ErrorResponse>{error}</ErrorResponse>"))
}

async fn check_signature(request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let (key, body) = (sigv4::credential(&head).0, body.collect().await.unwrap().to_bytes());
    match sigv4::verify(&head, &body, &format!("{SECRET}-{key}")) {
        Err(problem) => reply(403, problem),
        Ok(()) if sigv4::header(&head, "x-amz-security-token") != TOKEN => reply(403, "the session token is wrong"),
        Ok(()) => {
            let mut signed = reply(200, format!("{key} signed {} bytes\n", body.len()));
            signed.headers_mut().insert("x-echo", TOKEN.parse().unwrap());
            signed
        }
    }
}

fn parse(form: &[u8]) -> Form {
    form_urlencoded::parse(form).into_owned().collect()
}
