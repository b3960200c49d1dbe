//! ApplicationSets, whose Go templates the real Helm runs.

use super::*;
use crate::harness::argo_cd::argo_object;

fn application_set(generator: Value, name: &str, application: Value) -> Value {
    let template = json!({"metadata": {"name": name}, "spec": application["spec"]});
    argo_object(
        "ApplicationSet",
        "all",
        json!({"goTemplate": true, "generators": [generator], "template": template}),
    )
}

/// An overlay gets the text as an annotation.
fn with_text(text: &str, options: &[&str]) -> Repository {
    let element = json!({"name": "Feature/A_very.long-name", "map": {"list": [1, 2]}, "big": 12345678, "off": false});
    let web = app("web").with(
        "/spec/source/kustomize",
        json!({"commonAnnotations": {"text": text}}),
    );
    let set = application_set(json!({"list": {"elements": [element]}}), "web", web);
    let r = Repository::with([set.with("/spec/goTemplateOptions", options)]);
    r.write("web/kustomization.yaml", "configMapGenerator: [{name: a}]");
    r
}

#[test]
fn each_folder_becomes_an_application_in_one_run_of_helm() {
    let git =
        json!({"git": {"repoURL": URL, "revision": "HEAD", "directories": [{"path": "apps/*"}]}});
    let application =
        app("{{ .path.basename | lower }}").with("/spec/source/path", "{{ .path.path }}");
    let r = Repository::with([application_set(
        git,
        "{{ .path.basename | lower }}",
        application,
    )]);
    r.fill("apps/Blog", [config_map("blog", "1")])
        .fill("apps/shop", [config_map("shop", "1")]);

    assert_eq!(
        r.sets(),
        "Application/blog Application/shop ApplicationSet/all"
    );
    assert_eq!(
        r.programs
            .take_starts()
            .iter()
            .filter(|it| it.starts_with("helm"))
            .count(),
        1
    );
    assert_eq!(r.objects("blog")[0].key(), "ConfigMap/blog/blog");
}

#[test]
fn a_go_template_gives_what_it_gives_under_argo_cd() {
    let (strict, lenient): (&[_], &[_]) = (&["missingkey=error"], &[]);
    let shared = [
        ("{{ normalize .name }}", "feature-a-very.long-name"),
        (
            "{{ .name | slugify }} {{ slugify 12 .name }} {{ .name | slugify 12 false }}",
            "feature-a-very-long-name feature-a feature-a-ve",
        ),
        (
            "{{ range $i, $it := .map.list }}{{ $it }}{{ $.off }}{{ end }}",
            "1false2false",
        ),
        (
            "{{ with .map }}{{ len .list }}{{ end }} {{ .big }} {{ (semver \"1.2.3\").Minor }}",
            "2 1.2345678e+07 2",
        ),
        (
            "{{ dig \"no\" \"none\" . }} {{ index (fromJson \"[4]\") 0 }}",
            "none 4",
        ),
    ];
    let missing = [("{{ .no }} {{ .no.such.key | default 1 }}", "<no value> 1")];
    for (options, rows) in [
        (strict, shared.to_vec()),
        (lenient, [&shared[..], &missing].concat()),
    ] {
        let (texts, expected): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let objects = with_text(&texts.join("\n"), options).objects("web");
        assert_eq!(objects[0].annotation("text"), expected.join("\n"));
    }
}

#[test]
fn a_go_template_that_fails_names_the_cause() {
    for (text, expected) in [
        ("{{ .map.no | default 1 }}", ".map.no: there is no key no"),
        ("{{ nothing }}", "function \"nothing\" not defined"),
        (
            "{{ lookup \"v1\" \"Secret\" \"\" \"\" }}",
            "`lookup` in a Go template is not supported",
        ),
    ] {
        let listed = with_text(text, &["missingkey=error"]).run(&["--print-sets"]);
        listed.exits(2).says("spec.generators[0]").says(expected);
    }
}

#[test]
fn a_parameter_cannot_name_the_field_project() {
    let list = json!({"list": {"elements": [{"field": "project"}]}});
    let set = application_set(list, "web", app("web").with("/spec/{{ .field }}", "other"));

    let listed = Repository::with([set]).run(&["--print-sets"]);

    listed.exits(2).says("a parameter in the name of a field");
}
