use std::time::Duration;

use itertools::Itertools;

use super::*;
use crate::inventory::{PinStatus, PodAnswer, RolloutId};

fn goal(digit: &str, generation: u64) -> Goal {
    Goal {
        pin: digit.repeat(40).parse().unwrap(),
        id: RolloutId {
            generation,
            started_ms: 0,
            nonce: 0,
        },
        timeout: Duration::from_secs(600),
    }
}

/// `STATE[CHECK]` answers the run. The other words are for what is not the run's.
fn report(word: &str) -> ClusterPin {
    let state = word.trim_end_matches(char::is_numeric);
    let ours = goal("2", 2).request(word[state.len()..].parse().unwrap_or(0));
    let old = goal("1", 1).request(0);
    let (request, answered) = match state {
        "down" => return ClusterPin::default(),
        "old" => (old.clone(), old),
        "unanswered" => (ours, old),
        "later" => (goal("3", 3).request(0), old),
        "edited" => (goal("3", 2).request(0), old),
        _ => (ours.clone(), ours),
    };
    let status = PinStatus {
        writer: if state.starts_with("new") { "y" } else { "x" }.into(),
        source: answered.pin().map(Result::unwrap),
        request: answered,
        state: match state {
            "busy" | "newbusy" => PinState::Progressing,
            "failed" => PinState::Failed,
            _ => PinState::Ready,
        },
        lapses: (state == "lapsed").into(),
        causes: Vec::new(),
    };
    let pod = PodAnswer::Status(status);
    ClusterPin { request, pod }
}

/// The clusters `a` and `b`, and then `c`, `d` and `e`, all ready on an old commit.
fn stages(first: &Stage) -> [Stage; 2] {
    let stage = |name: &str, clusters: &str, like: &Stage| Stage {
        name: name.into(),
        clusters: clusters.chars().map(String::from).collect(),
        ..like.clone()
    };
    [stage("one", "ab", first), stage("two", "cde", &plain(2))]
}

fn plain(parallel: usize) -> Stage {
    Stage {
        parallel,
        ..Stage::default()
    }
}

/// Each step is `CLUSTER=REPORT` or `+SECONDS`. Returns the move at the start and after each, with `.` for none.
fn play(first: &Stage, script: &str) -> String {
    let (stages, mut now) = (stages(first), Instant::now());
    let mut rollout = Rollout::new(&stages, 1, goal("2", 2), &vec![report("old"); 5], now);
    let moves = ["+0"].into_iter().chain(script.split(' ')).map(|step| {
        let observed = match step.split_once('=') {
            Some((name, word)) => rollout.observe("abcde".find(name).unwrap(), report(word), now),
            None => {
                now += Duration::from_secs(step.parse().unwrap());
                Ok(())
            }
        };
        let write = |(cluster, request): &(usize, PinRequest)| {
            let check = request.mark().unwrap().check;
            format!("{}{check}", &"abcde"[*cluster..=*cluster])
        };
        match observed.and_then(|()| rollout.next(now)) {
            Ok(Next::Go(writes, _)) if writes.is_empty() => ".".into(),
            Ok(Next::Go(writes, _)) => writes.iter().map(write).join(""),
            Ok(Next::Done) => "done".into(),
            Err(stop) => format!("[{stop}"),
        }
    });
    Vec::from_iter(moves).join(" ")
}

#[track_caller]
fn assert_moves(first: &Stage, cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        let moves = play(first, script);
        let is_stop = expected.contains('[') && moves.starts_with(expected);
        assert!(is_stop || moves == *expected, "{script}: {moves}");
    }
}

