//! The roles that `--print-rbac` prints: what they grant, and an account that has only those.

use super::interface::Facts;
use super::objects::items;
use crate::harness::*;

/// One fact for each right and each subject, however the rules are grouped.
pub fn grants(objects: &[Value]) -> Facts {
    let mut facts = Facts::new();
    for object in objects {
        let key = object.key();
        for subject in items(&object["subjects"]) {
            facts.insert(format!("{key} binds {} to {subject}", object["roleRef"]));
        }
        for rule in items(&object["rules"]) {
            let mut rights = vec![format!("{key} allows")];
            for field in ["verbs", "apiGroups", "resources", "resourceNames"] {
                let words = items(&rule[field]);
                if !words.is_empty() {
                    let extend = |right| words.iter().map(move |word| format!("{right} {word}"));
                    rights = rights.iter().flat_map(extend).collect();
                }
            }
            facts.extend(rights);
        }
    }
    facts
}

/// Applies printed roles, and logs in as the ServiceAccount that they are bound to.
pub fn install(plane: &ControlPlane, objects: &[Value]) -> Identity {
    for object in objects {
        plane.cluster.apply(object.clone());
    }
    let mut subjects = objects.iter().flat_map(|object| items(&object["subjects"]));
    let subject = subjects.next().expect("the roles have a binding");
    let namespace = subject.text("/namespace");
    let account = plane.service_account(namespace, subject.text("/name"));
    // The server learns of roles and of bindings in order, so it knows the printed ones once it knows a later one.
    for scope in [None, Some(namespace)] {
        let marker = [rule("example.test", "nothings", "get")];
        plane.grant(&account, scope, &marker).revoke();
    }
    account
}
