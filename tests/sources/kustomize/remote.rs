//! Bases and files that a kustomization names by their address.

use super::project::{KUSTOMIZATION, Project, WEB, config, database};
use crate::harness::{CosignKey, GitRepository, GitServer, Mock, Registry, run};

const ORIGINS: &str = "buildMetadata: [originAnnotations, transformerAnnotations]";

fn repository() -> GitRepository {
    GitRepository::with(&[
        ("base/kustomization.yaml", "resources: [web.yaml]"),
        ("base/web.yaml", WEB),
        (
            "prod/kustomization.yaml",
            "resources: [../base]\nnamePrefix: prod-",
        ),
        (
            "part/kustomization.yaml",
            "kind: Component\nnameSuffix: -part",
        ),
        ("escape/kustomization.yaml", "resources: [../../a.yaml]"),
    ])
}

#[test]
fn bases_over_git_give_what_kustomize_gives() {
    let (repository, server) = (repository(), GitServer::start());
    let url = server.serve("fleet", &repository).replace("git+", "");
    let first = repository.tag("v1").head();
    repository
        .write("base/web.yaml", WEB.replace("nginx:1", "nginx:2"))
        .commit();
    let (project, ca) = (Project::of(&[]), server.ca_file());
    for text in [
        format!("resources: ['{url}//prod?ref=v1', '{url}/base']"),
        format!("resources: ['{url}//base?ref={first}&timeout=90']\ncomponents: ['{url}//part']"),
        format!("resources: ['{url}//prod?ref=v1', '{url}/base']\n{ORIGINS}"),
    ] {
        project.write(KUSTOMIZATION, text);
        let real = run(project.kustomize(".", &[]).env("GIT_SSL_CAINFO", &ca)).exits(0);
        assert_eq!(
            project.print(".", &["--git-ca", &ca]),
            database(&real.stdout)
        );
    }
    for (end, message) in [
        ("//gone", "does not exist"),
        ("//base?ref=gone", "gone"),
        ("//base?ref=--help", "ref"),
        ("//escape", "outside the source"),
    ] {
        project.write(KUSTOMIZATION, format!("resources: ['{url}{end}']"));
        project.refused(".", &["--git-ca", &ca]).says(message);
    }
}

#[test]
fn downloads_give_what_kustomize_gives() {
    let server = Mock::https(&[]);
    server.answer(|request| match request.path() {
        "/web.yaml" => (200, WEB.to_owned()),
        "/latest" | "/files/a/raw" => (200, config(&request.path()[1..4])),
        "/board.json" => (200, "{}".into()),
        "/page" => (200, "# Sign in".into()),
        _ => (404, String::new()),
    });
    let (url, ca) = (server.url(), server.ca_file().display().to_string());
    let text = format!(
        "resources: ['{url}/web.yaml', '{url}/latest', '{url}/files/a/raw?ref=main']
configMapGenerator: [{{name: settings, files: ['{url}/board.json', 'b={url}/page']}}]"
    );
    let project = Project::of(&[(KUSTOMIZATION, &text)]);
    let real = run(project.kustomize(".", &[]).env("SSL_CERT_FILE", &ca)).exits(0);
    let flags = ["--registry-ca", &ca, "--git-ca", &ca];
    assert_eq!(project.print(".", &flags), database(&real.stdout));

    project.write(
        KUSTOMIZATION,
        format!("resources: ['{url}/web.yaml']\n{ORIGINS}"),
    );
    let real = run(project.kustomize(".", &[]).env("SSL_CERT_FILE", &ca)).exits(0);
    assert_eq!(project.print(".", &flags), database(&real.stdout));

    for path in ["gone.yaml", "page"] {
        project.write(
            KUSTOMIZATION,
            format!("resources: ['{url}/web.yaml', '{url}/{path}']"),
        );
        project.refused(".", &flags).says(path);
    }
}

#[test]
fn a_source_map_leads_each_form_of_address_to_a_checkout() {
    let (repository, server) = (repository(), Mock::https(&[]));
    let (project, url) = (Project::of(&[]), format!("{}/o/r", server.url()));
    let checkout = repository.path().display();
    let expected = project.piped(&format!("{checkout}/prod"), &[]);
    for end in ["/prod", "/prod?ref=v1", "//prod?ref=v1", ".git/prod"] {
        project.write(KUSTOMIZATION, format!("resources: ['{url}{end}']"));
        let printed = project.print(".", &["--source-map", &format!("{url}={checkout}")]);
        assert_eq!(printed, expected, "{end}");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_signed_artifact_may_name_only_pinned_bases() {
    let (repository, server) = (repository(), GitServer::start());
    let url = server.serve("fleet", &repository).replace("git+", "");
    let (registry, key, ca) = (Registry::open(), CosignKey::new(), server.ca_file());
    let base = |reference: &str| format!("resources: ['{url}//prod?ref={reference}']");
    let project = Project::of(&[
        ("pinned/kustomization.yaml", &base(&repository.head())),
        ("branch/kustomization.yaml", &base("main")),
        (
            "download/kustomization.yaml",
            &format!("resources: ['{url}/a.yaml']"),
        ),
        (
            "chart/kustomization.yaml",
            &format!("helmCharts: [{{name: a, repo: '{url}'}}]"),
        ),
    ]);
    let pushed = format!("{}/fleet:1", registry.address);
    let folders = ["pinned", "branch", "download", "chart"];
    registry.oras(
        &project.path(""),
        &[&["push", &pushed], &folders[..]].concat(),
    );
    key.sign(&registry, &pushed, CosignKey::OLD_FORMAT);
    let flags = ["--plain-http", "--verify-key", &key.public, "--git-ca", &ca];
    let folder = |name| format!("{}//{name}", registry.url("fleet:1"));

    assert!(
        project
            .print(&folder("pinned"), &flags)
            .contains("prod-web")
    );
    let requests = server.requests().len();
    for &name in &folders[1..] {
        project
            .refused(&folder(name), &flags)
            .says("could change under a signed artifact");
    }
    assert_eq!(server.requests().len(), requests);
}
