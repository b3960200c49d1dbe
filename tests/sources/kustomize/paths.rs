//! What a kustomization may reach, and what it is told about a path that it may not.

use super::project::{Project, UNRESTRICTED, WEB, config};

const APP: &str = "repo/app/kustomization.yaml";

fn project() -> Project {
    Project::of(&[
        ("outside/a.yaml", &config("private")),
        ("outside/kustomization.yaml", "resources: [a.yaml]"),
        ("repo/shared/web.yaml", WEB),
        ("repo/shared/a.env", "A=1"),
        (
            "repo/shared/patch.yaml",
            "- {op: add, path: /spec/paused, value: true}",
        ),
        ("repo/base/kustomization.yaml", "resources: [a.yaml]"),
        ("repo/base/a.yaml", &config("a")),
        (APP, "resources: [../base]"),
    ])
}

#[test]
fn files_outside_the_folder_need_a_source_around_them() {
    let project = project();
    project.assert_as_piped("repo/app", &[]);
    project.link("repo/app/link.env", "../shared/a.env").write(
        APP,
        "resources: [../shared/web.yaml, ../base/a.yaml]
buildMetadata: [originAnnotations]
patches: [{path: ../shared/patch.yaml, target: {name: web}}]
configMapGenerator: [{name: settings, envs: [link.env], files: [../shared/a.env, b=../shared/a.env, link.env]}]",
    );
    project.refused("repo/app", &[]).says("-f ROOT//PATH");

    let expected = project.piped("repo/app", &[UNRESTRICTED]);
    assert_eq!(project.print("repo//app", &[]), expected);
    assert_eq!(
        project.make_work_tree("repo").print("repo/app", &[]),
        expected
    );
}

#[test]
fn no_field_or_link_reads_outside_the_source() {
    let project = project();
    project
        .make_work_tree("repo")
        .link("repo/app/link.yaml", "../../outside/a.yaml")
        .link("repo/app/linked", "../../outside");
    let absolute = project.path("outside/a.yaml").display().to_string();
    let plugin = "{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: a}, files: [@]}";
    let list = format!("{{apiVersion: builtin, kind: List, items: [{plugin}]}}");
    let fields = [
        "resources: [@]",
        "Bases: [@]",
        "components: [@]",
        "crds: [@]",
        "configurations: [@]",
        "openapi: {path: @}",
        "patches: [{path: @}]",
        "patchesJson6902: [{path: @}]",
        "patchesStrategicMerge: [@]",
        "replacements: [{path: @}]",
        "transformers: [@]",
        "secretGenerator: [{name: a, envs: [@]}]",
        "helmGlobals: {chartHome: @}\nhelmCharts: [{name: a}]",
        &format!("generators: ['{plugin}']"),
        &format!("generators: ['{list}']"),
    ];
    let paths = ["link.yaml", "linked/a.yaml", "../.git/config", &absolute];
    let by_field = fields.map(|it| it.replace('@', "../../outside/a.yaml"));
    let by_path = paths.map(|it| format!("configMapGenerator: [{{name: a, files: [k={it}]}}]"));
    let bases = ["linked", "../../outside", &format!("file://{absolute}.git")];
    let bases = bases.map(|it| format!("resources: ['{it}']"));
    for text in by_field.iter().chain(&by_path).chain(&bases) {
        let run = project.write(APP, text).refused("repo/app", &[]);
        assert!(run.mentions("outside the source"), "{text}\n{run}");
    }
    let starts = project.programs.take_starts();
    assert!(
        !starts.iter().any(|it| it.starts_with("kustomize")),
        "{starts:?}"
    );
}

#[test]
fn plugins_never_run() {
    let project = project();
    let function = "annotations: {config.kubernetes.io/function: 'exec: {path: ./plugin}'}";
    project.write("repo/app/plugins/kustomization.yaml", "resources: [a.yaml]");
    for plugin in [
        "{apiVersion: example.test/v1, kind: Plugin, metadata: {name: a}}".to_owned(),
        format!(
            "{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: a, {function}}}}}"
        ),
    ] {
        project.write("repo/app/plugins/a.yaml", &plugin);
        for entry in ["plugins", "plugins/a.yaml", &plugin] {
            project.write(APP, format!("generators: [{entry:?}]"));
            project.refused("repo/app", &[]).says("plugins never run");
        }
    }
    assert_eq!(project.programs.take_starts(), [""; 0]);
}

#[test]
fn a_mistake_is_named_by_its_place_in_the_source() {
    let project = project();
    project
        .write("repo/app/bad.yaml", "kind: [")
        .write("repo/loop/kustomization.yaml", "resources: [../app]")
        .write(
            "repo/app/lfs.yaml",
            "version https://git-lfs.github.com/spec/v1\n",
        );
    for (text, message) in [
        (
            "resources: [gone.yaml]",
            "repo/app/gone.yaml does not exist",
        ),
        ("resources: [../gone]", "repo/gone does not exist"),
        (
            "resources: [../shared]",
            "repo/shared: it needs exactly one kustomization.yaml",
        ),
        ("resources: [lfs.yaml]", "Git LFS pointer"),
        ("resources: [bad.yaml]", "bad.yaml"),
        ("resources: [../app/bad.yaml]", "from '../app/bad.yaml'"),
        ("resources: [../loop]", "cycle detected"),
        ("resource: []", "unknown field \"resource\""),
        ("resources: [", "repo/app/kustomization.yaml:"),
        ("[a]", "repo/app: kustomize failed"),
        ("", "is empty"),
    ] {
        project
            .write(APP, text)
            .refused("repo//app", &[])
            .says(message);
    }
}

#[test]
fn a_kustomization_deeper_in_a_plain_folder_is_an_error() {
    project()
        .refused("repo", &[])
        .says("rendered only as the root of -f");
}
