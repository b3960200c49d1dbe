//! How each file that a flag names gets into the pod. Only public keys and certificates are printed.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};

use super::HubAccess;
use crate::{
    cli::exit::{Fatal, bad_input},
    source::oci::Reference,
};

const FOLDER: &str = "/etc/sync";

pub struct Mounts<'a> {
    /// Of the Deployment. The ConfigMap and the Secrets are named after it.
    name: &'a str,
    namespace: &'a str,
    public: BTreeMap<String, String>,
    /// The suffix of each Secret's name, and the command that creates it.
    secrets: Vec<(String, String)>,
}

impl<'a> Mounts<'a> {
    pub fn new(name: &'a str, namespace: &'a str) -> Self {
        Self {
            name,
            namespace,
            public: BTreeMap::new(),
            secrets: Vec::new(),
        }
    }

    /// The flag's value inside the pod.
    pub fn place(&mut self, flag: &str, value: &str) -> Result<String, Fatal> {
        let (suffix, key) = match flag {
            "verify-key" | "registry-ca" | "router-ca" => return self.add_public(flag, value),
            "filename" if value.starts_with(Reference::SCHEME) => return Ok(value.into()),
            "filename" if Path::new(value).is_dir() => ("bundle", "bundle.tgz".into()),
            "filename" => ("bundle", key_for(value)),
            "values" => ("values", "values.yaml".into()),
            "age-key-file" => ("age", "keys.txt".into()),
            "registry-config" => ("registry", ".dockerconfigjson".into()),
            _ => return Ok(value.into()),
        };
        if value == "-" || value.starts_with("/dev/") {
            return Err(bad_input(format!(
                "--{flag}: a pod cannot read a pipe; name a file, or use sync push"
            )));
        }
        if value.contains("AGE-SECRET-KEY-") || value.contains(['{', '\n']) {
            return Err(bad_input(format!(
                "--{flag} takes the path of a file, not its content"
            )));
        }
        let suffix = match self
            .secrets
            .iter()
            .filter(|(it, _)| it.starts_with(suffix))
            .count()
        {
            0 => suffix.into(),
            earlier => format!("{suffix}-{}", earlier + 1),
        };
        let create = self.create(&suffix, &key);
        let path = shlex::try_quote(value).map_err(bad_input)?;
        let command = match Path::new(value).is_dir() {
            true => format!("tar -czhf - -C {path} . | {create}/dev/stdin"),
            false => format!("{create}{path}"),
        };
        self.secrets.push((suffix.clone(), command));
        Ok(format!("{FOLDER}/{suffix}/{key}"))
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

    fn add_public(&mut self, flag: &str, path: &str) -> Result<String, Fatal> {
        let refuse = |why: &dyn std::fmt::Display| {
            bad_input(format!("--{flag} {path} cannot be used: {why}"))
        };
        let pem = fs::read_to_string(path).map_err(|error| refuse(&error))?;
        if pem.contains("PRIVATE KEY") {
            return Err(refuse(&"it holds a private key; give only the public part"));
        }
        let key = format!("{flag}-{}.pem", self.public.len() + 1);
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
