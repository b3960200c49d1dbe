//! How each file that a flag names gets into the pod. Only public keys and certificates are printed.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};

use super::{
    HubAccess,
    packing::{LocalFiles, quote},
};
use crate::{
    cli::{
        exit::{Fatal, bad_input},
        flags::source::is_address,
    },
    source::address::split_start,
};

const FOLDER: &str = "/etc/sync";

pub struct Mounts<'a> {
    /// Of the Deployment. The ConfigMap and the Secrets are named after it.
    name: &'a str,
    namespace: &'a str,
    local_files: &'a LocalFiles,
    public: BTreeMap<String, String>,
    /// The suffix of each Secret's name, and the command that creates it.
    secrets: Vec<(String, String)>,
}

impl<'a> Mounts<'a> {
    pub fn new(name: &'a str, namespace: &'a str, local_files: &'a LocalFiles) -> Self {
        Self {
            name,
            namespace,
            local_files,
            public: BTreeMap::new(),
            secrets: Vec::new(),
        }
    }

    /// The flag's value inside the pod.
    pub fn place(&mut self, flag: &str, value: &str) -> Result<String, Fatal> {
        let (suffix, key) = match flag {
            "verify-key" | "registry-ca" | "router-ca" | "git-ca" => {
                return self.add_public(flag, value, ".pem");
            }
            "git-known-hosts" => return self.add_public(flag, value, ""),
            "filename" => return self.add_source(value),
            "values" => ("values", "values.yaml"),
            "age-key-file" => ("age", "keys.txt"),
            "registry-config" => ("registry", ".dockerconfigjson"),
            "git-credentials" => ("git-credentials", "credentials"),
            // ssh accepts a key that others can read, since the file is root's and not the pod's user's.
            "git-ssh-key" => ("git-ssh-key", "key"),
            "webhook-secret" => ("webhook", "secret"),
            "notify" => ("notify", "url"),
            _ => return Ok(value.into()),
        };
        self.add_file(flag, value, suffix, key)
    }

    fn add_source(&mut self, value: &str) -> Result<String, Fatal> {
        if is_address(value) && !Path::new(value).exists() {
            return Ok(value.into());
        }
        let (path, start) = if Path::new(value).is_dir() {
            check_path("filename", value)?;
            let packing = self.local_files.pack(value)?;
            let command = |create| format!("{} | {create}/dev/stdin", packing.command);
            (
                self.add_secret("bundle", "bundle.tgz", command),
                packing.start,
            )
        } else {
            let (file, start) = match Path::new(value).is_file() {
                true => (value, None),
                false => split_start(value).map_err(bad_input)?,
            };
            self.local_files.check_file(file)?;
            (
                self.add_file("filename", file, "bundle", &key_for(file))?,
                start,
            )
        };
        Ok(match start {
            Some(start) => format!("{path}//{start}"),
            None => path,
        })
    }

    fn add_file(
        &mut self,
        flag: &str,
        path: &str,
        suffix: &str,
        key: &str,
    ) -> Result<String, Fatal> {
        check_path(flag, path)?;
        let path = quote(path)?;
        Ok(self.add_secret(suffix, key, |create| format!("{create}{path}")))
    }

    /// `command` completes that of [`Self::create`]. Returns the file's path inside the pod.
    fn add_secret(
        &mut self,
        suffix: &str,
        key: &str,
        command: impl FnOnce(String) -> String,
    ) -> String {
        let suffix = match self
            .secrets
            .iter()
            .filter(|(it, _)| it.starts_with(suffix))
            .count()
        {
            0 => suffix.into(),
            earlier => format!("{suffix}-{}", earlier + 1),
        };
        let command = command(self.create(&suffix, key));
        self.secrets.push((suffix.clone(), command));
        format!("{FOLDER}/{suffix}/{key}")
    }

    /// Returns the path of the kubeconfig inside the pod.
    pub fn add_hub(&mut self, access: &HubAccess) -> String {
        let command = format!(
            "{} | {}/dev/stdin --kubeconfig MEMBER",
            access.read_token,
            self.create("hub", "token")
        );
        self.secrets.push(("hub".into(), command));
        self.public
            .insert("hub.kubeconfig".into(), access.kubeconfig.clone());
        format!("{FOLDER}/trust/hub.kubeconfig")
    }

    /// The command that creates a Secret, without the path of its file.
    fn create(&self, suffix: &str, key: &str) -> String {
        format!(
            "kubectl create secret generic {}-{suffix} -n {} --from-file={key}=",
            self.name, self.namespace
        )
    }

    fn add_public(&mut self, flag: &str, path: &str, extension: &str) -> Result<String, Fatal> {
        let refuse = |why: &dyn std::fmt::Display| {
            bad_input(format!("--{flag} {path} cannot be used: {why}"))
        };
        let pem = fs::read_to_string(path).map_err(|error| refuse(&error))?;
        if pem.contains("PRIVATE KEY") {
            return Err(refuse(&"it holds a private key; give only the public part"));
        }
        let key = format!("{flag}-{}{extension}", self.public.len() + 1);
        self.public.insert(key.clone(), pem);
        Ok(format!("{FOLDER}/trust/{key}"))
    }

    pub fn config_map(&self) -> Option<Value> {
        let name = format!("{}-trust", self.name);
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": self.public});
        (!self.public.is_empty()).then_some(map)
    }

    /// Each volume, and its mount.
    pub fn volumes(&self) -> Vec<(Value, Value)> {
        let name = |suffix: &str| format!("{}-{suffix}", self.name);
        let trust = json!({"name": "trust", "configMap": {"name": name("trust")}});
        let secrets = self
            .secrets
            .iter()
            .map(|(suffix, _)| json!({"name": suffix, "secret": {"secretName": name(suffix)}}));
        let with_mount = |volume: Value| {
            let path = format!("{FOLDER}/{}", volume["name"].as_str().unwrap_or_default());
            let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": true});
            (volume, mount)
        };
        let trust = (!self.public.is_empty()).then_some(trust);
        itertools::chain(trust, secrets).map(with_mount).collect()
    }

    pub fn commands(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(|(_, command)| command.as_str())
    }
}

/// The path goes into a command in the log, so it must not be a key or a pipe.
fn check_path(flag: &str, value: &str) -> Result<(), Fatal> {
    if value == "-" || value.starts_with("/dev/") {
        return Err(bad_input(format!(
            "--{flag}: a pod cannot read a pipe; name a file, or use sync push"
        )));
    }
    if value.contains("AGE-SECRET-KEY-") || value.contains("://") || value.contains(['{', '\n']) {
        return Err(bad_input(format!(
            "--{flag} takes the path of a file, not its content"
        )));
    }
    Ok(())
}

/// The file's own name where a Secret can have it as a key, since the name says how it is read.
fn key_for(path: &str) -> String {
    let name = Path::new(path)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    name.trim_start_matches('.')
        .replace(|it| !is_allowed(it), "_")
}
