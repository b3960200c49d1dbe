//! A submodule is fetched, or it is an error. It never makes a bundle smaller.

use std::fs;

use super::*;

#[test]
fn submodules_are_fetched_at_their_commits_with_the_login_of_their_server() {
    let (top, middle, inner) = (holding("top"), holding("middle"), holding("inner"));
    let server = GitServer::start();
    server.require_login("ci", "hunter2");
    middle
        .submodule("inner", &inner, &server.serve("inner", &inner))
        .commit();
    server.serve("team/middle", &middle);
    top.submodule("vendor/a b.c", &middle, "../middle.git");
    top.git(&[
        "config",
        "--file=.gitmodules",
        "submodule.vendor/a b.c.update",
        "none",
    ]);
    top.commit();
    inner.write("later.yaml", manifest("later")).commit();
    let url = server
        .serve("team/top", &top)
        .replace("://", "://ci:hunter2@");

    let flags = ["--git-ca", &server.ca_file()];
    assert_eq!(names(&mut load(&url, &flags)), "inner middle top");
}

#[test]
fn a_submodule_that_cannot_be_fetched_is_an_error() {
    let (module, other, server) = (holding("module"), holding("other"), GitServer::start());
    let (top, ca) = (holding("top"), server.ca_file());
    let (url, good) = (server.serve("top", &top), server.serve("module", &module));
    server.serve("other", &other);
    let fails = |words: &str| {
        top.commit();
        refused(&mut load(&url, &["--git-ca", &ca]), "submodule vendor").says(words);
    };

    for (address, words) in [
        ("../gone.git", "not found"),
        ("../other.git", "has no commit"),
        ("-x", "correct .gitmodules"),
        ("ext::false", "correct .gitmodules"),
        (&module.url(), "outside the source"),
        (&text(module.path()), "outside the source"),
    ] {
        top.submodule("vendor", &module, address);
        fails(words);
    }
    top.write(
        ".gitmodules",
        format!("[submodule \"x\"]\npath = x\nurl = {good}\n"),
    );
    fails(".gitmodules has no url");
    top.remove(".gitmodules");
    fails(".gitmodules has no url");
}

#[test]
fn a_submodule_is_read_from_its_mirror() {
    let (top, module, server) = (holding("top"), holding("module"), GitServer::start());
    let gone = format!("https://{}/gone", server.address());
    top.submodule("vendor", &module, &format!("{gone}.git"))
        .commit();
    let url = server.serve("top", &top);
    let mirror = server.serve("mirror", &module).replace(".git", "");

    for to in [mirror, text(module.path())] {
        let flags = [
            "--git-ca",
            &server.ca_file(),
            "--source-map",
            &format!("{gone}={to}"),
        ];
        assert_eq!(names(&mut load(&url, &flags)), "module top", "{to}");
    }
}

#[test]
fn a_checkout_or_an_archive_without_its_submodule_is_refused() {
    let (top, module, files) = (holding("top"), holding("module"), temp_dir());
    top.write("other/a.yaml", manifest("a"));
    top.submodule("apps/vendor", &module, &module.url())
        .commit();
    let archive = files.path().join("top.tgz");
    fs::write(&archive, archive_of(&top)).unwrap();

    assert_eq!(names(&mut load(&top.url(), &[])), "a module top");
    for source in [text(top.path()), text(&archive)] {
        for path in ["", "//apps", "//apps/vendor"] {
            refused(
                &mut load(&format!("{source}{path}"), &[]),
                "submodule without its files",
            );
        }
        assert_eq!(names(&mut load(&format!("{source}//other"), &[])), "a");
    }
}
