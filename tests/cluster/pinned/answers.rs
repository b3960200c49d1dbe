//! Writes a request as a rollout does, and waits for the pod's answer.

use crate::harness::*;

/// No timer helps the pod.
pub const FLAGS: [&str; 3] = ["--pinned", "--poll=1h", "--interval=1h"];

pub fn request(s: &Scenario, pin: &str) -> Value {
    let mark = format!("1.1.{}.0", fastrand::u32(..));
    let annotations = json!({"syncpod.dev/pin": pin, "syncpod.dev/rollout": mark});
    let patch = json!({"metadata": {"annotations": annotations}});
    s.cluster.patch(&s.record(), patch);
    json!({"pin": pin, "rollout": mark})
}

#[track_caller]
pub fn wait_for_answer(s: &Scenario, is_it: impl Fn(&Value) -> bool) -> Value {
    eventually("the pod answers", || {
        let record = s.cluster.find(&s.record()).unwrap_or_default();
        let text = record["metadata"]["annotations"]["syncpod.dev/pin-status"].as_str();
        let status: Value = serde_json::from_str(text.unwrap_or("null")).unwrap();
        match is_it(&status) {
            true => Ok(status),
            false => Err(status),
        }
    })
}

/// The first verdict on a new request must be `state`.
#[track_caller]
pub fn move_to(s: &Scenario, pin: &str, state: &str) -> Value {
    let request = request(s, pin);
    let status = wait_for_answer(s, |it| {
        it["request"] == request && it["state"] != "progressing"
    });
    assert_eq!(status["state"], state, "{status}");
    status
}

#[track_caller]
pub fn assert_fails(s: &Scenario, pin: &str, words: &str) -> Value {
    let status = move_to(s, pin, "failed");
    assert!(says(&status, words), "{status}");
    status
}

pub fn says(status: &Value, words: &str) -> bool {
    status["causes"].to_string().contains(words)
}

#[track_caller]
pub fn wait_until_ready_on(s: &Scenario, pin: &str) -> Value {
    wait_for_answer(s, |it| {
        it["state"] == "ready" && it["request"]["pin"] == pin && it["source"] == pin
    })
}

#[track_caller]
pub fn assert_repairs(s: &Scenario, name: &str, value: &str) {
    s.cluster.delete(&format!("ConfigMap/{name}"));
    eventually_eq("it is repaired", || s.values([name]), [value]);
}