#[test]
#[rustfmt::skip]
fn a_gate_opens_only_for_clusters_that_are_ready_on_this_pin() {
    assert_moves(&plain(1), &[
        ("a=ready b=ready c=ready2 d=ready2 e=ready2", "a0 b0 c2d2 e2 . done"),
        ("a=old a=unanswered +29 +1", "a0 . . . [stage one: 1 unreachable"),
        ("a=busy +599 +1", "a0 . . [stage one: 1 failed"),
        ("a=failed", "a0 [stage one: 1 failed"),
        ("a=ready b=ready a=lapsed", "a0 b0 c2d2 [stage one: 1 failed"),
        ("a=ready b=ready a=down +30", "a0 b0 c2d2 . [stage one: 1 unreachable"),
        ("a=ready a=down b=ready a=ready", "a0 b0 . . c2d2"),
        ("b=down a=ready +29 b=old", "a0 . . . b0"),
        ("a=busy e=down +60 e=old a=ready b=ready", "a0 . . . . b0 c2d2"),
        ("e=later", "a0 [e: a later rollout"),
        ("a=edited", "a0 [a: someone else"),
        ("a=ready a=old", "a0 b0 [a: someone else"),
        // Two contexts for one cluster.
        ("b=ready a=ready", "a0 . b0c2d2"),
        ("a=ready b=ready a=ready2 c=ready2", "a0 b0 c2d2 . e2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_soak_ends_with_a_new_answer_and_no_lapse() {
    let soak = Duration::from_secs(60);
    assert_moves(&Stage { soak, ..plain(2) }, &[
        ("a=ready b=ready +59 +1 a=ready1 b=ready1", "a0b0 . . . a1b1 . c2d2"),
        ("a=ready b=ready a=busy", "a0b0 . . [stage one: 1 failed"),
        ("a=ready b=ready +60 a=ready1 b=lapsed1", "a0b0 . . a1b1 . [stage one: 1 failed"),
        ("a=ready b=ready +60 a=ready1 +30", "a0b0 . . a1b1 . [stage one: 1 unreachable"),
        ("a=ready b=ready +9 a=newbusy a=newready +51 b=ready1 +9 a=newready3", "a0b0 . . . . . b1 . a3 c4d4"),
        ("a=ready b=ready +60 b=ready1 a=newready1 +60 a=newready3", "a0b0 . . a1b1 . . a3 c4d4"),
        ("a=ready b=ready +60 a=ready1 a=newready1 b=ready1", "a0b0 . . a1b1 . . c2d2"),
        ("a=ready b=ready +9 a=newbusy a=ready +51", "a0b0 . . . . . b1"),
        ("a=ready b=ready a=newready a=ready a=newready", "a0b0 . . . . [stage one: 1 failed"),
        ("a=ready b=ready a=newbusy +30", "a0b0 . . . [stage one: 1 failed"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_limits_are_separate_and_one_cluster_must_be_ready() {
    assert_moves(&Stage { max_unreachable: 1, ..plain(1) }, &[
        ("a=down +30 b=ready", "a0 . b0 c2d2"),
        ("a=failed", "a0 [stage one: 1 failed"),
    ]);
    assert_moves(&Stage { max_failed: 2, ..plain(1) }, &[
        ("a=failed b=ready", "a0 b0 c2d2"),
        ("a=down +30", "a0 . [stage one: 1 unreachable"),
        ("a=failed b=failed", "a0 b0 [stage one: none of its clusters"),
    ]);
}

#[test]
fn the_way_back_is_no_commit_that_has_failed_in_a_later_stage() {
    let (mut refused, old) = (report("failed"), goal("1", 1).pin);
    if let PodAnswer::Status(status) = &mut refused.pod {
        status.source = Some(old.clone());
    }
    let seen = [report("ready"), refused];
    assert_eq!(most_common_source(&seen, &goal("3", 3).pin), Some(old));
}

#[test]
fn the_way_back_ends_with_the_last_stage_that_has_the_pin() {
    let stages = stages(&plain(1));
    for (reports, last_stage) in [("ready old old old old", 0), ("old old old busy old", 1)] {
        let (seen, now) = (reports.split(' ').map(report).collect_vec(), Instant::now());
        let mut rollout = Rollout::new(&stages, 1, goal("2", 2), &seen, now);
        rollout.next(now).unwrap();
        assert_eq!(rollout.way_back(), Some((goal("1", 1).pin, last_stage)));
    }
}
