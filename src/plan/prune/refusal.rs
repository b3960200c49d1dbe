//! Finds the orphan that made the server refuse an object. Only the server's message names it.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use crate::{
    object::{Key, Live, pod::items},
    plan::{Hold, Outcome, Reason, webhooks},
};

/// A request for this object failed with this message.
pub type RefusedWrite = (Key, String);

/// An orphan, and the objects that it refused.
pub struct Obstacle<'a> {
    orphan: &'a Key,
    pub first: &'a Key,
    others: usize,
}

impl<'a> Obstacle<'a> {
    pub fn find(orphan: &'a Live, refusals: &'a [RefusedWrite]) -> Option<Self> {
        let is_webhook = !refusals.is_empty() && webhooks::is_configuration(&orphan.key);
        let content = if is_webhook {
            orphan.value()
        } else {
            Value::Null
        };
        let mut refused = refusals
            .iter()
            .filter(|(key, message)| is_cause(&orphan.key, &content, key, message));
        let (first, _) = refused.next()?;
        Some(Self {
            orphan: &orphan.key,
            first,
            others: refused.count(),
        })
    }
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has left the bundle, and is what refused {}",
            self.orphan, self.first
        )?;
        match self.others {
            0 => Ok(()),
            others => write!(f, " and {others} more"),
        }
    }
}

/// The orphans that are held although they refuse objects.
pub fn held_causes(orphans: &BTreeMap<Key, Outcome>) -> Vec<Key> {
    let is_held_cause = |outcome: &Outcome| {
        matches!(
            outcome.reason.as_deref(),
            Some(Reason::Held(Hold::Refuses(_)))
        )
    };
    let causes = orphans.iter().filter(|(_, outcome)| is_held_cause(outcome));
    causes.map(|(key, _)| key.clone()).collect()
}

/// Adds to an object's failure which of the held `causes` is behind it, if any is.
pub fn with_cause(key: &Key, outcome: Outcome, causes: &[Key]) -> Outcome {
    let Some(Reason::RequestFailed(failure)) = outcome.reason.as_deref() else {
        return outcome;
    };
    let is_behind = |orphan: &&Key| is_cause(orphan, &Value::Null, key, &failure.message);
    let Some(orphan) = causes.iter().find(is_behind).cloned() else {
        return outcome;
    };
    let failure = failure.clone();
    outcome.because(Reason::RefusedByOrphan { failure, orphan })
}

fn is_cause(orphan: &Key, content: &Value, refused: &Key, message: &str) -> bool {
    let name = orphan.name();
    let says = |words: String| message.contains(&words);
    let names_binding = || says(format!("' with binding '{name}' denied request"));
    let is_in_scope = orphan.namespace().is_none() || orphan.namespace() == refused.namespace();
    let kind = orphan.kind_str();
    let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
    let is_named = match (group, kind) {
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy") => {
            says(format!("ValidatingAdmissionPolicy '{name}' "))
        }
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding") => {
            message.contains("ValidatingAdmissionPolicy '") && names_binding()
        }
        ("admissionregistration.k8s.io", "MutatingAdmissionPolicy") => {
            says(format!("policy '{name}' with binding"))
                || says(format!("policy \"{name}\" denied"))
        }
        ("admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding") => {
            message.contains("policy '") && names_binding()
        }
        ("admissionregistration.k8s.io", _) => items(&content["webhooks"])
            .filter_map(|webhook| webhook["name"].as_str())
            .any(|webhook| says(format!("webhook \"{webhook}\""))),
        ("", "ResourceQuota") => {
            says(format!("exceeded quota: {name},")) || says(format!("failed quota: {name}:"))
        }
        // The server does not say which LimitRange it was, so each in the Namespace counts.
        ("", "LimitRange") => [" usage per ", " limit to request ratio per "]
            .iter()
            .any(|words| message.contains("is forbidden: ") && message.contains(words)),
        _ => false,
    };
    is_in_scope && is_named
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_orphan_is_the_cause_only_if_the_server_names_it() {
        let validating = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no";
        let mutating = "policy 'p' with binding 'b' denied request: no";
        let quota = "is forbidden: exceeded quota: q, requested: secrets=1";
        let admission = |key: &str| key.replace('/', ".admissionregistration.k8s.io/");
        let content = json!({"webhooks": [{"name": "w.test"}]});
        for (orphan, message, expected) in [
            (admission("ValidatingAdmissionPolicy/p"), validating, true),
            (admission("ValidatingAdmissionPolicy/b"), validating, false),
            (admission("ValidatingAdmissionPolicy/p"), mutating, false),
            (
                admission("ValidatingAdmissionPolicyBinding/b"),
                validating,
                true,
            ),
            (
                admission("ValidatingAdmissionPolicyBinding/b"),
                mutating,
                false,
            ),
            (admission("MutatingAdmissionPolicy/p"), mutating, true),
            (admission("MutatingAdmissionPolicy/p"), validating, false),
            (
                admission("MutatingAdmissionPolicyBinding/b"),
                mutating,
                true,
            ),
            (
                admission("MutatingWebhookConfiguration/c"),
                r#"failed calling webhook "w.test": EOF"#,
                true,
            ),
            (
                admission("ValidatingWebhookConfiguration/c"),
                r#"admission webhook "x.test" denied"#,
                false,
            ),
            ("ResourceQuota/a/q".into(), quota, true),
            ("ResourceQuota/other/q".into(), quota, false),
            ("LimitRange/a/l".into(), quota, false),
            (
                "LimitRange/a/l".into(),
                "is forbidden: maximum storage usage per PersistentVolumeClaim is 1Gi, but request is 5Gi",
                true,
            ),
            ("ConfigMap/a/p".into(), validating, false),
        ] {
            let [orphan, refused] = [&*orphan, "Secret/a/s"].map(|key| Key::parse(key).unwrap());
            assert_eq!(
                is_cause(&orphan, &content, &refused, message),
                expected,
                "{orphan}: {message}"
            );
        }
    }
}
