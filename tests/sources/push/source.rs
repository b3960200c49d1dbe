//! Which files are pushed, and that a pull gives the same bundle.

use super::project::*;
use crate::harness::*;

const BASE: &str = "base/a.yaml base/kustomization.yaml";
const PROD: &str = "prod/README.md prod/kustomization.yaml";

fn overlay(project: Project) -> Project {
    project
        .with("base/kustomization.yaml", "resources: [a.yaml]")
        .with("base/a.yaml", config_map("a", "1"))
        .with("base/unused.txt", "text")
        .with("prod/kustomization.yaml", "resources: [../base]")
        .with("prod/README.md", "text")
        .with("other/b.yaml", config_map("b", "1"))
}

#[test]
fn a_local_unit_brings_what_it_reaches_and_what_git_tracks_in_its_folder() {
    let digests = [Project::in_work_tree(), Project::new()].map(|project| {
        let project = overlay(project);
        let pushed = project.round_trip("prod", &[]);
        assert_eq!(
            project.pushed_paths(),
            format!("{BASE} prod/kustomization.yaml")
        );
        assert_eq!(
            project.manifest()["annotations"],
            json!({"dev.syncpod.path": "prod"})
        );
        pushed["digest"].clone()
    });
    assert_eq!(digests[0], digests[1]);

    let project = overlay(Project::in_work_tree());
    project.git(&["add", "."]);
    project.round_trip("prod", &[]);
    assert_eq!(project.pushed_paths(), format!("{BASE} {PROD}"));
}

#[test]
fn what_git_does_not_track_stays_behind_unless_the_render_reads_it() {
    let project = overlay(Project::in_work_tree())
        .with(".gitignore", "*.local\na.yaml\n")
        .with("prod/token.local", "private")
        .with("given.yaml", "a: 1");
    project.git(&["add", "."]);
    let project = project.with("prod/decrypted.txt", "private");

    project.round_trip(".//prod", &["--values", "given.yaml"]);

    assert_eq!(
        project.pushed_paths(),
        format!(".gitignore {BASE} base/unused.txt other/b.yaml {PROD}")
    );
}

#[test]
fn a_work_tree_inside_the_source_brings_only_what_it_tracks() {
    let project = overlay(Project::new())
        .with("other/.gitignore", "own.txt")
        .with("other/own.txt", "private");
    project.git(&["init", "--quiet", "other"]);
    project.git(&["-C", "other", "add", ".gitignore"]);

    project.round_trip(".//prod", &[]);

    assert_eq!(
        project.pushed_paths(),
        format!("{BASE} base/unused.txt other/.gitignore {PROD}")
    );
}

#[test]
fn a_git_source_is_pushed_whole_with_its_commit() {
    let project = overlay(Project::in_work_tree());
    project.git(&["add", "."]);
    project.git(&["commit", "--quiet", "--message", "first"]);
    let commit = project.git(&["rev-parse", "HEAD"]);
    let source = format!("git+file://{}//prod", project.path(".git").display());
    let revision = || project.manifest()["annotations"]["org.opencontainers.image.revision"].take();

    let first = project.round_trip(&source, &[]);

    assert_eq!(
        project.pushed_paths(),
        format!("{BASE} base/unused.txt other/b.yaml {PROD}")
    );
    assert_eq!(revision(), commit);
    assert_eq!(project.push(&source, &[]), first);
    assert_eq!(project.push(".//prod", &["--revision", &commit]), first);
    project.push(&source, &["--revision", "v1"]);
    assert_eq!(revision(), "v1");
}

#[test]
fn an_archive_is_pushed_whole_without_gits_folder() {
    let project = overlay(Project::in_work_tree())
        .with_chart("app", SETTINGS_TEMPLATE)
        .link("prod/link", "../base");
    project.run("tar", &["-czf", "all.tgz", ".git", "base", "prod"]);
    project.run("tar", &["-czf", "app.tgz", "app"]);

    project.round_trip("all.tgz//prod", &[]);
    assert_eq!(
        project.pushed_paths(),
        format!("{BASE} base/unused.txt {PROD} prod/link")
    );

    project.round_trip("app.tgz", &["--name", "web"]);
    assert_eq!(
        project.pushed_paths(),
        "app/Chart.yaml app/templates/a.yaml"
    );
}

