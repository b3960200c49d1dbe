//! The address of a repository, and what Argo CD's Secrets say about repositories and clusters.

use serde_json::Value;
use url::Url;

use super::marks::SECRET_TYPE;
use crate::{
    expand::References,
    object::{Key, json::non_empty, secret::decode},
    render::recipe::SourceRef,
    source::{
        Login,
        address::{Address, Location, is_scp_form, scheme},
    },
};

pub const OWN_SERVER: &str = "https://kubernetes.default.svc";
const OWN_CLUSTER_NAME: &str = "in-cluster";

/// The settings in Argo CD's Namespace, as one project sees them.
pub struct ArgoSettings<'a> {
    references: &'a dyn References,
    namespace: &'a str,
    project: &'a str,
    secrets: Vec<Value>,
}

fn text(secret: &Value, key: &str) -> Option<String> {
    let bytes = decode(non_empty(&secret["data"][key])?)?;
    String::from_utf8(bytes).ok()
}

impl<'a> ArgoSettings<'a> {
    pub fn read(references: &'a dyn References, namespace: &'a str, project: &'a str) -> Self {
        let secrets = references.list(&"Secret".into(), namespace, Some(SECRET_TYPE));
        Self {
            references,
            namespace,
            project,
            secrets,
        }
    }

    fn of_type(&self, name: &'static str) -> impl Iterator<Item = &Value> {
        self.secrets
            .iter()
            .filter(move |it| it["metadata"]["labels"][SECRET_TYPE] == name)
    }

    fn of_project(&self) -> impl Iterator<Item = &Value> {
        self.of_type("repository")
            .filter(|it| text(it, "project").as_deref() == Some(self.project))
    }

    /// A project allows these beside its `sourceRepos`.
    pub fn project_repositories(&self) -> Vec<String> {
        self.of_project().filter_map(|it| text(it, "url")).collect()
    }

    /// The name by which Argo CD knows the cluster that it runs in.
    pub fn own_cluster_name(&self) -> String {
        let is_own = |it: &&Value| {
            text(it, "server").is_some_and(|it| it.trim_end_matches('/') == OWN_SERVER)
        };
        let named = self
            .of_type("cluster")
            .find(is_own)
            .and_then(|it| text(it, "name"));
        named.unwrap_or(OWN_CLUSTER_NAME.into())
    }

    /// From the repository's own Secret, or else from the template with the longest start of its URL.
    pub fn login(&self, url: &str) -> Login {
        let wanted = normalize_url(url);
        let url_of = |secret: &Value| text(secret, "url").map(|it| normalize_url(&it));
        let shared = self
            .of_type("repository")
            .filter(|it| text(it, "project").is_none());
        let own = self
            .of_project()
            .chain(shared)
            .find(|it| url_of(it).as_ref() == Some(&wanted));
        let has_login = |it: &&Value| {
            ["username", "password", "sshPrivateKey"]
                .iter()
                .any(|key| text(it, key).is_some())
        };
        let templates = self
            .of_type("repo-creds")
            .filter_map(|it| Some((url_of(it)?, it)));
        let template = templates
            .filter(|(start, _)| wanted.starts_with(start))
            .max_by_key(|(start, _)| start.len());
        let secret = own
            .filter(has_login)
            .or(template.map(|(_, it)| it))
            .or(own)
            .unwrap_or(&Value::Null);
        let user = text(secret, "username").unwrap_or("x-access-token".into());
        let ssh_key = text(secret, "sshPrivateKey");
        let host = Url::parse(url).ok().filter(|it| it.scheme() == "https");
        Login {
            password: text(secret, "password").map(|password| (user, password)),
            known_hosts: ssh_key
                .as_ref()
                .and_then(|_| self.config("argocd-ssh-known-hosts-cm", "ssh_known_hosts")),
            ssh_key,
            ca: host.and_then(|it| self.config("argocd-tls-certs-cm", it.host_str()?)),
            docker_config: None,
            allows_plain_http: text(secret, "insecureOCIForceHttp").is_some_and(|it| it == "true"),
        }
    }

    fn config(&self, name: &str, key: &str) -> Option<String> {
        let config =
            self.references
                .get(&Key::new(&"ConfigMap".into(), Some(self.namespace), name))?;
        non_empty(&config["data"][key]).map(Into::into)
    }

