//! The addresses that a pod can be given. No refusal quotes one, since it may hold a login.

use url::Url;

use super::flags::PodFlags;
use crate::{
    cli::{
        exit::{Fatal, bad_input},
        flags::source::is_address,
    },
    source::address,
};

/// The query parameters with which a download names its version. Any other may hold a token.
const PLAIN_PARAMETERS: [&str; 5] = ["ref", "ref_type", "version", "raw", "inline"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Refusal {
    #[error(
        "its address holds a login, which anyone who can read the pod would see; give that with --git-credentials or --registry-config, or use sync push"
    )]
    Login,
    #[error(
        "its address has parameters that may hold a token, which anyone who can read the pod would see; leave them out, or use sync push"
    )]
    Token,
    #[error("a pod cannot read this machine's files; name a server that it can reach")]
    Local,
}

impl PodFlags {
    /// Call this before the load, so that no server is asked for a source that a pod cannot use.
    pub fn check_addresses(&self) -> Result<(), Fatal> {
        self.flags.iter().try_for_each(|(flag, value)| {
            check(flag, value.as_deref().unwrap_or_default())
                .map_err(|why| bad_input(format!("--{flag}: {why}")))
        })
    }
}

fn check(flag: &str, value: &str) -> Result<(), Refusal> {
    match (flag, value.split_once('=')) {
        ("filename", _) if is_address(value) => check_remote(value),
        ("source-map", Some((from, to))) => {
            check_public(from)?;
            check_remote(to)
        }
        _ => Ok(()),
    }
}

fn check_remote(text: &str) -> Result<(), Refusal> {
    let is_file = address::scheme(text).is_some_and(|it| it.ends_with("file"));
    match is_address(text) && !is_file {
        true => check_public(text),
        false => Err(Refusal::Local),
    }
}

fn check_public(text: &str) -> Result<(), Refusal> {
    let Ok(url) = Url::parse(text.strip_prefix("git+").unwrap_or(text)) else {
        let may_have_login = address::scheme(text).is_some() && text.contains('@');
        return (!may_have_login).then_some(()).ok_or(Refusal::Login);
    };
    // Over HTTP the user may be a token.
    let has_user = !url.username().is_empty() && !url.scheme().ends_with("ssh");
    let mut parameters = url.query_pairs();
    if has_user || url.password().is_some() {
        Err(Refusal::Login)
    } else if parameters.any(|(name, _)| !PLAIN_PARAMETERS.contains(&&*name)) {
        Err(Refusal::Token)
    } else {
        Ok(())
    }
}
