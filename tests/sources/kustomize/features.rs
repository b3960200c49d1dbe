//! Each feature of kustomize gives the database that its own output gives.

use super::project::{KUSTOMIZATION, Project, WEB, config};
use crate::harness::tools;

const REPLICAS: &str =
    "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3}}";
const OPERATIONS: &str = "- {op: add, path: /spec/paused, value: true}\n";
const REPLACEMENT: &str = "
source: {kind: Deployment, fieldPath: metadata.name}
targets: [{select: {kind: Deployment}, fieldPaths: [metadata.labels.copy], options: {create: true}}]
";
const THING: &str = "
apiVersion: example.test/v1
kind: Thing
metadata: {name: a}
spec: {config: {name: settings}, parts: [{name: a, size: 1}, {name: b}]}
";
const NAME_REFERENCE: &str =
    "nameReference: [{kind: ConfigMap, fieldSpecs: [{kind: Thing, path: spec/config/name}]}]";
const CRD: &str = r#"{"example.test/v1.Thing": {"Schema": {"properties": {
  "apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"},
  "spec": {"x-kubernetes-annotation": ""}}}}}"#;
const SCHEMA: &str = r#"{"definitions": {"Thing": {"type": "object",
  "x-kubernetes-group-version-kind": [{"group": "example.test", "version": "v1", "kind": "Thing"}],
  "properties": {"spec": {"type": "object", "properties": {"parts": {"type": "array",
    "items": {"type": "object"}, "x-kubernetes-patch-merge-key": "name", "x-kubernetes-patch-strategy": "merge"}}}}}}}"#;
const LABELS: &str = "
apiVersion: builtin
kind: LabelTransformer
metadata: {name: labels}
labels: {ready: yes}
fieldSpecs: [{path: metadata/labels, create: true}]
";

fn built_in(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: builtin, kind: {kind}, metadata: {{name: settings}}, {fields}}}")
}

fn project() -> Project {
    let patcher = built_in("PatchTransformer", "path: ./replicas.yaml");
    let project = Project::of(&[
        ("web.yaml", WEB),
        ("thing.yaml", THING),
        ("system:a b.yaml", &config("odd")),
        ("comments.yaml", "# nothing\n"),
        ("blank.yaml", ""),
        ("replicas.yaml", REPLICAS),
        ("operations.yaml", OPERATIONS),
        ("replacement.yaml", REPLACEMENT),
        ("references.yaml", NAME_REFERENCE),
        ("crd.json", CRD),
        ("schema.json", SCHEMA),
        ("data/a.txt", "text\r\n"),
        ("data/.env", "# comment\nA=1\nB=\"two\"\n"),
        ("base/Kustomization", "resources: [a.yaml]\nnamePrefix: b-"),
        ("base/a.yaml", &config("a")),
        ("empty/kustomization.yml", "resources: []"),
        (
            "github.com/o/r/kustomization.yaml",
            "resources: [../../../base]",
        ),
        (
            "part/kustomization.yaml",
            "kind: Component\nreplicas: [{name: web, count: 2}]",
        ),
        ("labels.yaml", LABELS),
        ("patcher.yaml", &patcher),
        (
            "list.yaml",
            &format!("{{apiVersion: v1, kind: List, items: [{patcher}]}}"),
        ),
        (
            "generator.yaml",
            &built_in(
                "ConfigMapGenerator",
                "files: [data/a.txt], envs: [data/.env]",
            ),
        ),
        (
            "plugins/kustomization.yaml",
            "resources: [a.yaml]\nnamePrefix: p-",
        ),
        ("plugins/a.yaml", &patcher),
        ("targets.yaml", "targets: [{fieldPath: metadata/namespace}]"),
    ]);
    project.write("data/binary", [0xff, 0, 1]);
    project
        .link("linked", "base")
        .link("link.yaml", "thing.yaml");
    project
}

#[track_caller]
fn assert_each_as_piped(kustomizations: &[&str]) {
    let project = project();
    for text in kustomizations {
        project.write(KUSTOMIZATION, text).assert_as_piped(".", &[]);
    }
}

#[test]
fn resources_bases_and_components() {
    assert_each_as_piped(&[
        "resources: [./web.yaml, base/, empty, comments.yaml, blank.yaml, 'system:a b.yaml']\ncomponents: [./part]",
        "bases: [linked]\nresources: [link.yaml, data/../web.yaml]",
        "resources: [./github.com/o/r]",
        "resources: [web.yaml, base]\nnameSuffix: -x\nsortOptions: {order: fifo}
buildMetadata: [originAnnotations, transformerAnnotations, managedByLabel]",
    ]);
}

