//! Which generation of its object a status is about.

use serde_json::Value;

use super::{condition::Condition, generation, kinds, shipped};
use crate::object::{Health, Kind, NotReady, pod::items};

/// The conditions that decide readiness. Controllers may leave any other at an old generation for good.
const DECIDING: [&str; 11] = [
    "Accepted",
    "Available",
    "Complete",
    "Completed",
    "Established",
    "Healthy",
    "Programmed",
    "Ready",
    "Reconciled",
    "Succeeded",
    "Synced",
];

/// Whether a verdict on this object is about its present spec: its status names a generation, or cannot be
/// mistaken for that of an earlier spec. If not, a `Ready` may be left from before the last update.
pub fn reports_generation(kind: &Kind, object: &Value) -> bool {
    let cannot_be_outdated = match kinds::rule_for(kind) {
        Some(_) => !matches!(kind.as_str(), "APIService.apiregistration.k8s.io" | "Pod"),
        None => !kinds::has_status(kind) || is_never_reported_on(kind, object),
    };
    cannot_be_outdated || observed_generation(kind, object).is_some()
}

/// Neither success nor failure counts if the status is about an earlier spec. A reason for waiting is kept,
/// since some controllers name a generation only once they have succeeded with it.
pub fn unless_outdated(kind: &Kind, object: &Value, health: Health) -> Health {
    let is_outdated = || {
        let wanted = generation(&object["metadata"]["generation"]);
        observed_generation(kind, object).is_some_and(|observed| Some(observed) < wanted)
    };
    match health {
        Health::Ready | Health::Failed(_) if is_outdated() => {
            Health::Progressing(NotReady::OutdatedStatus)
        }
        health => health,
    }
}

fn is_never_reported_on(kind: &Kind, object: &Value) -> bool {
    shipped::rule_for(kind).is_some_and(|rule| rule.is_ready_once_applied(object))
}

fn observed_generation(kind: &Kind, object: &Value) -> Option<i64> {
    if is_never_reported_on(kind, object) {
        return None;
    }
    let status = &object["status"];
    let of_parts = || {
        let parts = items(&status["parents"]).chain(items(&status["ancestors"]));
        parts.filter_map(of_conditions).max()
    };
    generation(&status["observedGeneration"])
        .or_else(|| shipped::rule_for(kind)?.observed_generation(object))
        .or_else(|| of_conditions(status))
        .or_else(of_parts)
}

/// Without a deciding condition, the others count if each of them names a generation.
fn of_conditions(status: &Value) -> Option<i64> {
    let (deciding, lesser): (Vec<_>, Vec<_>) = Condition::all(status)
        .into_iter()
        .partition(|condition| DECIDING.contains(&condition.name()));
    if deciding.is_empty() {
        let named: Option<Vec<_>> = lesser.into_iter().map(Condition::generation).collect();
        return named?.into_iter().max();
    }
    deciding.into_iter().filter_map(Condition::generation).max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::{
        judge,
        testing::{object, rows, words},
    };

    #[test]
    fn each_sign_of_a_generation_is_found_and_an_old_one_is_not_ready() {
        for [kind, fields, reports, expected] in rows("
            Thing.a.test | status: {conditions: [Ready=True]} | false | ready
            Thing.a.test | status: {conditions: [Ready=True@0]} | false | ready
            Thing.a.test | status: {observedGeneration: 2} | true | ready
            Thing.a.test | status: {conditions: [Ready=True@2]} | true | ready
            Thing.a.test | status: {conditions: [Ready=True, BackupReady=True@1]} | false | ready
            Thing.a.test | status: {conditions: [Ready=True, Synced=True@1]} | true | its status is from an older generation
            Thing.a.test | status: {conditions: [Degraded=False@1]} | true | its status is from an older generation
            Thing.a.test | status: {phase: Failed, conditions: [Degraded=False@1]} | true | its status is from an older generation
            HTTPRoute.gateway.networking.k8s.io | status: {parents: [{conditions: [Accepted=True@2]}]} | true | ready
            ExternalSecret.external-secrets.io | status: {syncedResourceVersion: 2-a1, conditions: [Ready=True]} | true | ready
            ExternalSecret.external-secrets.io | status: {syncedResourceVersion: 1-a1, conditions: [Ready=True]} | true | its status is from an older generation
            ExternalSecret.external-secrets.io | status: {syncedResourceVersion: 1-a1, conditions: [Ready=False/SecretSyncedError]} | true | SecretSyncedError
            ExternalSecret.external-secrets.io | spec: {refreshPolicy: CreatedOnce}, status: {syncedResourceVersion: 1-a1, conditions: [Ready=True]} | false | ready
            ExternalSecret.external-secrets.io | spec: {refreshInterval: 0s}, status: {syncedResourceVersion: 1-a1, conditions: [Ready=True]} | false | ready
            ExternalSecret.external-secrets.io | spec: {refreshPolicy: OnChange, refreshInterval: 0s}, status: {syncedResourceVersion: 1-a1, conditions: [Ready=True]} | true | its status is from an older generation
            PushSecret.external-secrets.io | status: {syncedResourceVersion: 1-a1, conditions: [Ready=True]} | true | its status is from an older generation
            VirtualService.networking.istio.io | status: {observedGeneration: 1} | true | ready
            Pod | status: {conditions: [Ready=True]} | false | ready
            Pod | status: {observedGeneration: 1, conditions: [Ready=True]} | true | its status is from an older generation
            Pod | status: {observedGeneration: 1, phase: Succeeded} | true | ready
            ConfigMap | data: {} | true | ready
            Service | spec: {} | true | ready
        ") {
            let live = object(fields);
            assert_eq!(reports_generation(&kind.into(), &live).to_string(), reports, "{kind} {fields}");
            assert_eq!(words(judge(kind, &live)), expected, "{kind} {fields}");
        }
    }
}
