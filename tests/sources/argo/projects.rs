//! What an AppProject keeps its Applications from.

use super::*;
use crate::harness::argo_cd::{argo_object, project_allowing_all};

/// The Application `team` is held to its own Namespace.
fn with_team(output: Value) -> Repository {
    let rules = json!({
        "sourceRepos": [URL],
        "destinations": [{"server": "*", "namespace": "team"}],
        "namespaceResourceBlacklist": [{"group": "", "kind": "ResourceQuota"}],
    });
    let r = Repository::with([
        argo_object("AppProject", "team", rules),
        app("team").with("/spec/project", "team"),
    ]);
    r.fill("team", [output]).fill("admin", [namespace("taken")]);
    r
}

#[test]
fn an_object_that_the_project_does_not_allow_fails_the_set() {
    assert_eq!(names(&with_team(config_map("a", "1")).objects("team")), "a");
    for (output, field) in [
        (
            config_map("a", "1").in_namespace("kube-system"),
            "destinations",
        ),
        (namespace("team"), "clusterResourceWhitelist"),
        (
            object("v1", "ResourceQuota", "a"),
            "namespaceResourceBlacklist",
        ),
    ] {
        with_team(output)
            .print("team", &[])
            .exits(2)
            .says(&format!("see its {field}"));
    }
}

#[test]
fn an_application_gets_no_wider_project_by_declaring_one() {
    let item = project_allowing_all("team")
        .without("/kind")
        .without("/apiVersion");
    let typed_list =
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProjectList", "items": [item]});
    for (output, expected) in [
        (typed_list, "an object has no kind"),
        (project_allowing_all("team"), "see its destinations"),
        (
            project_allowing_all("team").in_namespace("team"),
            "may define a project only in argocd",
        ),
        (app("admin"), "see its destinations"),
        (
            app("admin").in_namespace("team"),
            "may declare only others of that project",
        ),
    ] {
        let r = with_team(output);
        r.print("team", &[]).exits(2).says(expected);
        assert!(!r.run(&["--print-sets"]).stdout.contains("/admin\""));
    }
}

#[test]
fn a_project_may_come_from_another_application_and_has_to_exist() {
    let r = Repository::with([app("projects"), app("web").with("/spec/project", "team")]);
    r.fill("web", [config_map("web", "1")])
        .fill("projects", [project_allowing_all("team")]);
    assert_eq!(names(&r.objects("web")), "web");

    r.fill("projects", [project_allowing_all("other")]);
    r.print("web", &[])
        .exits(2)
        .says("the AppProject team, which is not found");
}
