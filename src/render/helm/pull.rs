//! Fetches a packaged chart from a repository or a registry, with `helm pull`.

use std::{fmt, fs, path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::json;
use url::Url;

use crate::{
    bundle::Problems,
    cluster::net::is_loopback,
    object::secret::KnownSecrets,
    program::{Program, ProgramError},
    render::{RenderOptions, error::program_failed, private_copy::PrivateCopy},
    source::{Root, UNPINNED, address},
};

/// The variables that Helm does not inherit. It needs the others for credentials, their helpers, proxies and CAs.
const WITHHELD: [&str; 3] = ["HELM_PLUGINS", "HELM_DEBUG", "HELM_REPOSITORY_CACHE"];

static EXACT_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+_-]+)?$").expect("it is valid")
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChartReference {
    /// A repository's URL, a package's, or `oci://` and all of the chart's path.
    address: String,
    /// Set for a repository.
    name: Option<String>,
    version: Option<String>,
}

pub fn is_exact(version: &str) -> bool {
    EXACT_VERSION.is_match(version)
}

impl ChartReference {
    pub fn new(address: &str, name: Option<&str>, version: Option<&str>) -> Result<Self, Problems> {
        let refuse = |why| {
            Err(Problems::one(
                format_args!("the chart {}", name.unwrap_or("of sync.yaml")),
                why,
            ))
        };
        let url = Url::parse(address).ok();
        let Some(url) = url.filter(|it| matches!(it.scheme(), "oci" | "https" | "http")) else {
            return refuse("its repository is not a URL; write it with https:// or oci://");
        };
        let is_name = |it: &str| !it.starts_with(['-', '.']) && !it.contains(['/', '\\']);
        if !url.username().is_empty() || url.password().is_some() {
            return refuse(
                "its address holds a login, which any process could see; give that with --registry-config",
            );
        } else if !name.is_none_or(is_name)
            || version.is_some_and(|it| it.starts_with('-') || it.contains('/'))
        {
            return refuse("its name or version starts with a dash, or holds a slash; correct it");
        } else if name.is_none() && url.scheme() != "oci" && !url.path().ends_with(".tgz") {
            return refuse("a repository has many charts; give `name` too");
        }
        let address = address.trim_end_matches('/');
        let (address, name) = match name {
            Some(name) if url.scheme() == "oci" => (format!("{address}/{name}"), None),
            name => (address.into(), name.map(Into::into)),
        };
        let version = version.filter(|it| !it.is_empty()).map(Into::into);
        Ok(Self {
            address,
            name,
            version,
        })
    }

    /// Whether it always means the same chart.
    pub fn is_pinned(&self) -> bool {
        let last = self.address.rsplit('/').next().unwrap_or_default();
        let tag = last.split_once(':').map(|(_, tag)| tag);
        let version = self.version.as_deref().or(tag);
        last.contains("@sha256:") || last.ends_with(".tgz") || version.is_some_and(is_exact)
    }

    /// The folder or package that `--source-map` puts in its place.
    pub fn local(&self, options: &RenderOptions) -> Option<Result<Root, Problems>> {
        let mapped = self
            .mapped(options)
            .filter(|it| address::scheme(it).is_none())?;
        let path = Path::new(&mapped);
        let (name, version) = (
            self.name.as_deref().unwrap_or_default(),
            self.version.as_deref(),
        );
        let package = format!("{name}-{}.tgz", version.unwrap_or_default());
        let inside = [path.join(name), path.join(package)].into_iter();
        let inside = inside
            .filter(|_| !path.join("Chart.yaml").exists())
            .find(|it| it.exists());
        let root = Root::of_mapped(inside.as_deref().unwrap_or(path));
        Some(root.map_err(|error| Problems::one(self, error)))
    }

    fn mapped(&self, options: &RenderOptions) -> Option<String> {
        let map = &options.remote.map;
        let mapped = map
            .replace(&self.address)
            .or_else(|| map.replace(&format!("{}/", self.address)));
        Some(mapped?.trim_end_matches('/').into())
    }

