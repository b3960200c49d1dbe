//! Compares the counts in a custom resource's status, such as `readyReplicas`, with what is wanted.

use serde_json::Value;

use crate::object::NotReady;

/// `None` if the status has no count that can be compared.
pub fn compare(object: &Value) -> Option<Result<(), NotReady>> {
    let status = &object["status"];
    let mut has_compared = false;
    for (name, value) in status.as_object()? {
        let Some(count) = value.as_i64() else {
            continue;
        };
        if count > 0 && matches!(&**name, "unavailableReplicas" | "numberUnavailable") {
            return Some(Err(NotReady::Reported(format!("{name} is {count}").into())));
        }
        let Some(wanted) = wanted(object, name) else {
            continue;
        };
        if count < wanted {
            return Some(Err(too_few(name, count, wanted)));
        }
        has_compared |= !counts_updates(name);
    }
    if has_compared {
        return Some(Ok(()));
    }
    // Go controllers omit a count of zero. So if a status has `updatedReplicas` and no `readyReplicas`, none is ready.
    let wanted = wanted(object, "readyReplicas").filter(|wanted| *wanted > 0)?;
    let has_none_ready = status["updatedReplicas"].is_i64() || status["replicas"] == 0;
    has_none_ready.then(|| Err(too_few("readyReplicas", 0, wanted)))
}

pub fn too_few(name: &str, count: i64, wanted: i64) -> NotReady {
    NotReady::Reported(format!("{name} is {count} of {wanted}").into())
}

/// What the count of this name should reach: for `readyNodes`, `desiredNodes` or `nodes`.
fn wanted(object: &Value, name: &str) -> Option<i64> {
    let spec = &object["spec"];
    let status = &object["status"];
    if counts_updates(name) && holds_back_updates(spec) {
        return None;
    }
    if matches!(
        name,
        "numberReady" | "numberAvailable" | "updatedNumberScheduled"
    ) {
        return status["desiredNumberScheduled"].as_i64();
    }
    let noun = ["ready", "available", "healthy", "updated", "upToDate"]
        .into_iter()
        .find_map(|prefix| name.strip_prefix(prefix))?;
    let plain = noun.to_ascii_lowercase();
    let candidates = [
        &status[format!("desired{noun}")],
        &status[format!("expected{noun}")],
        &spec[&plain],
        &status[&plain],
        &status[format!("total{noun}")],
    ];
    candidates.into_iter().find_map(Value::as_i64)
}

fn counts_updates(name: &str) -> bool {
    name.starts_with("updated") || name.starts_with("upToDate")
}

fn holds_back_updates(spec: &Value) -> bool {
    let strategy = &spec["updateStrategy"];
    let is_set = |partition: &Value| !partition.is_null() && *partition != 0;
    spec["paused"] == true
        || strategy["type"] == "OnDelete"
        || spec["strategy"]["type"] == "OnDelete"
        || is_set(&strategy["partition"])
        || is_set(&strategy["rollingUpdate"]["partition"])
}
