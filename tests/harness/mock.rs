//! A loopback server that stands in for a router, an admission webhook or a download site.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::*;
use futures::FutureExt;
use rustls::ServerConfig;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use super::server::Request;
use super::server::{LOOPBACK, Response, Script, Server, response};
use super::temp_dir;
use super::tls::Authority;

/// Answers 200 until told otherwise.
pub struct Mock {
    server: Server,
    scheme: &'static str,
    script: Arc<Script<Response>>,
    files: TempDir,
}

impl Mock {
    pub fn http() -> Self {
        Self::at(LOOPBACK, None)
    }

    /// Serves TLS for 127.0.0.1 and these host names, under a CA of its own.
    pub fn https(hosts: &[&str]) -> Self {
        Self::https_at(LOOPBACK, hosts)
    }

    pub(super) fn https_at(address: SocketAddr, hosts: &[&str]) -> Self {
        let authority = Authority::generate();
        let mock = Self::at(address, Some(authority.server_config(hosts)));
        std::fs::write(mock.ca_file(), authority.pem()).unwrap();
        mock
    }

    /// Serves TLS with a certificate that is its own CA, as `openssl req -x509` makes it.
    pub fn self_signed(host: &str) -> Self {
        let mut params = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap();
        let config = super::tls::server_config(certificate.der().to_vec(), key.serialize_der());
        let mock = Self::at(LOOPBACK, Some(config));
        std::fs::write(mock.ca_file(), certificate.pem()).unwrap();
        mock
    }

    /// Only the real node and its pods may listen elsewhere than on loopback.
    pub fn at(address: SocketAddr, tls: Option<Arc<ServerConfig>>) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let script = Script::new(|_| response(200, Vec::new()));
        let shared = script.clone();
        let handler = Arc::new(move |request| {
            let script = shared.clone();
            async move { script.decide(request).await }.boxed()
        });
        Self {
            server: Server::start_at(address, tls, handler),
            scheme,
            script,
            files: temp_dir(),
        }
    }

    /// Sets the status and body of each answer. The closure may block.
    pub fn answer<B: Into<Vec<u8>>>(
        &self,
        answer: impl Fn(&Request) -> (u16, B) + Send + Sync + 'static,
    ) {
        self.respond(move |request| {
            let (code, body) = answer(request);
            response(code, Into::<Vec<u8>>::into(body))
        });
    }

    /// Like [`Self::answer`], with headers too.
    pub(super) fn respond(&self, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        self.script.replace(respond);
    }

    /// Answers admission reviews. Given the object, the closure returns a JSON Patch (null for none) or a refusal.
    pub fn admit(&self, review: impl Fn(&Value) -> Result<Value, String> + Send + Sync + 'static) {
        self.answer(move |request| {
            let request = &request.json()["request"];
            let mut verdict = match review(&request["object"]) {
                Ok(Value::Null) => json!({"allowed": true}),
                Ok(patch) => {
                    let patch = BASE64_STANDARD.encode(patch.to_string());
                    json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
                }
                Err(message) => json!({"allowed": false, "status": {"message": message}}),
            };
            verdict["uid"] = request["uid"].clone();
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": verdict});
            (200, review.to_string())
        });
    }

    /// A fail-closed `Validating` or `Mutating` configuration that sends writes of `resource` in one Namespace here.
    pub fn webhook(&self, flavour: &str, namespace: &str, resource: &str) -> Value {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{flavour}WebhookConfiguration"),
            "metadata": {"name": format!("{resource}-{namespace}")},
            "webhooks": [{
                "name": "mock.example.test",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": self.url(), "caBundle": BASE64_STANDARD.encode(self.ca_pem())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "rules": [{
                    "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource],
                    "operations": ["CREATE", "UPDATE"],
                }],
            }],
        })
    }

    /// Closes open and new connections until [`Self::restore`]. The port stays ours.
    pub fn cut_off(&self) {
        self.server.reset(false);
    }

    pub fn restore(&self) {
        self.server.reset(true);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.script.seen()
    }

    pub fn address(&self) -> String {
        self.server.address.to_string()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.server.address)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.files.path().join("ca.crt")
    }

    pub fn ca_pem(&self) -> String {
        std::fs::read_to_string(self.ca_file()).expect("only an https mock has a CA")
    }
}
