//! The objects of a Kustomization.

use super::*;

const WEB: &str = "Kustomization/flux-system/web";

#[test]
fn a_folder_without_a_kustomization_is_collected_as_by_flux() {
    let r = Repository::new();
    for (path, name) in [
        ("a.yaml", "plain"),
        (".hidden/deep/b.yml", "hidden"),
        ("c.json", "json"),
        ("base/listed.yaml", "listed"),
        ("base/unlisted.yaml", "unlisted"),
        (".github/d.yaml", "workflow"),
        ("drafts/e.yaml", "draft"),
        ("drafts/kept.yaml", "kept"),
    ] {
        r.put(&format!("web/{path}"), [config_map(name, "1")]);
    }
    r.put("outside.yaml", [config_map("linked", "1")])
        .put("cluster/web.yaml", [kustomization("web", "")]);
    r.git
        .write("web/base/kustomization.yaml", "resources: [listed.yaml]")
        .write("web/sync.yaml", "name: web")
        .link("web/link.yaml", "../outside.yaml");
    let names = || Vec::from_iter(r.objects(WEB).values().map(|it| it.name().to_owned())).join(" ");
    assert_eq!(names(), "draft hidden kept listed plain");

    // Any rule of the source's own takes the place of the defaults.
    r.git.write("web/.sourceignore", "/drafts/\n");
    r.put(
        "cluster/source.yaml",
        [source(
            "GitRepository",
            "flux-system",
            "ignore: '!kept.yaml'",
        )],
    );
    assert_eq!(names(), "hidden kept listed plain workflow");

    r.git.write(".sourceignore", "/web/\n").remove("web/drafts");
    r.print(WEB).exits(2).says("its source leaves it out");
}

#[test]
fn a_folder_may_have_no_objects() {
    let r = Repository::new();
    r.put(
        "cluster/all.yaml",
        [kustomization("web", ""), kustomization("bare", "")],
    );
    r.git.write("web/README.md", "Nothing yet").write(
        "bare/kustomization.yaml",
        "kind: Kustomization\nresources: []",
    );

    assert_eq!(keys(&r.objects(WEB)), [""; 0]);
    assert_eq!(keys(&r.objects("Kustomization/flux-system/bare")), [""; 0]);
}

#[test]
fn the_spec_is_written_into_the_folders_own_kustomization() {
    let r = Repository::new();
    let spec = r#"namePrefix: new-, images: [{name: app, newName: mirror/app}],
        components: [../extra, ../absent], ignoreMissingComponents: true,
        commonMetadata: {labels: {team: a}},
        ignore: [{paths: [/spec/replicas], target: {kind: Deployment}}],
        patches: [{patch: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3}}'}]"#;
    r.put("cluster/web.yaml", [kustomization("web", spec)])
        .put(
            "web/web.yaml",
            [deployment("web").with(&format!("{CONTAINER}/image"), "app")],
        )
        .put("extra/extra.yaml", [config_map("extra", "1")]);
    r.git
        .write("web/kustomization.yaml", "{namespace: old, namePrefix: old-, resources: [web.yaml], images: [{name: app, newTag: v1}]}")
        .write("extra/kustomization.yaml", "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [extra.yaml]}");

    let objects = r.objects(WEB);

    assert_eq!(
        keys(&objects),
        ["ConfigMap/apps/new-extra", "Deployment.apps/apps/new-web"]
    );
    let web = &objects["Deployment.apps/apps/new-web"];
    assert_eq!(web.text(&format!("{CONTAINER}/image")), "mirror/app:v1");
    assert_eq!(
        (web.label("team"), &web["spec"]["replicas"]),
        ("a", &json!(3))
    );
    assert_eq!(web.text("/spec/template/metadata/labels/team"), "");
    assert_eq!(
        web.annotation("syncpod.dev/ignore"),
        "$['spec']['replicas']"
    );
}

#[test]
fn a_substituted_value_takes_its_type_from_the_text_and_a_secret_one_is_masked() {
    let r = Repository::new();
    let spec = "postBuild: {substitute: {COUNT: '2'}, substituteFrom: [{kind: Secret, name: pin}, {kind: Secret, name: more, optional: true}]}";
    let script = config_map("script", "${HOME} $$")
        .annotated("kustomize.toolkit.fluxcd.io/substitute", "disabled");
    r.put(
        "cluster/web.yaml",
        [
            kustomization("web", spec),
            secret("pin", "zq").in_namespace("flux-system"),
        ],
    )
    .put(
        "web/all.yaml",
        [
            deployment("web").with("/spec/replicas", "${COUNT}"),
            config_map("door", "is ${key^^}"),
            script,
        ],
    );

    let run = r.print(WEB).says("the optional Secret more");

    assert!(!run.mentions("ZQ"), "{run}");
    let objects = objects_in(run);
    assert_eq!(objects["Deployment.apps/apps/web"]["spec"]["replicas"], 2);
    assert_eq!(
        objects["ConfigMap/apps/script"].text("/data/key"),
        "${HOME} $$"
    );
}

