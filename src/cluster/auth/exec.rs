//! Runs an exec plugin, by the protocol of `client.authentication.k8s.io`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::credentials::{AuthError, Credentials, PluginError, bearer, unix_time};
use crate::cluster::{
    config::{
        document::{decode, parse_document},
        error::{KubeconfigError, required},
    },
    net::ClientCertificate,
};

const API_VERSIONS: [&str; 2] = [
    "client.authentication.k8s.io/v1",
    "client.authentication.k8s.io/v1beta1",
];
const TIMEOUT: Duration = Duration::from_secs(120);
/// Leaves a person time to log in.
const TIMEOUT_AT_TERMINAL: Duration = Duration::from_secs(900);
const MAX_OUTPUT: u64 = 1 << 20;

pub struct Plugin {
    api_version: String,
    command: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
    mode: Option<ExecInteractiveMode>,
    install_hint: Option<String>,
    /// Set with `provideClusterInfo`.
    cluster: Option<Value>,
}

impl Plugin {
    pub(super) fn of(exec: &ExecConfig, cluster: Value) -> Result<Self, KubeconfigError> {
        let command = required("command", exec.command.clone())?;
        let api_version = required("apiVersion", exec.api_version.clone())?;
        if !API_VERSIONS.contains(&api_version.as_str()) {
            return Err(KubeconfigError::Invalid(
                "exec.apiVersion",
                "client.authentication.k8s.io/v1 or v1beta1",
            ));
        }
        let mut env = Vec::new();
        for variable in exec.env.iter().flatten() {
            let value = variable.get("value").cloned().unwrap_or_default();
            env.push((required("name", variable.get("name").cloned())?, value));
        }
        let hint = exec.install_hint.as_ref();
        Ok(Self {
            api_version,
            command,
            args: exec.args.clone().unwrap_or_default(),
            env,
            mode: exec.interactive_mode.clone(),
            install_hint: hint.map(|hint| Vec::from_iter(hint.split_whitespace()).join(" ")),
            cluster: exec.provide_cluster_info.then_some(cluster),
        })
    }

    pub(super) async fn credentials(&self) -> Result<Credentials, AuthError> {
        self.run()
            .await
            .and_then(|output| parse(&output, &self.api_version))
            .map_err(|error| AuthError::Plugin(self.command.clone(), error))
    }

    /// Returns the plugin's standard output. Its standard error has the prompts for logging in, but may
    /// have a token too, so it goes to a terminal and never into a log.
    async fn run(&self) -> Result<Vec<u8>, PluginError> {
        let may_prompt = self.mode != Some(ExecInteractiveMode::Never);
        let is_interactive = may_prompt && io::stdin().is_terminal();
        let shows_prompts = may_prompt && io::stderr().is_terminal();
        if self.mode == Some(ExecInteractiveMode::Always) && !is_interactive {
            return Err(PluginError::NoTerminal);
        }
        let mut info = json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if let Some(cluster) = &self.cluster {
            info["spec"]["cluster"] = cluster.clone();
        }
        let inherit_if = |wanted| match wanted {
            true => Stdio::inherit(),
            false => Stdio::null(),
        };
        let not_started = |error| PluginError::NotStarted {
            error,
            hint: self.install_hint.clone(),
        };
        let mut child = Command::new(&self.command)
            .args(&self.args)
            .envs(self.env.clone())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(inherit_if(is_interactive))
            .stdout(Stdio::piped())
            .stderr(inherit_if(io::stderr().is_terminal()))
            .kill_on_drop(true)
            .spawn()
            .map_err(not_started)?;
        let mut output = Vec::new();
        let finish = async {
            if let Some(stdout) = child.stdout.take() {
                stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
            }
            child.wait().await
        };
        let limit = match shows_prompts {
            true => TIMEOUT_AT_TERMINAL,
            false => TIMEOUT,
        };
        let status = timeout(limit, finish)
            .await
            .map_err(|_| PluginError::TimedOut(limit))?
            .map_err(not_started)?;
        match status.success() {
            true => Ok(output),
            false => Err(PluginError::Failed(status)),
        }
    }
}

fn parse(output: &[u8], api_version: &str) -> Result<Credentials, PluginError> {
    let fields = parse_document(output)
        .filter(|document| document["apiVersion"] == api_version)
        .and_then(|document| document["status"].as_object().cloned())
        .ok_or(PluginError::NoCredential)?;
    Ok(read_status(decode(fields)?)?)
}

/// The `status` of an `ExecCredential`. kube's type for it is private.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CredentialStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

fn read_status(status: CredentialStatus) -> Result<Credentials, KubeconfigError> {
    let token = status.token.as_deref();
    let certificate = match (status.client_certificate_data, status.client_key_data) {
        (None, None) if token.is_none() => return Err(KubeconfigError::Unset("token")),
        (None, None) => None,
        (chain, key) => Some(ClientCertificate::from_pem(
            required("clientCertificateData", chain)?.as_bytes(),
            required("clientKeyData", key)?.as_bytes(),
        )?),
    };
    // Plugins write the end of the year 9999 for "never", and a `Timestamp` stops a day short of it.
    let expires = status.expiration_timestamp.as_deref();
    let expires = expires
        .filter(|time| !time.starts_with("9999-"))
        .map(str::parse);
    let expires: Option<Timestamp> = expires
        .transpose()
        .map_err(|_| KubeconfigError::Invalid("expirationTimestamp", "an RFC 3339 time"))?;
    Ok(Credentials {
        authorization: token.map(|token| bearer("token", token)).transpose()?,
        certificate,
        expires: expires.and_then(|time| unix_time(time.as_second() as f64)),
    })
}
