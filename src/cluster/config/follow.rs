//! Keeps a client up to date with its kubeconfig, and with the files that this names.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use kube::config::AuthInfo;
use serde_json::json;

use super::select::{Config, Origin};
use crate::cluster::{
    Kubeconfig,
    auth::{Authenticator, Source},
    key_files::KeyFiles,
    net::Pool,
};

/// The files are looked at before a request, but no more often than this.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(in crate::cluster) struct Follower {
    origin: Origin,
    /// Empty for a pod's account, whose kubeconfig is made up.
    kubeconfigs: Vec<PathBuf>,
    /// The last that was usable.
    kubeconfig: Kubeconfig,
    context: String,
    /// No change of a file can alter these, since it would send writes to another cluster or widen our rights.
    server: String,
    impersonation: http::HeaderMap,
    files: KeyFiles,
    looked: Instant,
}

impl Follower {
    /// `config` is what `context` selects from `kubeconfig`.
    pub fn new(
        config: &Config,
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

    /// What cannot be used, such as a file that is half written, leaves the client as it is.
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
        // A source that stays keeps its tokens, and a plugin is not run for nothing.
        match config.source {
            source if json!(self.user()) != user_before => authenticator.reread(Some(source)),
            Source::Exec(_) => {}
            _ => authenticator.reread(None),
        }
    }

    /// It stays with its context when another becomes current, unless that has been renamed.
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

    fn select(&self, kubeconfig: &Kubeconfig, context: &str) -> Result<Config, String> {
        let config = Config::select(kubeconfig, Some(context), self.origin.clone());
        let config = config.map_err(|error| error.to_string())?;
        if config.endpoint.url.to_string() != self.server || config.headers != self.impersonation {
            return Err(
                "the kubeconfig now has another server or impersonation; restart to use it".into(),
            );
        }
        Ok(config)
    }

    fn user(&self) -> Option<AuthInfo> {
        self.kubeconfig
            .user(&self.kubeconfig.context(&self.context)?.user?)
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

fn has_login(kubeconfig: &Kubeconfig, context: &str) -> bool {
    let user = || kubeconfig.user(&kubeconfig.context(context)?.user?);
    user().is_some_and(|user| json!(user) != json!(AuthInfo::default()))
}
