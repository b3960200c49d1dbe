//! Git and web addresses, and their credentials.

use std::fs;

use super::{MANIFEST, Printed, print_install};
use crate::harness::git::{GitRepository, GitServer, GitSshServer};
use crate::harness::*;

#[test]
fn what_a_pod_cannot_read_or_must_not_show_is_refused_before_any_request() {
    let (folder, programs) = (temp_dir(), Programs::new());
    for (flag, words) in [
        ("-f=git+https://u:hunter22@127.0.0.1:1/a.git", "a login"),
        ("-f=https://hunter22@127.0.0.1:1/a.git//b?ref=c", "a login"),
        ("-f=https://u:hunter22@127.0.0.1:1/a.yaml", "a login"),
        ("-f=https://127.0.0.1:1/a.yaml?sig=hunter22", "a token"),
        ("-f=git+file:///srv/a", "this machine's files"),
        ("--source-map=https://a/=../a", "this machine's files"),
        ("--source-map=https://a/=file:///a", "this machine's files"),
        ("--source-map=https://a/=https://u:hunter22@b/", "a login"),
        ("--source-map=https://a/=https://u:hunter22/@b/", "a login"),
        ("--source-map=https://hunter22@a/=https://b/", "a login"),
    ] {
        let refused = run(&mut print_install(folder.path(), &programs, &[flag]));
        let refused = refused.exits(2).says(words);
        assert!(!refused.mentions("hunter22"), "{refused}");
        assert_eq!(programs.take_starts(), [""; 0]);
    }
}

#[test]
fn a_download_passes_through_and_needs_no_program() {
    let (folder, programs, server) = (temp_dir(), Programs::new(), Mock::http());
    server.answer(|_| (200, MANIFEST));
    let url = format!("{}/install.yaml?ref=v1", server.url());

    let printed = Printed::by(&mut print_install(folder.path(), &programs, &["-f", &url]));

    assert_eq!(printed.flag("filename"), Some(url));
    assert!(!printed.has_scratch());
}

#[test]
fn a_pod_gets_a_login_for_git_if_this_machine_needed_one() {
    let (home, programs, server) = (temp_dir(), Programs::new(), GitServer::start());
    let repository = GitRepository::with(&[("apps/a.yaml", MANIFEST)]);
    let url = server.serve("fleet", &repository) + "//apps?ref=main";
    let print = |flags: &[&str]| {
        let mut command = print_install(home.path(), &programs, flags);
        command.args(["-f", &url, "--git-ca", &server.ca_file()]);
        let printed = Printed::by(command.env("HOME", home.path()));
        assert!(!printed.0.mentions("hunter22"), "{}", printed.0);
        printed
    };

    let public = print(&["--source-map=https://a/=git@b:"]);
    assert_eq!(public.flag("filename").as_ref(), Some(&url));
    assert_eq!(public.flag("source-map").unwrap(), "https://a/=git@b:");
    assert_eq!(public.flag("git-credentials"), None);
    assert_eq!(
        public.flag("git-ca").unwrap(),
        "/etc/sync/trust/git-ca-1.pem"
    );
    assert_eq!(
        public.object("ConfigMap")["data"]["git-ca-1.pem"],
        server.ca_pem()
    );
    assert!(public.has_scratch());

    server.require_login("robot", "hunter22");
    let login = format!("https://robot:hunter22@{}\n", server.address());
    fs::write(home.path().join(".git-credentials"), login).unwrap();
    fs::write(
        home.path().join(".gitconfig"),
        "[credential]\nhelper = store\n",
    )
    .unwrap();
    for (flags, file) in [
        (
            &["--git-credentials=.git-credentials"][..],
            ".git-credentials",
        ),
        (&[], "GIT_CREDENTIALS_FILE"),
    ] {
        let private = print(flags);
        let path = private.flag("git-credentials").unwrap();
        assert_eq!(path, "/etc/sync/git-credentials/credentials");
        assert_eq!(private.0.mentions("own credentials"), flags.is_empty());
        private.0.says(&format!(
            "secret generic sync-git-credentials -n home --from-file=credentials={file}"
        ));
    }
}

#[test]
fn a_pod_needs_a_key_and_known_hosts_for_ssh() {
    let (folder, programs, server) = (temp_dir(), Programs::new(), GitSshServer::start());
    let repository = GitRepository::with(&[("a.yaml", MANIFEST)]);
    let (url, key, hosts) = (
        server.url(&repository),
        server.key_file(),
        server.known_hosts_file(),
    );
    let print = || {
        print_install(
            folder.path(),
            &programs,
            &["-f", &url, "--git-known-hosts", &hosts],
        )
    };

    let printed = Printed::by(print().args(["--git-ssh-key", &key]));

    assert_eq!(
        printed.flag("git-ssh-key").unwrap(),
        "/etc/sync/git-ssh-key/key"
    );
    let trusted = printed.object("ConfigMap")["data"]["git-known-hosts-1"].take();
    assert_eq!(trusted, fs::read_to_string(&hosts).unwrap());
    let printed = printed
        .0
        .says(&format!("sync-git-ssh-key -n home --from-file=key={key}"));
    assert!(!printed.mentions("PRIVATE KEY"));

    run(print().env("GIT_SSH_COMMAND", format!("ssh -i {key}")))
        .exits(2)
        .says("give --git-ssh-key and --git-known-hosts");
}
