//! `kind = "kubernetes"`: a service account's token, asked for as the kubeconfig's user. Or else that user's own login.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use net::BoxError;
use profiles::{Hosts, Kubernetes, Protocol, read_text};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::attempt::{assumed_expiry, expiry_at};
use super::{MintAttempt, MintError, Minted, Placeholders, Provider, ProviderInputs, Secret, login_program};
use crate::kubeconfig::{Cluster, Plugin, TokenSource};
use crate::stored_key::{HostProgramFinder, is_one_line};
use crate::token_service::ServiceRequest;
use crate::upstream::client_certificate;

const ADVICE: &str = "Check that the kubeconfig's login works, that the service account exists, and that you may create its token. \
    `stockade identity setup` prints the commands.";

pub struct ClusterLogin {
    name: String,
    settings: Kubernetes,
    launcher: HostProgramFinder,
}

/// What the kubeconfig's user proves itself with.
#[derive(Default)]
struct UserLogin {
    token: Option<String>,
    /// With its key, in PEM, if a plug-in gave one.
    certificate: Option<String>,
    expires: Option<SystemTime>,
}

impl ClusterLogin {
    pub fn new(settings: Kubernetes, inputs: &ProviderInputs<'_>) -> Self {
        Self { name: inputs.name.into(), settings, launcher: inputs.launcher.clone() }
    }

    async fn user_login(&self, cluster: &Cluster) -> Result<UserLogin, MintError> {
        let token = |token: &str, expires| UserLogin { token: Some(token.trim().into()), certificate: None, expires };
        Ok(match &cluster.token {
            None => UserLogin::default(),
            Some(TokenSource::Given(given)) => token(given.expose_secret(), None),
            Some(TokenSource::File(path)) => {
                let unreadable = |cause| profiles::SecretError::Unreadable { path: path.clone(), cause };
                token(
                    &read_text(path).map_err(|cause| MintError::Key(unreadable(cause).into()))?,
                    Some(assumed_expiry()),
                )
            }
            Some(TokenSource::Plugin(plugin)) => self.ask(plugin, cluster).await?,
        })
    }

    async fn ask(
        &self,
        Plugin { command, variables, api_version }: &Plugin,
        cluster: &Cluster,
    ) -> Result<UserLogin, MintError> {
        use base64::Engine;
        let authorities = cluster.authorities.as_ref().map(|pem| base64::prelude::BASE64_STANDARD.encode(pem));
        let about = json!({"server": cluster.server, "certificate-authority-data": authorities});
        let question = json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": {"interactive": false, "cluster": about}});
        let variables = [variables.clone(), vec![("KUBERNETES_EXEC_INFO".into(), question.to_string())]].concat();
        let reply = login_program::ask(&self.launcher, command, variables, "kubectl get --raw /api").await?;
        let status = &reply["status"];
        let pair = status["clientCertificateData"].as_str().zip(status["clientKeyData"].as_str());
        Ok(UserLogin {
            token: status["token"].as_str().map(Into::into),
            certificate: pair.map(|(certificate, key)| format!("{certificate}\n{key}")),
            expires: Some(expiry_at(&status["expirationTimestamp"]).unwrap_or_else(assumed_expiry)),
        })
    }
}

#[async_trait]
impl Provider for ClusterLogin {
    fn scope(&self) -> Value {
        json!({"context": self.settings.context, "service_account": self.settings.service_account})
    }

    async fn mint(&self, attempt: &mut MintAttempt) -> Result<Minted, MintError> {
        let upstream = Arc::clone(&attempt.context.upstream);
        let trusted = upstream.trust().cluster(&self.name).ok_or(MintError::NoCredential)?;
        let UserLogin { token, certificate, expires } = self.user_login(&trusted.cluster).await?;
        token.iter().for_each(|token| attempt.add_secret(token));
        if token.as_ref().is_some_and(|token| !is_one_line(token)) {
            return Err(MintError::NoToken { field: "token" });
        }
        let Some((namespace, name)) = self.settings.service_account() else {
            return match token {
                Some(token) => Ok(Minted::token(&token, expires)),
                None if trusted.certificate.is_some() => {
                    Ok(Minted { secret: Secret::Certificate, expires: None, is_volatile: false })
                }
                None => Err(MintError::PluginCertificate),
            };
        };
        let given = certificate.map(|pem| client_certificate(&pem)).transpose();
        let given = given.map_err(|cause: BoxError| MintError::LoginLapsed {
            cause: cause.to_string(),
            command: "kubectl get --raw /api".into(),
        })?;
        attempt.client = upstream.cluster_client(&trusted, given).map_err(MintError::Cluster)?;
        let url = format!("{}/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", trusted.cluster.server);
        let asked = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": self.settings.ttl().as_secs()}});
        let call = token.iter().fold(ServiceRequest::json(url, &asked), |call, token| call.bearer(token));
        let status = &attempt.call(call, ADVICE).await?["status"];
        Ok(Minted::token(
            attempt.token_in(status, "token")?,
            Some(expiry_at(&status["expirationTimestamp"]).unwrap_or_else(assumed_expiry)),
        ))
    }
}

impl Placeholders {
    /// A file of the session's own starts like this.
    pub const KUBECONFIG: &str = "kubeconfig-";

    /// Gives kubectl a kubeconfig for each cluster of `hosts`, less the files that those of `earlier` already have.
    pub fn add_clusters(&mut self, hosts: &Hosts, earlier: &Hosts) {
        let clusters =
            hosts.iter().filter(|(pattern, host)| host.protocol == Some(Protocol::Kubernetes) && !pattern.subdomains);
        let mut paths = Vec::new();
        for (pattern, host) in clusters {
            let name = pattern.to_string();
            let path = format!("{}/{}{}", Self::FOLDER, Self::KUBECONFIG, name.replace(':', "-"));
            let namespace = host.namespaces.iter().find(|name| !name.contains('*'));
            let config = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": name,
                "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
                "clusters": [{"name": name, "cluster": {"server": format!("https://{name}")}}],
                "users": [{"name": name, "user": {"token": ipc::PLACEHOLDER}}],
            });
            if earlier.get(pattern).is_none_or(|known| known.protocol != host.protocol) {
                self.files.push((path.clone(), config.to_string()));
            }
            paths.push(path);
        }
        self.variables.extend((!paths.is_empty()).then(|| ("KUBECONFIG".into(), paths.join(":"))));
    }
}
