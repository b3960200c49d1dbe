//! The Flux repository of `tests/fixtures/flux`, with its chart's registry and its tenant's Git server.

use std::fs;
use std::path::{Path, PathBuf};

use super::charts::{helm, package};
use super::{GitRepository, GitServer, Manifest, Registry, json, run, secret, temp_dir};

/// Each secret value of the repository starts with this.
pub const SECRET_START: &str = "hunter-";

pub struct FluxHome {
    pub registry: Registry,
    /// The tenant's repository.
    pub site: GitRepository,
    suffix: String,
    _server: GitServer,
}

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/flux")
        .join(path)
}

/// Puts a chart's folder under `charts/` of an open registry.
#[track_caller]
pub fn push_chart(registry: &Registry, chart: &Path) {
    let folder = temp_dir();
    fs::write(folder.path().join("chart.tgz"), package(chart)).unwrap();
    let mut command = helm(&["push", "chart.tgz", &registry.url("charts"), "--plain-http"]);
    run(command.current_dir(&folder)).exits(0);
}

/// `edit` gets each file's path and its text.
pub fn copy_into(git: &GitRepository, folder: &Path, edit: &dyn Fn(&str) -> String) {
    let mut unread = vec![folder.to_owned()];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
        } else {
            let name = path.strip_prefix(folder).unwrap().to_str().unwrap();
            git.write(&edit(name), edit(&fs::read_to_string(&path).unwrap()));
        }
    }
}

impl FluxHome {
    /// Fills the work tree. The Namespaces `shop` and `crew` get this suffix.
    pub fn write(git: &GitRepository, suffix: &str) -> Self {
        let (registry, server, site) = (Registry::open(), GitServer::start(), GitRepository::new());
        push_chart(&registry, &fixture("chart"));
        copy_into(&site, &fixture("site"), &|it| it.into());
        site.commit();
        let password = format!("{SECRET_START}git");
        server.serve("site", &site);
        server.require_login("crew", &password);
        let login = json!({"username": "crew", "password": password, "ca.crt": server.ca_pem()});
        let git_host = format!("https://{}", server.address());
        let home = Self {
            registry,
            site,
            suffix: suffix.into(),
            _server: server,
        };
        copy_into(git, &fixture("home"), &|text| {
            let text = home
                .named(text)
                .replace("https://git.example.test", &git_host);
            text.replace("registry.example.test", &home.registry.address)
        });
        let login = secret("git-login", "").with("/stringData", login);
        git.write(
            "cluster/tenants/login.yaml",
            login.in_namespace(&home.named("crew")).to_string(),
        );
        home
    }

    /// The text with this copy's Namespaces.
    pub fn named(&self, text: &str) -> String {
        ["shop", "crew"]
            .iter()
            .fold(text.into(), |text: String, it| {
                text.replace(it, &format!("{it}{}", self.suffix))
            })
    }

    #[track_caller]
    pub fn replace(&self, git: &GitRepository, path: &str, old: &str, new: &str) {
        let path = self.named(path);
        let text = fs::read_to_string(git.path().join(&path)).unwrap();
        assert!(text.contains(old), "{path} lacks {old}");
        git.write(&path, text.replacen(old, new, 1));
    }
}
