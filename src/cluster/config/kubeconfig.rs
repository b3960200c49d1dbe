//! Reads and merges kubeconfig files as client-go's `clientcmd` does, into kube's types.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kube::config::{self, AuthInfo, Context};
use serde_json::{Map, Value};

use super::{
    document::{decode, parse_document},
    error::KubeconfigError,
};
use crate::cluster::key_files;

#[derive(Default)]
pub struct Kubeconfig {
    pub config: config::Kubeconfig,
    /// The file that each user comes from, where refreshed OIDC tokens are stored.
    pub(in crate::cluster) user_files: BTreeMap<String, PathBuf>,
}

impl Kubeconfig {
    /// Files that do not exist are skipped. `None` if none does. The first file to name an entry
    /// gives all of its fields, and the first to set a current context wins.
    pub(in crate::cluster) fn read_merged(
        files: &[PathBuf],
    ) -> Result<Option<Self>, (&Path, KubeconfigError)> {
        let mut merged: Option<Self> = None;
        for file in files {
            let with_file = match key_files::read(file) {
                Ok(text) => merged.unwrap_or_default().merge(file, &text),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => Err(KubeconfigError::Unreadable(error)),
            };
            merged = Some(with_file.map_err(|error| (file.as_path(), error))?);
        }
        Ok(merged)
    }

    fn merge(mut self, file: &Path, text: &[u8]) -> Result<Self, KubeconfigError> {
        let file = std::path::absolute(file).map_err(KubeconfigError::Unreadable)?;
        let mut next = Self::parse(text)?.config;
        resolve_paths(&mut next, file.parent().unwrap_or(&file));
        for user in &next.auth_infos {
            self.user_files
                .entry(user.name.clone())
                .or_insert(file.clone());
        }
        // kube would refuse files whose versions differ.
        next.api_version = None;
        self.config = self
            .config
            .merge(next)
            .or(Err(KubeconfigError::Malformed))?;
        Ok(self)
    }

    pub fn parse(text: &[u8]) -> Result<Self, KubeconfigError> {
        Self::from_value(parse_document(text).ok_or(KubeconfigError::Malformed)?)
    }

    pub fn from_value(document: Value) -> Result<Self, KubeconfigError> {
        let config: config::Kubeconfig = decode(match document {
            Value::Null => Map::new(),
            Value::Object(fields) => fields,
            _ => return Err(KubeconfigError::Malformed),
        })?;
        if config.kind.as_ref().is_some_and(|kind| kind != "Config") {
            return Err(KubeconfigError::Invalid("kind", "Config"));
        }
        let contexts = config.contexts.iter().map(|it| ("context", &it.name));
        let clusters = config.clusters.iter().map(|it| ("cluster", &it.name));
        let users = config.auth_infos.iter().map(|it| ("user", &it.name));
        if let Some((section, name)) = contexts.chain(clusters).chain(users).duplicates().next() {
            return Err(KubeconfigError::Duplicate(section, name.clone()));
        }
        Ok(Self {
            config,
            user_files: BTreeMap::new(),
        })
    }

    /// One context, with its cluster and its user.
    pub(super) fn only(&self, name: &str) -> Self {
        let Context { cluster, user, .. } = self.context(name).unwrap_or_default();
        let (all, user) = (&self.config, user.unwrap_or_default());
        let contexts = all.contexts.iter().filter(|it| it.name == name);
        let clusters = all.clusters.iter().filter(|it| it.name == cluster);
        let users = all.auth_infos.iter().filter(|it| it.name == user);
        let config = config::Kubeconfig {
            contexts: contexts.cloned().collect(),
            clusters: clusters.cloned().collect(),
            auth_infos: users.cloned().collect(),
            ..Default::default()
        };
        let file = self.user_files.get(&user).cloned();
        Self {
            config,
            user_files: file.map(|file| (user, file)).into_iter().collect(),
        }
    }

    /// The name of the context that was asked for, or else of the current one.
    pub fn context_name<'a>(&'a self, asked_for: Option<&'a str>) -> Option<&'a str> {
        let asked_for = asked_for.filter(|name| !name.is_empty());
        asked_for.or(self.config.current_context.as_deref())
    }

    pub fn context(&self, name: &str) -> Option<Context> {
        let named = self.config.contexts.iter().find(|it| it.name == name)?;
        Some(named.context.clone().unwrap_or_default())
    }

    pub fn cluster(&self, name: &str) -> Option<config::Cluster> {
        let named = self.config.clusters.iter().find(|it| it.name == name)?;
        Some(named.cluster.clone().unwrap_or_default())
    }

    pub fn user(&self, name: &str) -> Option<AuthInfo> {
        let named = self.config.auth_infos.iter().find(|it| it.name == name)?;
        Some(named.auth_info.clone().unwrap_or_default())
    }
}

/// A relative path starts at the kubeconfig's folder. A command without a slash is looked up in `PATH`.
fn resolve_paths(config: &mut config::Kubeconfig, folder: &Path) {
    let resolve = |path: &mut String| *path = folder.join(&path).display().to_string();
    for cluster in config.clusters.iter_mut().flat_map(|it| &mut it.cluster) {
        cluster.certificate_authority.iter_mut().for_each(resolve);
    }
    let users = config.auth_infos.iter_mut();
    for user in users.flat_map(|it| &mut it.auth_info) {
        let command = user.exec.iter_mut().flat_map(|exec| &mut exec.command);
        let files = [
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_key,
        ];
        let paths = files.into_iter().flatten();
        paths
            .chain(command.filter(|command| command.contains('/')))
            .for_each(resolve);
    }
}
