//! `POST /reload`.

use std::{io::Write, net::TcpStream};

use super::files::SecretFile;
use crate::harness::*;

/// The example in GitHub's "Validating webhook deliveries".
const SECRET: &str = "It's a Secret to Everybody";
const BODY: &str = "Hello, World!";
const SIGNED: (&str, &str) = (
    "X-Hub-Signature-256",
    "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
);

#[test]
fn a_call_that_proves_the_secret_brings_the_next_poll_forward() {
    let (mut s, git, programs) = (Scenario::shared(), GitRepository::new(), Programs::new());
    s.bundle = format!("{}//sets/web?ref=main", git.url()).into();
    let push = |value| git.fill("web", [config_map("settings", value)]).commit();
    let wait_for = |value| eventually_eq("it is applied", || s.values(["settings"]), [value]);
    let start = |flags: &[&str]| {
        let mut command = s.command(&["--leader-elect", "--poll=1h"]);
        Daemon::start(programs.give(command.args(flags)))
    };
    let secret = SecretFile::new("webhook-secret", SECRET);
    push("1");
    let pod = start(&[&secret.flag]);
    pod.wait_until_idle();

    let mut stalled = TcpStream::connect(&pod.address).unwrap();
    let head = "POST /reload HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n";
    stalled.write_all(head.as_bytes()).unwrap();
    push("2");
    assert_eq!(pod.reload(SIGNED, "another body"), 401);
    assert_eq!(pod.get("/reload").0, 405);
    assert_eq!(s.values(["settings"]), ["1"]);
    assert_eq!(pod.reload(SIGNED, BODY), 202);
    wait_for("2");

    secret.replace("next");
    assert_eq!(pod.reload(SIGNED, BODY), 401);
    let bearer = ("Authorization", "Bearer next");
    (0..100).for_each(|_| assert_eq!(pod.reload(bearer, ""), 202));
    push("3");
    assert_eq!(pod.reload(("X-Gitlab-Token", "next"), "{}"), 202);
    wait_for("3");

    assert_eq!(start(&[&secret.flag]).reload(bearer, ""), 503);
    assert_eq!(start(&[]).reload(bearer, ""), 404);
}