#[test]
fn a_download_is_pushed_whole() {
    let project = overlay(Project::new());
    let first = project.push(".//prod", &[]);
    let layer = project.manifest().text("/layers/0/digest").to_owned();
    let address = format!(
        "http://{}/v2/{}/blobs/{layer}",
        REGISTRY.address, project.name
    );

    assert_eq!(project.round_trip(&format!("{address}//prod"), &[]), first);
}

#[test]
fn a_plain_bundle_brings_its_chart_and_its_values_files() {
    let settings =
        "{name: web, chart: {from: ../../charts/app}, valuesFiles: [../all.yaml, own.yaml]}";
    let project = Project::in_work_tree()
        .with_chart("charts/app", SETTINGS_TEMPLATE)
        .with_chart("charts/other", SETTINGS_TEMPLATE)
        .with("sets/all.yaml", "size: 1")
        .with("sets/web/sync.yaml", settings)
        .with("sets/web/own.yaml", "size: 2")
        .with("sets/web/beside.yaml", config_map("beside", "1"));
    let reached = "charts/app/Chart.yaml charts/app/templates/a.yaml sets/all.yaml";
    let own = "sets/web/own.yaml sets/web/sync.yaml";

    project.round_trip("sets/web", &[]);
    assert_eq!(
        project.pushed_paths(),
        format!("{reached} sets/web/beside.yaml {own}")
    );

    project.round_trip("sets/web/sync.yaml", &[]);
    assert_eq!(project.pushed_paths(), format!("{reached} {own}"));
}

#[test]
fn links_are_kept_if_they_stay_inside() {
    let outside = Project::new().with("c.yaml", config_map("c", "1"));
    let project = overlay(Project::in_work_tree());
    let (absolute, leaving) = (project.path("base"), outside.path("c.yaml"));
    let project = project
        .with("prod/kustomization.yaml", "resources: [shared]")
        .link("prod/shared", absolute)
        .link("prod/leaving.txt", &leaving)
        .link("prod/dangling", "nowhere")
        .link("prod/gits", "../.git/config")
        .with("other/sync.yaml", "valuesFiles: []")
        .link("other/c.yaml", &leaving);
    project.git(&["add", "."]);

    project.round_trip("prod", &[]);
    assert_eq!(project.pushed_paths(), format!("{BASE} {PROD} prod/shared"));
    assert!(project.tar("-tvzf", &[]).contains("prod/shared -> ../base"));

    let refused = project.try_push("other", &[]);
    refused.exits(2).says("leads outside the source");
}

#[test]
fn a_plain_folder_keeps_the_digest_that_it_always_had() {
    let project = Project::in_work_tree()
        .with("b/sync.yaml", "name: web")
        .with(
            "b/deep/a.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        )
        .with("b/notes.txt", "text");
    assert_eq!(
        project.round_trip("b", &[])["digest"],
        "sha256:2bfb676a6efb700fc4dd23a8f721efe25c0b7dcd8254f7a37d7b53df32153377"
    );
}

#[test]
fn a_render_that_cannot_be_repeated_is_pushed_without_a_hash() {
    let random = SECRET_TEMPLATE.replace(".Values.password", "randAlphaNum 20");
    let project = Project::new().with_chart("app", &random);

    let done = project.try_push("app", &["--name", "web"]);

    let done = done.exits(0).says("cannot be repeated");
    assert_eq!(
        serde_json::from_str::<Value>(&done.stdout).unwrap()["hash"],
        Value::Null
    );
}

#[test]
fn what_a_pull_would_not_load_is_refused() {
    let project = overlay(Project::in_work_tree());
    let absolute = format!("resources: [{}]", project.path("base/a.yaml").display());
    let project = project.with("absolute/kustomization.yaml", absolute);

    project
        .try_push("prod", &["-f", "other"])
        .exits(2)
        .says("the only -f");
    project
        .try_push("absolute", &[])
        .exits(2)
        .says("a pull would not give this bundle");
    project.assert_nothing_was_pushed();
}
