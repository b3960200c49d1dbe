//! Keeps a client up to date with its kubeconfig, and with the files that this names.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use kube::config::AuthInfo;
use serde_json::json;

use super::select::{KubeconfigOrigin, RestConfig};
use crate::cluster::{
    Kubeconfig,
    auth::{Authenticator, CredentialSource},
    key_files::KeyFiles,
    net::Pool,
};

/// The files are looked at before a request, but no more often than this.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(in crate::cluster) struct Follower {
    origin: KubeconfigOrigin,
    /// Empty for a pod's account, whose kubeconfig is made up.
    kubeconfigs: Vec<PathBuf>,
    /// The last kubeconfig that was usable.
    kubeconfig: Kubeconfig,
    context: String,
    /// A reload may change neither the server nor the impersonation: that could send writes to another
    /// cluster, or widen our rights.
    server: String,
    impersonation: http::HeaderMap,
    files: KeyFiles,
    looked: Instant,
}

impl Follower {
    /// `config` is what `context` selects from `kubeconfig`.
    pub fn new(
        config: &RestConfig,
        kubeconfigs: Vec<PathBuf>,
        kubeconfig: Kubeconfig,
        context: Option<&str>,
    ) -> Self {
        let mut follower = Self {
            origin: config.origin.clone(),
            context: kubeconfig.context_name(context).unwrap_or_default().into(),
            kubeconfigs,
            kubeconfig,
            server: config.endpoint.url.to_string(),
            impersonation: config.headers.clone(),
            files: KeyFiles::default(),
            looked: Instant::now(),
        };
        follower.files = KeyFiles::at(follower.paths());
        follower
    }

    /// Applies changes of the files to the client. An unusable file, such as a half-written one, leaves the client as it is.
    pub fn update(&mut self, pool: &Pool, authenticator: &Authenticator) {
        if self.looked.elapsed() < LOOK_EVERY {
            return;
        }
        self.looked = Instant::now();
        if !self.files.have_changed() {
            return;
        }
        let user_before = json!(self.user());
        let problem = self.reread().err();
        if self.files.paths != self.paths() {
            self.files = KeyFiles::at(self.paths());
        }
        let config = self.select(&self.kubeconfig, &self.context);
        if let Some(problem) = problem.as_ref().or(config.as_ref().err()) {
            tracing::warn!("the last good credentials stay in use: {problem}");
        }
        let Ok(config) = config else { return };
        pool.set_endpoint(config.endpoint);
        // If the user's entry is unchanged, keep the source: it holds refreshed OIDC tokens, and an exec
        // plugin need not run again.
        match config.source {
            source if json!(self.user()) != user_before => authenticator.reread(Some(source)),
            CredentialSource::Exec(_) => {}
            _ => authenticator.reread(None),
        }
    }

    /// Reads the kubeconfig again. We keep our context when `current-context` changes, unless ours no longer exists.
    fn reread(&mut self) -> Result<(), String> {
        let unreadable = |(_, error)| self.origin.error(error).to_string();
        let Some(next) = Kubeconfig::read_merged(&self.kubeconfigs).map_err(unreadable)? else {
            return Ok(());
        };
        let context = match next.context(&self.context) {
            Some(_) => self.context.clone(),
            None => next.config.current_context.clone().unwrap_or_default(),
        };
        self.select(&next, &context)?;
        // A file that is cut off before its user's credentials is still valid, and means anonymous.
        if has_login(&self.kubeconfig, &self.context) && !has_login(&next, &context) {
            return Err("the kubeconfig now has no credentials; restart to do without".into());
        }
        (self.kubeconfig, self.context) = (next, context);
        Ok(())
    }

    fn select(&self, kubeconfig: &Kubeconfig, context: &str) -> Result<RestConfig, String> {
        let config = RestConfig::select(kubeconfig, Some(context), self.origin.clone());
        let config = config.map_err(|error| error.to_string())?;
        if config.endpoint.url.to_string() != self.server || config.headers != self.impersonation {
            return Err(
                "the kubeconfig now has another server or impersonation; restart to use it".into(),
            );
        }
        Ok(config)
    }

    fn user(&self) -> Option<AuthInfo> {
        user_of(&self.kubeconfig, &self.context)
    }

    fn paths(&self) -> Vec<PathBuf> {
        let context = self.kubeconfig.context(&self.context).unwrap_or_default();
        let cluster = self.kubeconfig.cluster(&context.cluster);
        let user = self.user().unwrap_or_default();
        let named = [
            cluster.and_then(|it| it.certificate_authority),
            user.token_file,
            user.client_certificate,
            user.client_key,
        ];
        let own = self.kubeconfigs.iter().cloned();
        own.chain(named.into_iter().flatten().map(Into::into))
            .collect()
    }
}

fn user_of(kubeconfig: &Kubeconfig, context: &str) -> Option<AuthInfo> {
    kubeconfig.user(&kubeconfig.context(context)?.user?)
}

fn has_login(kubeconfig: &Kubeconfig, context: &str) -> bool {
    user_of(kubeconfig, context).is_some_and(|user| json!(user) != json!(AuthInfo::default()))
}
