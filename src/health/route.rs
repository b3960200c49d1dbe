//! The rule for an OpenShift Route: a router has admitted it, and what is left is to probe it.

use itertools::Itertools;
use serde_json::Value;

use super::condition::{Condition, require};
use crate::object::{Health, NotReady, RouteUrl, json::non_empty, pod::items};

/// One router that admits the Route is enough. Until one does, another Route may answer for its host.
pub fn judge(route: &Value) -> Health {
    if let Some(refusal) = lost_claim(route) {
        return Health::Progressing(refusal.quote());
    }
    let ingresses = items(&route["status"]["ingress"]);
    let verdicts = ingresses.map(|ingress| admitted_host(route, ingress));
    match verdicts.find_or_first(Result::is_ok) {
        Some(Ok(host)) => Health::Probe(Box::new(RouteUrl {
            has_tls: route["spec"]["tls"].is_object(),
            host: host.into(),
            path: non_empty(&route["spec"]["path"]).unwrap_or("/").into(),
        })),
        Some(Err(why)) => Health::Progressing(why),
        None => Health::Progressing(NotReady::NoCondition("Admitted".into())),
    }
}

/// A router that has given the Route's host to another Route may be the one that a probe reaches.
fn lost_claim(route: &Value) -> Option<Condition<'_>> {
    let ingresses = items(&route["status"]["ingress"]);
    ingresses
        .filter(|ingress| ingress["host"] == route["spec"]["host"])
        .filter_map(|ingress| Condition::find(ingress, "Admitted"))
        .find(|admitted| admitted.is_false() && admitted.reason() == "HostAlreadyClaimed")
}

/// A Route's status names no generation, so only its host shows that it is outdated.
fn admitted_host<'a>(route: &'a Value, ingress: &'a Value) -> Result<&'a str, NotReady> {
    if let Some(why) = require(route, ingress, "Admitted") {
        return Err(why);
    }
    let wanted = non_empty(&route["spec"]["host"]);
    match (wanted, non_empty(&ingress["host"])) {
        (Some(wanted), Some(served)) if !wanted.eq_ignore_ascii_case(served) => {
            Err(NotReady::AdmittedAs(served.into()))
        }
        (wanted, served) => wanted.or(served).ok_or(NotReady::NoHost),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::testing::{object, rows, words};

    #[test]
    fn a_route_is_probed_as_a_router_has_admitted_it() {
        for [spec, ingress, expected] in rows("
            host: a |  | it has no Admitted condition yet
            host: a | {host: a} | it has no Admitted condition yet
            host: a | {host: a, conditions: [Admitted=False/HostAlreadyClaimed]} | HostAlreadyClaimed
            host: a | {host: a, conditions: [Admitted=True]}, {host: a, conditions: [Admitted=False/HostAlreadyClaimed]} | HostAlreadyClaimed
            host: a | {host: a, conditions: [Admitted=Unknown]} | Admitted is Unknown
            host: b | {host: a, conditions: [Admitted=True]} | it is still admitted as a
            host: a | {host: a, conditions: [Admitted=True]} | probe http://a/
            host: a, tls: null, path: /v1 | {host: a, conditions: [Admitted=True]} | probe http://a/v1
            host: a, tls: {termination: edge} | {host: a, conditions: [Admitted=True]} | probe https://a/
            subdomain: a | {host: a.x, conditions: [Admitted=False]}, {host: a.y, conditions: [Admitted=True]} | probe http://a.y/
            subdomain: a | {conditions: [Admitted=True]} | it has no host yet
        ") {
            let route = object(&format!("spec: {{{spec}}}, status: {{ingress: [{ingress}]}}"));
            assert_eq!(words(judge(&route)), expected, "{spec} {ingress}");
        }
    }
}
