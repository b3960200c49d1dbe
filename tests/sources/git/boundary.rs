//! Nothing in an address or in a source reads outside it, or becomes an option of git.

use std::fs;

use super::*;

#[test]
fn no_link_leads_out_of_a_source_or_into_its_git_folder() {
    let (repository, outside) = (GitRepository::new(), temp_dir());
    fs::write(outside.path().join("a.yaml"), manifest("private")).unwrap();
    let beside = Path::new("../..").join(outside.path().file_name().unwrap());
    repository
        .write("shared/a.yaml", manifest("shared"))
        .link("inside/a.yaml", "../shared/a.yaml")
        .link("file/a.yaml", outside.path().join("a.yaml"))
        .link("folder/more", outside.path())
        .link("git/a.yaml", "../.git/config")
        .link("relative/more", beside)
        .link("start", outside.path())
        .write("built/kustomization.yaml", "resources: [../file/a.yaml]")
        .commit();
    let (remote, local) = (repository.url(), text(repository.path()));

    for source in [
        format!("{remote}//"),
        format!("{local}//"),
        format!("{local}/"),
    ] {
        assert_eq!(names(&mut load(&format!("{source}inside"), &[])), "shared");
        for path in ["file", "folder", "git", "built"] {
            let refusal = refused(
                &mut load(&format!("{source}{path}"), &[]),
                "outside the source",
            );
            assert!(!refusal.mentions("private"), "{refusal}");
        }
        refused(
            &mut load(&format!("{source}relative"), &[]),
            "relative/more",
        );
    }
    for source in [remote, local] {
        for path in ["start", "start/a.yaml", ".git", ".git/config"] {
            refused(
                &mut load(&format!("{source}//{path}"), &[]),
                "outside the source",
            );
        }
    }
}

#[test]
fn an_lfs_pointer_is_no_manifest() {
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 12\n",
        0
    );
    let repository = GitRepository::with(&[
        ("plain/a.yaml", &manifest("a")),
        ("plain/b.yaml", &pointer),
        ("built/kustomization.yaml", "resources: [../plain/b.yaml]"),
        ("other/a.yaml", &manifest("a")),
        ("other/logo.png", &pointer),
    ]);
    let at = |path: &str| load(&format!("{}//{path}", repository.url()), &[]);

    for path in ["plain", "built"] {
        refused(&mut at(path), "LFS pointer").says("plain/b.yaml");
    }
    assert_eq!(names(&mut at("other")), "a");
}

#[test]
fn an_address_that_could_be_taken_for_an_option_starts_no_program() {
    let (url, programs) = (GitRepository::new().url(), Programs::new());
    for (source, words) in [
        (format!("{url}?ref=--upload-pack=false"), "dash"),
        (format!("{url}?ref=%2Dx"), "dash"),
        (format!("{url}?branch=main"), "?ref=NAME"),
        ("git+ssh://-oProxyCommand=false/fleet.git".into(), "dash"),
        ("git+ssh://-x@127.0.0.1/fleet.git".into(), "dash"),
        ("git@-x:fleet.git".into(), "dash"),
        ("git@127.0.0.1:-x".into(), "dash"),
        ("git+file://relative/fleet".into(), "not a valid URL"),
        ("git+ext://false".into(), "scheme"),
    ] {
        refused(programs.give(&mut load(&source, &[])), words);
    }
    assert_eq!(programs.take_starts(), [""; 0]);
}
