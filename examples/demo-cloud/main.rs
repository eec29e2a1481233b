//! A token service and an object store for `scripts/demo`, which check what AWS would check.
//!
//! `demo-cloud DIR` trusts the issuer that is exported to `DIR/issuer`. It writes its authority to `DIR/ca.pem`, its
//! port to `DIR/port`, objects to `DIR/store`, and what it mints to `DIR/minted`.

mod sigv4;
mod store;
mod tokens;

use std::convert::Infallible;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::tokens::TokenService;

const LARGEST_BODY: usize = 64 << 20;

/// An AWS error code, and its message.
struct Refusal(&'static str, String);

fn refuse<E: ToString>(code: &'static str) -> impl FnOnce(E) -> Refusal {
    move |cause| Refusal(code, cause.to_string())
}

struct Cloud {
    tokens: TokenService,
    store: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: demo-cloud DIR")?);
    let cloud = Arc::new(Cloud { tokens: TokenService::open(&folder)?, store: folder.join("store") });
    let (authority, tls) = certificates()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    fs::write(folder.join("ca.pem"), authority)?;
    fs::write(folder.join("port"), listener.local_addr()?.port().to_string())?;
    loop {
        let (stream, _) = listener.accept().await?;
        let (cloud, tls) = (Arc::clone(&cloud), tls.clone());
        tokio::spawn(async move {
            let Ok(stream) = tls.accept(stream).await else { return };
            let service = service_fn(|request| async { Ok::<_, Infallible>(cloud.answer(request).await) });
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

impl Cloud {
    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let is_mint = head.method == Method::POST && head.uri.path() == "/";
        let outcome = match Limited::new(body, LARGEST_BODY).collect().await {
            Ok(body) if is_mint => self.tokens.mint(&body.to_bytes()).map(String::into_bytes),
            Ok(body) => store::serve(self, &head, &body.to_bytes()),
            Err(cause) => Err(refuse("IncompleteBody")(cause)),
        };
        let status = if outcome.is_ok() { StatusCode::OK } else { StatusCode::FORBIDDEN };
        let body = outcome.unwrap_or_else(|Refusal(code, message)| {
            let message = message.replace('&', "&amp;").replace('<', "&lt;");
            let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
            if is_mint { format!("<ErrorResponse>{error}</ErrorResponse>") } else { error }.into_bytes()
        });
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response
    }
}

fn certificates() -> Result<(String, TlsAcceptor), Box<dyn Error>> {
    let (mut authority, authority_key) = (CertificateParams::default(), KeyPair::generate()?);
    authority.distinguished_name.push(DnType::CommonName, "Demo cloud authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let pem = authority.self_signed(&authority_key)?.pem();
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["s3.demo.test".to_owned(), "127.0.0.1".to_owned()])?
        .signed_by(&key, &Issuer::new(authority, authority_key))?;
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok((pem, Arc::new(config).into()))
}