    pub fn pull(&self, options: &RenderOptions) -> Result<Vec<u8>, Problems> {
        let failed = |error: &dyn fmt::Display| Problems::one(self, error);
        if options.remote.demands_pins() && !self.is_pinned() {
            return Err(failed(&UNPINNED));
        }
        let address = self.mapped(options).unwrap_or(self.address.clone());
        let source = Self::new(&address, self.name.as_deref(), self.version.as_deref())?;
        let url = Url::parse(&source.address).map_err(|it| failed(&it))?;
        let registry = &options.remote.registry;
        let web = Url::parse(&source.address.replacen("oci:", "http:", 1));
        let allows_plain = registry.plain_http || web.is_ok_and(|it| is_loopback(&it));
        if url.scheme() == "http" && !allows_plain {
            return Err(failed(&"it has no TLS; use https, or give --plain-http"));
        }
        let (mut files, mut secrets) = (PrivateCopy::default(), KnownSecrets::default());
        let login = registry.password_for(&url).map_err(|it| failed(&it))?;
        if let Some((user, password)) = login.filter(|_| source.name.is_some()) {
            secrets.learn_text("password", &password);
            let entry = json!({"name": "private", "url": source.address, "username": user, "password": password, "caFile": registry.ca});
            let text = json!({"repositories": [entry]}).to_string();
            files
                .add("repositories.yaml".into(), text.as_bytes(), true)
                .map_err(|it| failed(&it))?;
        }
        let pull = |folder: &Path| {
            let run = |is_plain| source.run_helm(folder, files.has_secrets(), is_plain, options);
            match run(false) {
                Err(ProgramError::Failed(_, why))
                    if allows_plain && why.contains("HTTP response to HTTPS") =>
                {
                    run(true)
                }
                pulled => pulled,
            }
        };
        let pulled = files.with_folder(pull).map_err(|it| failed(&it))?;
        pulled.map_err(|error| program_failed(&self.to_string(), error, &secrets, |it| it))
    }

    fn run_helm(
        &self,
        folder: &Path,
        has_login: bool,
        is_plain: bool,
        options: &RenderOptions,
    ) -> Result<Vec<u8>, ProgramError> {
        let (registry, out) = (&options.remote.registry, folder.join("pulled"));
        let broken = |error| ProgramError::Io("helm", error);
        fs::create_dir_all(&out).map_err(broken)?;
        let helm = || {
            let mut helm = Program::new("helm", options.timeout())?;
            for name in WITHHELD {
                helm.unset(name);
            }
            if options.withholds_registry_logins {
                for name in [
                    "HOME",
                    "XDG_CONFIG_HOME",
                    "HELM_CONFIG_HOME",
                    "DOCKER_CONFIG",
                ] {
                    helm.env(name, folder);
                }
                // With an empty config, Helm would ask the machine's default credential helper.
                let config = folder.join("config.json");
                fs::write(&config, r#"{"auths": {"invalid": {}}}"#).map_err(broken)?;
                helm.env("HELM_REGISTRY_CONFIG", config);
            }
            helm.env("HELM_CACHE_HOME", folder)
                .env("HELM_DATA_HOME", folder);
            helm.env(
                "HELM_REPOSITORY_CONFIG",
                folder.join("files/repositories.yaml"),
            );
            Ok::<_, ProgramError>(helm)
        };
        let mut pull = helm()?;
        pull.args(["pull", "--destination"]).args([&out]);
        pull.args(self.version.iter().map(|it| format!("--version={it}")));
        pull.args(is_plain.then_some("--plain-http"));
        for (flag, path) in [
            ("--ca-file", &registry.ca),
            ("--registry-config", &registry.config),
        ] {
            pull.args(path.iter().map(|path| format!("{flag}={}", path.display())));
        }
        match &self.name {
            // `repo update` does not say why it has failed. In that case, pull without the login, which gives an
            // error that does.
            Some(name) if has_login && helm()?.args(["repo", "update"]).run().is_ok() => {
                pull.args([format!("private/{name}")])
            }
            Some(name) => pull.args([&format!("--repo={}", self.address), name]),
            None => pull.args([&self.address]),
        };
        pull.run()?;
        let package = fs::read_dir(out).map_err(broken)?.next();
        let package = package.unwrap_or(Err(std::io::ErrorKind::NotFound.into()));
        package.and_then(|it| fs::read(it.path())).map_err(broken)
    }
}

impl fmt::Display for ChartReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A query may hold a token.
        f.write_str(self.address.split('?').next().unwrap_or_default())?;
        let mut rest = self.name.iter().chain(&self.version);
        rest.try_for_each(|word| write!(f, " {word}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_version_a_digest_or_a_package_is_pinned() {
        for (address, name, version, expected) in [
            ("oci://r:5000/c", None, Some("1.2.3"), true),
            ("oci://r:5000/c:v1.2.3-rc.1", None, None, true),
            ("oci://r/c@sha256:ab", None, None, true),
            ("https://r/c-1.tgz", None, None, true),
            ("oci://r:5000/c", None, None, false),
            ("https://r", Some("c"), Some("1.2"), false),
            ("https://r", Some("c"), Some(">=1.2.3"), false),
            ("https://r", Some("c"), Some("1.2.x"), false),
        ] {
            let reference = ChartReference::new(address, name, version).unwrap();
            assert_eq!(reference.is_pinned(), expected, "{reference}");
        }
    }
}