#[test]
fn patches_and_other_transformations() {
    assert_each_as_piped(&[
        "resources: [web.yaml]
patches:
- path: replicas.yaml
- {path: operations.yaml, target: {kind: Deployment}}
- target: {name: web}
  patch: |-
    - {op: add, path: /spec/minReadySeconds, value: 5}",
        &format!(
            "resources: [web.yaml]
patchesStrategicMerge: [replicas.yaml, '{}']
patchesJson6902: [{{path: operations.yaml, target: {{group: apps, version: v1, kind: Deployment, name: web}}}}]",
            REPLICAS.replace("replicas", "minReadySeconds")
        ),
        "resources: [web.yaml]
namespace: prod
replacements: [{path: replacement.yaml}]
vars: [{name: NAME, objref: {apiVersion: apps/v1, kind: Deployment, name: web}}]
images: [{name: nginx, newName: example.test/web, newTag: '1.10'}]
labels: [{pairs: {a: b}, includeSelectors: true}]
commonLabels: {c: d}
commonAnnotations: {e: f}",
        "resources: [thing.yaml]\ncrds: [crd.json]\nconfigurations: [references.yaml]
commonAnnotations: {a: b}\nconfigMapGenerator: [{name: settings}]",
        "resources: [thing.yaml]\nopenapi: {path: schema.json}
patches: [{patch: '{apiVersion: example.test/v1, kind: Thing, metadata: {name: a}, spec: {parts: [{name: b, size: 2}]}}'}]",
    ]);
}

#[test]
fn generators() {
    assert_each_as_piped(&[
        "resources: [web.yaml]
generatorOptions: {labels: {a: b}, immutable: true}
configMapGenerator:
- {name: settings, files: [data/a.txt, other=./data/a.txt, data/binary], envs: [data/.env], literals: [c=d=e]}
secretGenerator:
- {name: login, files: [data/binary], env: data/.env, literals: ['p=\"q\"'], options: {disableNameSuffixHash: true}}",
        "# The text of a kustomization is data like any other.
configMapGenerator: [{name: own, files: [kustomization.yaml, base/Kustomization]}]\nresources: [base]",
    ]);
}

#[test]
fn built_in_plugins_as_files_text_and_folders() {
    let inline = [
        built_in("PatchStrategicMergeTransformer", "paths: [./replicas.yaml]"),
        built_in(
            "ReplacementTransformer",
            "replacements: [{path: replacement.yaml}]",
        ),
        built_in(
            "ValueAddTransformer",
            "value: prod, targetFilePath: targets.yaml",
        ),
    ];
    assert_each_as_piped(&[
        "resources: [web.yaml]\ngenerators: [generator.yaml]\ntransformers: [labels.yaml, patcher.yaml]",
        "resources: [web.yaml]\ntransformers: [plugins]\nvalidators: [list.yaml]",
        &format!("resources: [web.yaml]\ntransformers: {inline:?}"),
    ]);
}

#[test]
fn yaml_means_what_it_means_to_kustomize() {
    assert_each_as_piped(&[
        "---\n# yaml-language-server: $schema=x\nresources:\n  - web.yaml # web\n  # - gone.yaml
components:\npatches: []\nhelmCharts: []\nnamespace: ~\n---\nresources: [gone.yaml]\n",
        "\u{feff}resources: [gone.yaml]\r\nresources: [\r\n  web.yaml,\r\n]\r\nNamePrefix: a-\r\n",
        "resources: [web.yaml]
commonAnnotations: &shared {day: 2024-01-02, time: 12:30:45, text: \"\\u2028\\u0085é😀\\t\"}
labels: [{pairs: {a: '010'}, includeTemplates: yes}]
generatorOptions: {annotations: {<<: *shared, more: !!str 1}}
replicas: [{name: web, count: 010}]
configMapGenerator:
- name: settings
  literals:
  - >
    a=folded
    text
  - \"b=continued
  text\"",
        "{\n\t\"resources\": [\"web.yaml\"]\n}",
    ]);
}

#[test]
fn kubectl_stands_in_for_kustomize() {
    let project = project();
    project.write(KUSTOMIZATION, "resources: [web.yaml, base]");
    let expected = project.piped(".", &[]);
    project.programs.remove("kustomize");
    project.refused(".", &[]).says("kustomize is needed");

    let kubectl = format!("exec '{}' \"$@\"", tools::path("kubectl").display());
    project.programs.replace("kubectl", &kubectl);
    assert_eq!(project.print(".", &[]), expected);
}

#[test]
fn settings_beside_a_kustomization_apply_to_its_output() {
    let project = project();
    project.write(
        KUSTOMIZATION,
        "resources: [web.yaml]\nnamePrefix: a-\npatches: [{path: replicas.yaml}]",
    );
    project.write(
        "sync.yaml",
        "name: shop\nnamespace: shop\nvalues: {replicas: 7}
translations: {Deployment.apps/*/a-web: [{path: $.spec.replicas, value: replicas}]}",
    );
    let printed = project.print(".", &[]);
    assert!(printed.contains("replicas: 7"), "{printed}");
    assert_eq!(printed.matches("\nkind: ").count(), 1, "{printed}");
}

#[test]
fn a_manifest_named_like_the_settings_is_a_resource_like_any_other() {
    let project = project();
    project.write("sync.yaml", config("flux"));
    for text in [
        "resources: [sync.yaml]\nnamePrefix: a-",
        "resources: [web.yaml]",
    ] {
        project.write(KUSTOMIZATION, text).assert_as_piped(".", &[]);
    }
}
