//! `--help`, `--version`, completions, and the reference that must agree with them.

use std::collections::BTreeSet;

use crate::harness::*;

const REFERENCE: &str = include_str!("../../docs/reference/cli.md");

fn flags_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_flag = |word: &&str| {
        word.strip_prefix("--")
            .is_some_and(|name| name.starts_with(char::is_alphabetic))
    };
    words.filter(is_flag).map(Into::into).collect()
}

/// `-h` or `--help` of plain `sync` and of each command, in the order of the list.
fn help_pages(flag: &str) -> Vec<(String, String)> {
    let help = |path: &[&str]| {
        let shown = run(sync(path).arg(flag).env("COLUMNS", "100")).exits(0);
        ([&["sync"], path].concat().join(" "), shown.stdout)
    };
    let main = help(&[]);
    let listed = main
        .1
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = names.filter(|name| !name.is_empty());
    let mut pages = Vec::from_iter(commands.map(|name| help(&[name])));
    pages.insert(0, main);
    pages
}

#[test]
fn each_short_help_fits_on_two_screens_and_begins_with_an_example() {
    for (command, help) in help_pages("-h") {
        assert!(help.lines().count() <= 48, "{help}");
        assert!(help.lines().all(|it| it.chars().count() <= 100), "{help}");
        let examples = help.split("\n\n").nth(1).unwrap();
        assert!(examples.starts_with("Examples:"), "{help}");
        assert!(examples.contains(&format!("{command} ")), "{help}");
        let last = help.lines().last().unwrap();
        assert!(last.contains(&format!("`{command} --help`")), "{help}");
    }
}

#[test]
fn the_hubs_commands_come_last() {
    let pages = help_pages("-h");
    let names = Vec::from_iter(pages[1..].iter().map(|(it, _)| &it["sync ".len()..]));
    assert_eq!(
        names.join(" "),
        "status history rollback retry rollout push health hub agent bind logs exec"
    );
}

#[test]
fn a_commands_short_help_has_only_its_own_flags() {
    for (command, help) in &help_pages("-h")[1..] {
        for word in ["markdown", "--cluster-name", "--git-ssh-key"] {
            assert!(!help.contains(word), "{help}");
        }
        assert_eq!(help.contains("--logs"), command == "sync status", "{help}");
    }
}

#[test]
fn as_a_plugin_the_help_says_kubectl_sync() {
    let folder = temp_dir();
    let plugin = folder.path().join("kubectl-sync");
    std::os::unix::fs::symlink(sync(&[]).get_program(), &plugin).unwrap();
    for args in [&["-h"][..], &["status", "-h"], &["help", "push"]] {
        let help = run(process::isolated(&plugin).args(args).env("COLUMNS", "100"))
            .exits(0)
            .says("Usage: kubectl sync ")
            .says("Examples:\n  kubectl sync ")
            .stdout;
        assert!(help.lines().all(|it| it.chars().count() <= 100), "{help}");
    }
}

#[test]
fn a_usage_error_gives_the_next_step() {
    for (args, step) in [
        ("apply -f app", "-f PATH --run-once"),
        ("diff", "-f PATH --diff"),
        ("install", "--print-install"),
        ("stauts", "'status'"),
        ("--name web status", "a command comes before its flags"),
        ("--wait", "add --run-once"),
        ("--uninstall --diff", "--print-plan with -f"),
        ("rollback web", "give --name"),
        ("status web", "give --name"),
        ("--print-install", "add --image"),
    ] {
        run(sync(&[]).args(args.split(' '))).exits(2).says(step);
    }
}

#[test]
fn the_reference_has_every_command_and_flag_and_no_others() {
    let mut offered = BTreeSet::new();
    for (command, help) in help_pages("--help") {
        assert!(
            REFERENCE.contains(&format!("`{command}")),
            "docs/reference/cli.md lacks {command}"
        );
        // The examples also run other programs.
        let parts = help.split("\n\n").filter(|it| !it.starts_with("Examples:"));
        offered.extend(parts.flat_map(flags_in));
    }
    let documented = flags_in(REFERENCE);

    let (missing, stale): (Vec<_>, Vec<_>) = offered
        .symmetric_difference(&documented)
        .partition(|flag| offered.contains(*flag));
    assert!(
        missing.is_empty() && stale.is_empty(),
        "docs/reference/cli.md lacks {missing:?} and should drop {stale:?}"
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