#[test]
fn a_file_is_decrypted_with_the_key_of_the_spec_whatever_its_mac() {
    let (r, key) = (Repository::new(), AgeKey::new());
    let keys_secret = secret("sops-age", "").with(
        "/stringData/age.agekey",
        std::fs::read_to_string(&key.path).unwrap(),
    );
    let spec = "decryption: {provider: sops, secretRef: {name: sops-age}}";
    r.put(
        "cluster/web.yaml",
        [
            kustomization("web", spec),
            keys_secret.in_namespace("flux-system"),
        ],
    );
    r.git.write(
        "web/login.yaml",
        key.encrypt_data(secret("first-name", "hunter-2"))
            .replace("first-name", "login"),
    );

    assert_eq!(keys(&r.objects(WEB)), ["Secret/apps/login"]);
}

#[test]
fn a_bootstrap_source_of_another_name_is_the_work_tree_at_every_depth() {
    let r = Repository::new();
    let of_fleet = |name| {
        kustomization(name, "")
            .with("/spec/sourceRef/name", "fleet")
            .without("/spec/targetNamespace")
    };
    let fleet = source(
        "GitRepository",
        "fleet",
        "url: 'ssh://git@127.0.0.1:0/fleet'",
    );
    r.put(
        "cluster/all.yaml",
        [fleet, of_fleet("cluster"), of_fleet("apps")],
    )
    .put("apps/web.yaml", [of_fleet("web")])
    .put(
        "web/web.yaml",
        [config_map("web", "1").in_namespace("apps")],
    );

    assert_eq!(keys(&r.objects(WEB)), ["ConfigMap/apps/web"]);
}

#[test]
fn an_artifact_in_a_registry_is_a_source() {
    let (r, registry) = (Repository::new(), Registry::open());
    r.put("pushed/web/web.yaml", [config_map("web", "1")]);
    registry.push("manifests:v1", &r.git.path().join("pushed"), &[]);
    let spec = format!("url: '{}', ref: {{tag: v1}}", registry.url("manifests"));
    let web = kustomization("web", "").with(
        "/spec/sourceRef",
        json!({"kind": "OCIRepository", "name": "pushed"}),
    );
    r.put(
        "cluster/all.yaml",
        [source("OCIRepository", "pushed", &spec), web],
    );

    assert_eq!(keys(&r.objects(WEB)), ["ConfigMap/apps/web"]);
}

#[test]
fn a_generator_copies_an_artifact_together_for_each_folder_of_its_pattern() {
    let r = Repository::new();
    let spec = "sources: [{alias: repo, kind: GitRepository, name: flux-system}],
        pathPattern: '@repo/apps/{team}/{app}',
        artifacts: [{name: '{app}', originRevision: '@repo', copy: [
            {from: '@repo/apps/{team}/{app}/**', to: '@artifact/{app}/', exclude: [tests, '*.draft.yaml']},
            {from: '@repo/shared', to: '@artifact/{app}/'},
            {from: '@repo/prod/{app}.yaml', to: '@artifact/{app}/main.yaml', strategy: Merge, optional: true}]}]";
    let of_artifact = |name| {
        kustomization(name, "").with(
            "/spec/sourceRef",
            json!({"kind": "ExternalArtifact", "name": name}),
        )
    };
    let generator = declared(
        "source.extensions.fluxcd.io/v1beta1",
        "ArtifactGenerator",
        "apps",
        spec,
    );
    r.put(
        "cluster/all.yaml",
        [
            generator,
            of_artifact("web"),
            of_artifact("db"),
            of_artifact("gone"),
        ],
    )
    .put("apps/a/web/main.yaml", [config_map("web", "1")])
    .put("apps/a/web/deep/new.draft.yaml", [config_map("draft", "1")])
    .put("apps/a/web/tests/test.yaml", [config_map("test", "1")])
    .put("apps/b/db/main.yaml", [config_map("db", "1")])
    .put("shared/main.yaml", [config_map("shared", "1")])
    .put("prod/web.yaml", [json!({"data": {"more": "2"}})]);

    let web = r.objects(WEB);

    assert_eq!(keys(&web), ["ConfigMap/apps/shared", "ConfigMap/apps/web"]);
    assert_eq!(
        web["ConfigMap/apps/web"]["data"],
        json!({"key": "1", "more": "2"})
    );
    assert_eq!(
        keys(&r.objects("Kustomization/flux-system/db")),
        ["ConfigMap/apps/db", "ConfigMap/apps/shared"]
    );
    r.print("Kustomization/flux-system/gone")
        .exits(2)
        .says("is made by no ArtifactGenerator");
}

#[test]
fn a_kustomization_may_have_the_secret_that_its_variables_come_from() {
    let r = Repository::new();
    let spec = "postBuild: {substituteFrom: [{kind: Secret, name: own}]}";
    let web = kustomization("web", spec).without("/spec/targetNamespace");
    let objects = [secret("own", "hunter-2"), config_map("web", "${key}")];
    r.put("cluster/web.yaml", [web]).put(
        "web/all.yaml",
        objects.map(|it| it.in_namespace("flux-system")),
    );

    let run = r.print(WEB);

    assert!(!run.mentions("hunter") && !run.mentions("${key}"), "{run}");
    assert!(objects_in(run).contains_key("ConfigMap/flux-system/web"));
}
