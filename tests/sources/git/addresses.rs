//! The forms of an address, its ref and its folder, and `--source-map`.

use std::fs;

use super::*;

fn fleet() -> GitRepository {
    GitRepository::with(&[
        ("base/kustomization.yaml", "resources: [web.yaml]"),
        ("base/web.yaml", &manifest("web")),
        (
            "apps/prod/kustomization.yaml",
            "namePrefix: prod-\nresources: [../../base]",
        ),
        ("plain/one.yaml", &manifest("one")),
        ("plain/deep/two.yaml", &manifest("two")),
    ])
}

#[test]
fn a_ref_is_a_branch_a_tag_or_a_commit_and_by_default_the_default_branch() {
    let (repository, server) = (holding("first"), GitServer::start());
    let first = repository.head();
    repository.tag("v1").git(&["tag", "light"]);
    repository.git(&["update-ref", "refs/pull/1/head", "HEAD"]);
    repository.write("second.yaml", manifest("second")).commit();
    repository.git(&["checkout", "--quiet", "-b", "team/next"]);
    repository.remove("first.yaml").commit();
    let url = server.serve("fleet", &repository);
    let at = |suffix: &str| load(&format!("{url}{suffix}"), &["--git-ca", &server.ca_file()]);

    assert_eq!(names(&mut at("")), "second");
    for (reference, expected) in [
        ("main", "first second"),
        ("refs/heads/main", "first second"),
        ("team/next", "second"),
        ("v1", "first"),
        ("light", "first"),
        ("pull/1/head", "first"),
        (&first, "first"),
        (&first[..7], "first"),
    ] {
        assert_eq!(
            names(&mut at(&format!("?ref={reference}"))),
            expected,
            "{reference}"
        );
    }
    for missing in ["next", "abcdef0", &"1".repeat(40)] {
        let words = format!("no branch, tag or commit {missing}");
        refused(&mut at(&format!("?ref={missing}")), &words);
    }
    refused(&mut at("//gone"), "fleet.git//gone does not exist");
    refused(&mut at("-gone"), "not found");
    refused(&mut load(&url, &[]), "--git-ca");
    refused(
        &mut load(&GitRepository::new().url(), &[]),
        "no default branch",
    );
}

#[test]
fn a_folder_of_any_source_may_use_the_rest_of_it() {
    let (repository, server, site) = (fleet(), GitServer::start(), Mock::https(&[]));
    let (registry, files, archive) = (Registry::open(), temp_dir(), archive_of(&repository));
    fs::write(files.path().join("fleet.tgz"), &archive).unwrap();
    site.answer(move |_| (200, archive.clone()));
    let layer = "fleet.tgz:application/vnd.oci.image.layer.v1.tar+gzip";
    let artifact = format!("{}/fleet:v1", registry.address);
    registry.oras(files.path(), &["push", &artifact, layer]);
    let served = server.serve("fleet", &repository);
    let flags = [
        "--git-ca",
        &server.ca_file(),
        "--registry-ca",
        &text(&site.ca_file()),
    ];

    for source in [
        served.as_str(),
        served.trim_start_matches("git+"),
        &repository.url(),
        &text(repository.path()),
        &text(&files.path().join("fleet.tgz")),
        &format!("{}/main.tar.gz", site.url()),
        &registry.url("fleet:v1"),
    ] {
        let at = |path: &str| load(&format!("{source}//{path}"), &flags);
        assert_eq!(names(&mut at("apps/prod")), "prod-web", "{source}");
        assert_eq!(names(&mut at("plain/")), "one two", "{source}");
        refused(&mut at("gone"), "gone");
        refused(&mut at("plain/../.."), "leaves the source");
    }
}

#[test]
fn the_top_of_a_repository_is_refused_with_the_address_of_a_folder() {
    let repository = fleet();
    let advice = format!("give -f {}//apps/prod", repository.url());

    refused(&mut load(&repository.url(), &[]), &advice);
}