    pub fn source(&self, field: &str, url: &str, revision: &str) -> Result<SourceRef, String> {
        Ok(SourceRef::Remote(
            address(field, url, revision)?,
            self.login(url).into(),
        ))
    }
}

/// The spelling in which Argo CD compares two URLs.
pub fn normalize_url(url: &str) -> String {
    let mut url = url.trim().to_lowercase();
    if is_scp_form(&url) {
        url = url.replacen(':', "/", 1);
    }
    let url = url.strip_suffix(".git").unwrap_or(&url);
    url.strip_prefix("ssh://").unwrap_or(url).into()
}

/// Of a Git repository or an artifact. `field` is the map that has the URL and the revision.
fn address(field: &str, url: &str, revision: &str) -> Result<Address, String> {
    let is_range = revision.contains(['*', '<', '>', '=', '~', '^', ' ', '|'])
        || (revision
            .trim_start_matches('v')
            .starts_with(|it: char| it.is_ascii_digit())
            && revision.ends_with(".x"));
    if is_range {
        return Err(format!(
            "{field} has a range as its revision, which only a chart may have; name a branch, tag or commit"
        ));
    }
    let url = url.trim();
    let reference =
        percent_encoding::utf8_percent_encode(revision, percent_encoding::NON_ALPHANUMERIC);
    let query = match revision {
        "" | "HEAD" => String::new(),
        _ => format!("?ref={reference}"),
    };
    let text = match scheme(url).as_deref() {
        Some("oci") if revision.contains(':') => format!("{url}@{revision}"),
        Some("oci") => format!("{url}:{revision}"),
        Some(_) => format!("git+{url}{query}"),
        None => format!("{url}{query}"),
    };
    let is_whole = |it: &Address| {
        it.start.is_none() && matches!(it.location, Location::Git { .. } | Location::Artifact(_))
    };
    let address = text
        .parse()
        .ok()
        .filter(|it| is_whole(it) && !url.contains('?'));
    address.ok_or_else(|| {
        format!("{field}.repoURL and its revision name no Git repository or artifact; correct them")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::testing::{Known, secret};

    #[test]
    fn a_url_and_a_revision_become_an_address() {
        for (url, revision, expected) in [
            ("https://h/a", "HEAD", Some("git+https://h/a")),
            (
                "git@h:a.git",
                "release/1",
                Some("git@h:a.git?ref=release/1"),
            ),
            (
                "ssh://git@h/a",
                "v1.2.3",
                Some("git+ssh://git@h/a?ref=v1.2.3"),
            ),
            ("oci://r/a", "1", Some("oci://r/a:1")),
            ("https://h/a", "1.*", None),
            ("https://h/a", "v1.x", None),
            ("https://h/a", "--upload-pack", None),
            ("https://h/a//b", "", None),
            ("../a", "", None),
        ] {
            assert_eq!(
                address("f", url, revision).ok(),
                expected.map(|it| it.parse().unwrap()),
                "{url} {revision}"
            );
        }
    }

    #[test]
    fn a_login_is_the_repositorys_own_or_that_of_the_longest_template() {
        let known = Known(vec![
            secret("repository", "{url: 'https://h/a/own.git', password: own}"),
            secret(
                "repository",
                "{url: 'https://h/a/own', password: scoped, project: team}",
            ),
            secret(
                "repository",
                "{url: 'https://h/a/other', password: foreign, project: other}",
            ),
            secret("repository", "{url: 'https://h/a/bare'}"),
            secret("repo-creds", "{url: 'https://h/a', password: long}"),
            secret("repo-creds", "{url: 'https://h', password: short}"),
        ]);
        for (project, url, expected) in [
            ("default", "https://H/a/own", Some("own")),
            ("team", "https://h/a/own.git", Some("scoped")),
            ("team", "https://h/a/other", Some("long")),
            ("team", "https://h/a/bare", Some("long")),
            ("team", "https://h/b", Some("short")),
            ("team", "https://g/a", None),
        ] {
            let login = ArgoSettings::read(&known, "argocd", project).login(url);
            assert_eq!(login.password.map(|it| it.1).as_deref(), expected, "{url}");
        }
    }
}
