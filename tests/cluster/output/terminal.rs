//! What a one-off run shows on a terminal and in a pipe.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::harness::*;

/// All that the command writes to a terminal.
fn on_a_terminal(mut command: Command) -> String {
    let (mut screen, terminal) = terminal::open();
    command
        .env("TERM", "xterm")
        .stdin(Stdio::null())
        .stdout(terminal())
        .stderr(terminal());
    let mut child = process::supervised(&mut command).spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // The end of a terminal's output is an error.
    let _ = screen.read_to_end(&mut shown);
    let shown = String::from_utf8(shown).unwrap();
    assert!(child.wait().unwrap().success(), "{shown}");
    shown
}

#[test]
fn a_terminal_gets_a_progress_bar_and_colour_unless_no_color_is_set() {
    const GREEN: &str = "\x1b[32m";
    let s = Scenario::shared();
    let mut command = s.add(config_map("first", "1")).command(&["--run-once"]);
    command.env_remove("NO_COLOR");

    let shown = on_a_terminal(command);
    assert!(
        shown.contains("=] phase 4, Secrets and ConfigMaps: 1/1"),
        "{shown:?}"
    );
    assert!(shown.contains(&format!("{GREEN}created")), "{shown:?}");

    let mut command = s.add(config_map("second", "1")).command(&["--run-once"]);
    command.env("NO_COLOR", "1");
    let shown = on_a_terminal(command);
    let shown = ["\r\x1b[K", "\x1b[?7l", "\x1b[?7h"]
        .iter()
        .fold(shown, |shown, control| shown.replace(control, ""));
    assert!(
        shown.contains("created ConfigMap/") && !shown.contains('\x1b'),
        "{shown:?}"
    );
}

#[test]
fn a_pipe_gets_plain_lines_with_progress_apart_from_the_report() {
    let s = Scenario::shared();

    let pass = s
        .add_all([config_map("settings", "1"), service("web")])
        .run(&["--run-once"])
        .exits(0);

    assert_eq!(
        pass.stderr,
        format!(
            "writing to {}\nphase 4, Secrets and ConfigMaps: 1 to check\nphase 6, Everything else: 1 to check\n",
            s.identity.server
        )
    );
    let (set, home) = (&s.name, &s.namespace);
    assert_eq!(
        pass.stdout,
        format!(
            "created ConfigMap/{home}/settings\ncreated Service/{home}/web\n{set}: 2 created\n"
        )
    );
}

#[test]
fn every_mode_reports_as_json() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1"));
    let json = |mode: &str, code| s.run(&[mode, "-o", "json"]).exits(code).report();

    assert_eq!(
        json("--diff", 1).shows("created", "ConfigMap/settings").0["dryRun"],
        true
    );
    let pass = json("--run-once", 0);
    assert_eq!(pass.0["summary"], json!({"created": 1}));
    assert_eq!(json("--hash", 0).0["hash"], pass.0["hash"]);
    assert_eq!(
        json("--print-db", 0).0["items"][0].key(),
        "ConfigMap/settings"
    );
    let rbac = json("--print-rbac", 0).0;
    assert_eq!(
        [0, 1].map(|at| rbac["items"][at].text("/kind")),
        ["Role", "RoleBinding"]
    );
    json("--uninstall", 0).shows("deleted", "ConfigMap/settings");
}

#[test]
fn a_server_warning_is_shown_once() {
    let s = Scenario::shared();
    let kind = crd(&s.group(), "Widget")
        .with("/spec/versions/0/deprecated", true)
        .with(
            "/spec/versions/0/deprecationWarning",
            "use a \"Gadget\" instead",
        );
    s.cluster.install_crd(kind);
    s.add_all(["a", "b", "c"].map(|name| object(&format!("{}/v1", s.group()), "Widget", name)));

    let pass = s.run(&["--run-once"]).exits(0);

    assert_eq!(
        pass.stderr.matches("use a \"Gadget\" instead").count(),
        1,
        "{pass}"
    );
    let absent = s.sibling().run(&["--uninstall"]).exits(0);
    assert!(!absent.mentions("warns"), "{absent}");
}