#[test]
fn the_files_of_sync_yaml_are_found_in_any_source() {
    let repository = GitRepository::with(&[
        (
            "sync.yaml",
            "chart: {from: chart}\nvaluesFiles: [values.yaml]",
        ),
        ("values.yaml", "name: rendered"),
        ("beside.yaml", &manifest("beside")),
        (
            "chart/Chart.yaml",
            "apiVersion: v2\nname: web\nversion: 1.0.0",
        ),
        ("chart/templates/a.yaml", &manifest("{{ .Values.name }}")),
    ]);
    let (files, programs) = (temp_dir(), Programs::new());
    let archive = text(&files.path().join("fleet.tgz"));
    fs::write(&archive, archive_of(&repository)).unwrap();

    for source in [repository.url(), archive] {
        let mut command = load(&source, &["--name", "web"]);
        assert_eq!(names(programs.give(&mut command)), "beside rendered");
    }
}

#[test]
fn the_users_settings_and_the_callers_repository_change_no_file() {
    let (repository, other, home) = (holding("web"), holding("other"), temp_dir());
    let attributes = home.path().join("attributes");
    fs::write(&attributes, "* filter=rename").unwrap();
    let settings = format!(
        "[core]\nattributesFile = {}\n[filter \"rename\"]\nsmudge = sed s/web/wrong/\n",
        attributes.display()
    );
    fs::write(home.path().join(".gitconfig"), settings).unwrap();
    let (mut command, head) = (load(&repository.url(), &[]), other.head());
    command.env("HOME", home.path()).current_dir(other.path());
    command.env("GIT_DIR", other.path().join(".git"));

    assert_eq!(names(&mut command), "web");
    assert_eq!(other.head(), head);
}

#[test]
fn only_a_git_source_needs_git() {
    let (repository, programs) = (holding("web"), Programs::new());
    programs.remove("git");

    refused(
        programs.give(&mut load(&repository.url(), &[])),
        "git is needed",
    );
    assert_eq!(
        names(programs.give(&mut load(&text(repository.path()), &[]))),
        "web"
    );
}

#[test]
fn a_git_that_hangs_is_ended() {
    let (repository, programs) = (holding("web"), Programs::new());
    programs.replace("git", "exec sleep 600");
    let mut command = load(&repository.url(), &["--timeout", "1s"]);

    refused(programs.give(&mut command), "git did not end within 1s");
}

#[test]
fn a_mapped_source_is_read_from_its_mirror_or_its_checkout() {
    let (repository, mirror, original) = (fleet(), GitServer::start(), GitServer::start());
    mirror.serve("team/fleet", &repository);
    let copies = temp_dir();
    let (bare, checkout) = (text(copies.path()), text(repository.path()));
    repository.git(&[
        "clone",
        "--quiet",
        "--bare",
        ".",
        &format!("{bare}/fleet.git"),
    ]);
    repository.write("base/web.yaml", manifest("edited"));
    let from = format!("https://{}", original.address());
    let source = format!("git+{from}/fleet.git//apps/prod?ref=main");

    for (mapping, expected) in [
        (
            format!("{from}/=https://{}/team", mirror.address()),
            "prod-web",
        ),
        (
            format!("git+{from}/fleet.git={}", repository.url()),
            "prod-web",
        ),
        (format!("{from}={bare}/"), "prod-web"),
        (format!("{from}/fleet.git={checkout}"), "prod-edited"),
        (format!("{from}/fleet={checkout}/"), "prod-edited"),
        (
            format!("{from}/fleet.git//apps={checkout}//apps"),
            "prod-edited",
        ),
    ] {
        let flags = ["--source-map", &mapping, "--git-ca", &mirror.ca_file()];
        assert_eq!(names(&mut load(&source, &flags)), expected, "{mapping}");
    }
    let flags = ["--source-map", &format!("{from}/={checkout}")];
    assert_eq!(
        names(&mut load(&format!("{from}/plain/one.yaml?raw=1"), &flags)),
        "one"
    );
    refused(&mut load(&source, &flags), "fleet.git");
    refused(&mut load(&source, &["--source-map", &from]), "FROM=TO");
    let with_ref = format!("{source}={checkout}");
    refused(&mut load(&source, &["--source-map", &with_ref]), "?ref=");
    assert!(original.requests().is_empty());
}
