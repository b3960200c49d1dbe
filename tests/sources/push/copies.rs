//! `sync push oci://B -f oci://A`, with signatures that the real `cosign` has made.

use super::project::*;
use crate::harness::registry_front::Reply;
use crate::harness::*;

fn pushed_project() -> (Project, Value) {
    let project = Project::new()
        .with("prod/a.yaml", config_map("a", "1"))
        .with("notes.txt", "text");
    let pushed = project.push(".//prod", &["--revision", "0123abc"]);
    (project, pushed)
}

fn reference(pushed: &Value) -> &str {
    pushed["reference"].as_str().unwrap()
}

#[test]
fn a_copy_keeps_the_digest_and_the_signatures_of_both_sides() {
    let (key, own_key) = (CosignKey::new(), CosignKey::new());
    for format in [CosignKey::OLD_FORMAT, CosignKey::NEW_FORMAT] {
        let ((origin, pushed), target) = (pushed_project(), Project::new());
        let verify = |key: &CosignKey| target.hash(&target.url(), &["--verify-key", &key.public]);
        let signed_only = ["--verify-key", &key.public];
        let refused = target.try_push(&origin.url(), &signed_only);
        refused.exits(2).says("is not signed");
        target.assert_nothing_was_pushed();

        let copied = target.push(&origin.url(), &[]);
        assert_eq!(copied["digest"], pushed["digest"]);
        assert_eq!(copied["hash"], pushed["hash"]);
        assert_eq!(target.manifest(), origin.manifest());

        own_key.sign(&REGISTRY, reference(&copied), format);
        key.sign(&REGISTRY, reference(&pushed), format);
        assert_eq!(target.push(&origin.url(), &signed_only), copied);
        assert_eq!(verify(&key), pushed["hash"]);
        assert_eq!(verify(&own_key), pushed["hash"]);
    }
}

#[test]
fn signatures_are_read_and_written_through_the_referrers_api() {
    let ((origin, pushed), key) = (pushed_project(), CosignKey::new());
    key.sign(&REGISTRY, reference(&pushed), CosignKey::NEW_FORMAT);
    let (front, target) = (RegistryFront::of(&REGISTRY), Project::new());
    let digest = pushed["digest"].as_str().unwrap().to_owned();
    let index = format!("/v2/{}/manifests/{}", origin.name, digest.replace(':', "-"));
    let source = front.url(&format!("{}:1", origin.name));

    front.rule(|request| match request.path().contains("/referrers/") {
        true => Reply::Status(500),
        false => Reply::Forward,
    });
    target.try_push(&source, &[]).exits(2).says("500");
    target.assert_nothing_was_pushed();

    front.rule(move |request| match request.path() {
        path if path == index => Reply::Status(404),
        path if path.contains("/referrers/") => Reply::ForwardTo(index.clone()),
        _ => Reply::Forward,
    });
    target.push(&source, &[]);
    target.hash(&target.url(), &["--verify-key", &key.public]);

    let with_api = RegistryFront::of(&REGISTRY);
    let subject = digest.clone();
    with_api.rule(move |request| {
        match request.method == "PUT" && request.path().contains("/manifests/") {
            true => Reply::Header(201, "oci-subject", subject.clone()),
            false => Reply::Forward,
        }
    });
    let url = with_api.url(&format!("{}-api:1", target.name));
    target.sync(&["push", &url, "-f", &source]).exits(0);
    let requests = with_api.requests();
    let puts = requests.iter().filter(|it| it.method == "PUT");
    let versions =
        Vec::from_iter(puts.filter_map(|it| Some(it.path().split_once("/manifests/")?.1)));
    let [artifact, signature, tag] = versions[..] else {
        panic!("{versions:?}");
    };
    assert_eq!([artifact, tag], [&*digest, "1"]);
    assert!(signature.starts_with("sha256:"));
}

#[test]
fn another_tools_artifact_is_copied_too_and_keeps_its_revision() {
    let (origin, target) = (
        Project::new().with("a.yaml", config_map("a", "1")),
        Project::new(),
    );
    let name = format!("{}/{}:1", REGISTRY.address, origin.name);
    REGISTRY.oras(&origin.path(""), &["push", &name, "a.yaml"]);

    let refused = target.try_push(&origin.url(), &["--revision", "v2"]);
    refused.exits(2).says("leave out --revision");

    let resolved = REGISTRY.oras(&origin.path(""), &["resolve", &name]);
    assert_eq!(target.push(&origin.url(), &[])["digest"], resolved.trim());
}
