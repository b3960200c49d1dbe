//! The bounds on the child process, shown with scripts in kustomize's place.

use std::fs;

use super::project::{KUSTOMIZATION, Project, config};
use crate::harness::{AgeKey, Process, Signal, eventually, run};

/// `@` in the script stands for a file in which it can leave a note.
fn project(script: &str) -> Project {
    let project = Project::of(&[
        ("app/kustomization.yaml", "resources: [a.yaml]"),
        ("app/a.yaml", &config("a")),
        ("app/unused.txt", ""),
    ]);
    let script = script.replace('@', &project.path("note").display().to_string());
    project.programs.replace("kustomize", &script);
    project
}

fn note(project: &Project) -> String {
    eventually("the script leaves its note", || {
        fs::read_to_string(project.path("note"))
            .ok()
            .filter(|it| it.ends_with('\n'))
    })
}

/// A process that has ended has no command line, even before it is reaped.
#[track_caller]
fn wait_until_ended(ids: &str) {
    for id in ids.split_whitespace() {
        eventually(&format!("process {id} ends"), || {
            fs::read(format!("/proc/{id}/cmdline"))
                .unwrap_or_default()
                .is_empty()
        });
    }
}

#[test]
fn it_gets_a_copy_of_what_is_reached_and_none_of_our_variables() {
    let project = project("{ env; find . -type f; } >@; cat \"$2/a.yaml\"");
    let mut sync = project.command("app", &[]);
    run(sync
        .env("CI_TOKEN", "hunter-two")
        .env("KUBECONFIG", "hunter-two"))
    .exits(0);
    let seen = note(&project);
    assert!(seen.contains(KUSTOMIZATION), "{seen}");
    assert!(
        !seen.contains("hunter") && !seen.contains("unused"),
        "{seen}"
    );
}

#[test]
fn output_counts_only_if_the_child_ends_well() {
    for (script, message) in [
        (
            "echo 'Error: half done' >&2; exit 1",
            "app: kustomize failed: half done",
        ),
        ("exit 3", "exit status: 3"),
        ("kill -s KILL $$", "kustomize was killed"),
        ("exec cat /dev/zero", "more than the limit"),
        ("exec yes >&2", "flood of errors"),
    ] {
        let project = project(&format!("cat \"$2/a.yaml\"; {script}"));
        project.refused("app", &[]).says(message);
    }
}

#[test]
fn one_that_hangs_is_ended_with_its_children() {
    let project = project("sleep 600 & echo $$ $! >@; wait");
    project
        .refused("app", &["--timeout", "3s"])
        .says("did not end within 3s");
    wait_until_ended(&note(&project));
}

#[test]
fn what_it_leaves_running_is_ended() {
    let project = project("sleep 600 & echo $! >@; cat \"$2/a.yaml\"");
    project.print("app", &[]);
    wait_until_ended(&note(&project));
}

#[test]
fn nothing_is_left_when_sync_is_killed() {
    let (project, key) = (project("sleep 600 & echo $$ $! >@; wait"), AgeKey::new());
    project.write("app/a.yaml", key.encrypt_data(config("a")));
    let scratch = || fs::read_dir(project.programs.scratch()).unwrap().count();
    for signal in [Signal::KILL, Signal::TERM] {
        project.write("note", "");
        let sync = Process::spawn(&mut project.command("app", &["--age-key-file", &key.path]));
        let ids = note(&project);
        assert_eq!(scratch(), 1);
        assert_eq!(sync.stop(signal).stdout, "");
        wait_until_ended(&ids);
        eventually("the copy is removed", || scratch() == 0);
    }
}
