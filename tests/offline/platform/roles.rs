//! The roles and the pod of a platform.

use super::*;
use crate::folder::documents;

const INSTALL: [&str; 3] = ["--print-install", "--image", "example.test/sync:1"];

/// Each right as `NAMESPACE VERB RESOURCE NAME`, with `*` for any Namespace or name.
fn rights(folder: &Folder) -> Vec<String> {
    let list = |value: &Value| match value.as_array() {
        Some(items) => Vec::from_iter(items.iter().map(|it| it.as_str().unwrap().to_owned())),
        None => vec!["*".into()],
    };
    let mut rights = Vec::new();
    for role in json_of(folder, &["--print-rbac"])["items"]
        .as_array()
        .unwrap()
    {
        let namespace = role["metadata"]["namespace"].as_str().unwrap_or("*");
        for rule in role["rules"].as_array().into_iter().flatten() {
            assert_eq!(role["metadata"]["name"], "syncpod:home:prod");
            let [verbs, resources, names] =
                ["verbs", "resources", "resourceNames"].map(|it| list(&rule[it]));
            let all = itertools::iproduct!(&verbs, &resources, &names);
            rights.extend(all.map(|(verb, of, name)| format!("{namespace} {verb} {of} {name}")));
        }
    }
    rights
}

#[track_caller]
fn assert_has(rights: &[String], wanted: &[&str]) {
    for right in wanted {
        assert!(rights.iter().any(|it| it == right), "{right}: {rights:#?}");
    }
}

#[test]
fn one_role_covers_every_set_and_every_record() {
    assert_has(
        &rights(&example()),
        &[
            "* create namespaces *",
            "web patch secrets *",
            "web patch configmaps *",
            "home watch configmaps *",
            "home patch configmaps sync-prod",
            "home patch configmaps sync-prod.shop",
            "home patch leases sync-prod",
            "home create secrets sync-prod.blog.history.0",
            "web create secrets *",
        ],
    );
}

#[test]
fn for_a_tenant_the_pod_may_only_act_as_its_account() {
    let sets = "sets: [{name: team, path: ../team, namespace: theirs, serviceAccount: deployer}]";
    let folder = platform(sets).with("team/a.json", secret("a", "b").to_string());

    let rights = rights(&folder);

    let outside = Vec::from_iter(rights.iter().filter(|it| !it.starts_with("home ")));
    assert_eq!(outside, ["theirs impersonate serviceaccounts deployer"]);
    let own = [
        "home patch configmaps sync-prod.team",
        "home create secrets sync-prod.team.history.0",
    ];
    assert_has(&rights, &own);
    assert!(!rights.iter().any(|it| it.ends_with("secrets *")));
}

#[test]
fn a_kind_has_the_plural_and_the_scope_that_another_set_defines() {
    let spec = json!({"group": "example.test", "scope": "Cluster", "names": {"kind": "Mouse", "plural": "mice"}, "versions": [{"name": "v1", "served": true}]});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "mice.example.test"}, "spec": spec});
    let mouse = "{apiVersion: example.test/v1, kind: Mouse, metadata: {name: a}}";
    let folder = platform("sets: [{each: '../sets/*'}]")
        .with("sets/kinds/a.json", definition.to_string())
        .with("sets/mice/a.yaml", mouse);
    assert_has(&rights(&folder), &["* patch mice *"]);
}

#[test]
fn a_default_namespace_comes_with_the_roles() {
    let folder = platform("sets: [{name: a, path: ../a, namespace: new}]")
        .with("a/a.json", config_map("a", "1").to_string());
    assert_has(&rights(&folder), &["* get namespaces new"]);
    let printed = json_of(&folder, &["--print-rbac"]);
    assert_eq!(
        column(&printed["items"], "/metadata/name")[..2],
        ["home", "new"]
    );
}

#[test]
fn the_pod_gets_the_folders_of_all_sets_and_no_other() {
    let flags = ["--cluster-admin", "--only", "shop"];
    let done = on(&example(), &[&INSTALL[..], &flags].concat()).exits(0);

    let objects = documents(&done.stdout);
    assert_eq!(
        objects[2]["metadata"]["name"],
        "syncpod:home:prod:cluster-admin"
    );
    let container = objects[3].pointer(CONTAINER).unwrap();
    let args = container["args"].as_array().unwrap();
    assert!(args.contains(&json!("--filename=/etc/sync/bundle/bundle.tgz//prod")));
    assert!(args.contains(&json!("--name=prod")));
    assert!(column(&container["volumeMounts"], "/mountPath").contains(&"/tmp"));
    done.says("-C . ./apps/shop/prod ./base ./blog ./prod |");
}

#[test]
fn the_pod_gets_the_key_of_the_platforms_values_and_no_secret_flag() {
    let key = AgeKey::new();
    let sets = "valuesFiles: [secrets.yaml]
sets: [{name: a, path: ../a, translations: {Secret/a: [{path: $.stringData.key, value: password}]}}]";
    let secrets = key.encrypt("a.yaml", "password: hunter22", &[]);
    let folder = platform(sets)
        .with("prod/secrets.yaml", secrets)
        .with("a/a.json", secret("a", "").to_string());
    let install = |flags: &[&str]| {
        let mut command = sync(&[&INSTALL, flags, &["-f", ".//prod"]].concat());
        command.current_dir(folder.path(""));
        run(command.env("SOPS_AGE_KEY_FILE", &key.path))
    };

    let done = install(&[])
        .exits(0)
        .says("--age-key-file=/etc/sync/age/keys.txt");
    assert!(!done.mentions("hunter22"));
    let refused = install(&["--set", "password=hunter33"]).exits(2);
    assert!(!refused.says("give it with --values").mentions("hunter33"));
}
