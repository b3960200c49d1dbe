//! The commands of `docs/tutorial.md`, as they are typed, against the output that the page shows.

use regex::Regex;

use crate::harness::manual::Block;
use crate::harness::*;

/// A reader repeats these until the pod has done its work.
const QUESTIONS: [&str; 2] = ["kubectl get ", "kubectl sync status "];

/// What `--git-ca` adds to the output. A public Git server needs no such flag.
const TRUST: &str = "configmap/sync-trust created\n";

/// In the page, `…` stands for any text, and columns may have any width.
fn shows(output: &str, expected: &str) -> bool {
    let spaced = |text: &str| {
        Regex::new(" +")
            .unwrap()
            .replace_all(text, " ")
            .into_owned()
    };
    let pattern = regex::escape(&spaced(expected)).replace('…', ".*");
    let pattern = Regex::new(&format!("(?s)^{pattern}$")).unwrap();
    pattern.is_match(&spaced(output))
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn the_tutorial_can_be_typed_from_an_empty_folder() {
    let (s, remote) = (Scenario::with_real_pods(), GitRepository::new());
    Image::busybox().load("busybox:1.37");
    remote.git(&["config", "receive.denyCurrentBranch", "ignore"]);
    let server = GitServer::at(format!("{NODE_ADDRESS}:0").parse().unwrap());
    let url = server.serve("hello", &remote);
    let (url, ca, home) = (url.trim_start_matches("git+"), server.ca_file(), temp_dir());
    let settings = format!(
        "[user]\nname = test\nemail = test@example.test\n[url \"{}\"]\npushInsteadOf = {url}\n",
        remote.path().display()
    );
    std::fs::write(home.path().join(".gitconfig"), settings).unwrap();
    let mut prelude = format!(
        "set -eo pipefail; export HOME={} REPO={url} IMAGE={} GIT_SSL_CAINFO={ca}\n",
        home.path().display(),
        image_with_programs()
    );

    for Block { commands, output } in manual::blocks(&manual::page("tutorial.md")) {
        let typed = commands.replace("--print-install", &format!("--git-ca {ca} --print-install"));
        let attempt = || {
            let run = s.shell(&format!("{prelude}{typed}"));
            assert!(
                !format!("{}{}", run.stdout, run.stderr).contains("swordfish"),
                "{run}"
            );
            match &output {
                Some(expected) if !shows(&run.stdout.replace(TRUST, ""), expected) => {
                    Err(format!("the page shows\n{expected}\n{run}"))
                }
                Some(_) => Ok(()),
                None => {
                    run.exits(0);
                    Ok(())
                }
            }
        };
        match QUESTIONS.iter().any(|it| commands.starts_with(it)) {
            true => eventually("the answer is the page's", attempt),
            false => attempt().unwrap_or_else(|why| panic!("{why}")),
        }
        let exports = commands.lines().filter(|it| it.starts_with("export "));
        prelude.extend(exports.map(|it| format!("{it}\n")));
    }
}
