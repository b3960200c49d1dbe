//! `--help`, `--version`, completions, and the reference that must agree with them.

use std::collections::BTreeSet;

use crate::harness::*;

const REFERENCE: &str = include_str!("../../docs/reference.md");

fn flags_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_flag = |word: &&str| {
        word.strip_prefix("--")
            .is_some_and(|name| name.starts_with(char::is_alphabetic))
    };
    words.filter(is_flag).map(Into::into).collect()
}

/// The help of this command and of every one below it.
fn help_pages(path: &[&str]) -> Vec<(String, String)> {
    let help = run(sync(path).arg("--help")).exits(0).stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below = names
        .filter(|name| !["", "help"].contains(name))
        .flat_map(|name| help_pages(&[path, &[name]].concat()));
    below
        .chain([([&["sync"], path].concat().join(" "), help.clone())])
        .collect()
}

#[test]
fn the_reference_has_every_command_and_flag_and_no_others() {
    let mut offered = BTreeSet::new();
    for (command, help) in help_pages(&[]) {
        assert!(
            REFERENCE.contains(&format!("`{command}")),
            "docs/reference.md lacks {command}"
        );
        // The examples at the end also run other programs.
        offered.extend(flags_in(help.split("\nExample").next().unwrap()));
    }
    let documented = flags_in(REFERENCE);

    let (missing, stale): (Vec<_>, Vec<_>) = offered
        .symmetric_difference(&documented)
        .partition(|flag| offered.contains(*flag));
    assert!(
        missing.is_empty() && stale.is_empty(),
        "docs/reference.md lacks {missing:?} and should drop {stale:?}"
    );
}

#[test]
fn no_arguments_print_the_usage_with_examples_and_exit_2() {
    let usage = run(&mut sync(&[]))
        .exits(2)
        .says("Usage:")
        .says("Examples:");
    assert_eq!(usage.stdout, "");
}

#[test]
fn the_version_is_the_packages() {
    run(&mut sync(&["--version"]))
        .exits(0)
        .says(concat!("sync ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn bash_completes_flags_and_their_values() {
    let script = run(&mut sync(&["--completions", "bash"])).exits(0).stdout;
    let complete = |before: &str, word: &str| {
        let ask =
            format!("COMP_WORDS=(sync {before} {word}); COMP_CWORD=2; _sync sync {word} {before}");
        run_with_input(
            &mut process::isolated("bash"),
            format!("{script}\n{ask}; echo $COMPREPLY"),
        )
        .exits(0)
        .stdout
    };

    assert_eq!(complete("--wait", "--run"), "--run-once\n");
    assert_eq!(complete("--allow-prune", "da"), "data\n");
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        run(&mut sync(&["--completions", shell]))
            .exits(0)
            .says("run-once");
    }
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    for args in [
        &["--wait"][..],
        &["--hash", "--wait"],
        &["--keep-objects"],
        &["--hash", "--print-db"],
    ] {
        run(&mut sync(args)).exits(2).says(args[0]);
    }
}
