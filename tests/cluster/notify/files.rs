//! The files that hold a trigger's secret or a receiver's URL.

use std::fs;

use tempfile::TempDir;

use crate::harness::*;

pub struct SecretFile {
    folder: TempDir,
    pub flag: String,
}

impl SecretFile {
    pub fn new(flag: &str, content: &str) -> Self {
        let folder = temp_dir();
        let flag = format!("--{flag}={}", folder.path().join("file").display());
        let file = Self { folder, flag };
        file.replace(content);
        file
    }

    pub fn replace(&self, content: &str) {
        let next = self.folder.path().join("next");
        fs::write(&next, format!("{content}\n")).unwrap();
        fs::rename(next, self.folder.path().join("file")).unwrap();
    }
}

#[test]
fn a_useless_file_is_an_input_error_that_quotes_no_secret() {
    for (file, words) in [
        (SecretFile::new("webhook-secret", ""), "the file is empty"),
        (SecretFile::new("notify", "hush"), "must hold one"),
    ] {
        let refused = run(&mut sync(&[&file.flag])).exits(2).says(words);
        assert!(!refused.mentions("hush"), "{refused}");
    }
    for flag in ["--notify=https://127.0.0.1/hush", "--webhook-secret=hush"] {
        let refused = run(&mut sync(&[flag])).exits(2);
        assert!(!refused.says("path of a file").mentions("hush"));
    }
}

#[test]
fn an_install_mounts_the_files_and_prints_none_of_them() {
    let mut s = Scenario::shared();
    let (git, server) = (GitRepository::new(), GitServer::start());
    git.fill("web", [config_map("settings", "1")]).commit();
    s.bundle = format!("{}//sets/web?ref=main", server.serve("fleet", &git)).into();
    let secret = SecretFile::new("webhook-secret", "hush");
    let url = SecretFile::new("notify", "https://127.0.0.1/hush");
    let mut command = s.command(&["--print-install", "--image=example.test/sync:1", "--pinned"]);
    command.args([&secret.flag, &url.flag, &url.flag]);
    command.args(["--git-ca", &server.ca_file()]);

    let programs = Programs::new();
    let printed = run(programs.give(&mut command)).exits(0);

    assert!(!printed.mentions("hush"), "{printed}");
    assert_eq!(secret_commands(&printed).len(), 3, "{printed}");
    for words in [
        "--pinned",
        "--webhook-secret=/etc/sync/webhook/secret",
        "--notify=/etc/sync/notify/url",
        "--notify=/etc/sync/notify-2/url",
        "secretName: sync-notify-2",
    ] {
        assert!(printed.stdout.contains(words), "{words}: {printed}");
    }

    let refused = run(command.arg("--leader-elect=false"));
    refused.exits(2).says("leave out --leader-elect=false");
}
