//! The rule for a kind that has no other: it reads the usual conditions, phases, flags and counts.
//!
//! Each of these is a sign for or against readiness, and the worst sign decides. A summary condition such as `Ready`
//! outweighs most other conditions and fields beside it.

use serde_json::Value;

use super::{
    condition::{Condition, quote_field, unobserved},
    counts,
    vocabulary::{WordMeaning, Words},
};
use crate::object::{
    Health, Kind, NotReady,
    json::{entries, non_empty},
};

/// The conditions that can sum up an object, the best first.
const SUMMARIES: [&str; 6] = [
    "Ready",
    "Available",
    "Healthy",
    "Succeeded",
    "Complete",
    "Completed",
];
/// Conditions that must not be false even beside a summary that is true.
const MUST_NOT_BE_FALSE: &str = "accepted available healthy programmed reconciled synced valid";
/// Words that make a true condition count against readiness even beside a summary that is true.
const MUST_NOT_BE_TRUE: &str = "degraded error errors failed failure invalid";
/// The last words of kinds that run to an end, and so are not ready while they run.
const ONE_OFF: &str = "backup build experiment migration restore run workflow";
const PHASE_FIELDS: [&str; 5] = ["phase", "state", "status", "health", "healthStatus"];
const FLAG_FIELDS: [&str; 7] = [
    "applied",
    "ready",
    "readyToUse",
    "healthy",
    "available",
    "synced",
    "succeeded",
];
const ERROR_FIELDS: [&str; 5] = [
    "error",
    "errors",
    "errMsg",
    "errorMessage",
    "failureMessage",
];
/// How far below a status that gives no sign its parts are read.
const MAX_DEPTH: usize = 2;

/// Whether objects of this kind run to an end, as a Workflow does, and so always get a status.
pub fn is_one_off(kind: &Kind) -> bool {
    let words = Words::of(kind.name());
    words.ends_in(ONE_OFF) && !words.has("cron scheduled")
}

pub fn judge(object: &Value) -> Health {
    if let Some(why) = unobserved(object) {
        return Health::Progressing(why);
    }
    let status = &object["status"];
    let mut signs = Signs::default();
    if status.is_string() {
        signs.phase(status, "status", status);
    }
    signs.read(object, status);
    if is_one_off(&object["kind"].as_str().unwrap_or_default().into()) {
        signs.still_running(status);
    }
    match counts::compare(object) {
        Some(Ok(())) => signs.is_good = true,
        Some(Err(why)) => signs.unready(why),
        None => {}
    }
    if !signs.is_decided() {
        signs.read_parts(object, status, 1);
    }
    let doubt = signs.doubt.filter(|_| !signs.is_good);
    match (signs.failed, signs.unready.or(doubt)) {
        (Some(why), _) if !signs.is_summed_up => Health::Failed(why),
        (Some(why), _) | (_, Some(why)) => Health::Progressing(why),
        (None, None) => Health::Ready,
    }
}

/// What a status says for and against readiness, with one reason for each degree.
#[derive(Default)]
struct Signs {
    /// The object has failed for good, unless a true summary condition contradicts that.
    failed: Option<NotReady>,
    unready: Option<NotReady>,
    /// Counts only if nothing says that the object is ready.
    doubt: Option<NotReady>,
    is_good: bool,
    /// A summary condition is true.
    is_summed_up: bool,
}

impl Signs {
    fn unready(&mut self, why: NotReady) {
        self.unready.get_or_insert(why);
    }

    fn is_decided(&self) -> bool {
        self.is_good || self.failed.is_some() || self.unready.is_some()
    }

    fn read(&mut self, object: &Value, status: &Value) {
        self.conditions(object, status);
        for name in PHASE_FIELDS {
            // Some wrap the word, as in `health: {status: Degraded}`.
            let wrapped = PHASE_FIELDS.map(|inner| &status[name][inner]);
            for value in wrapped.into_iter().chain([&status[name]]) {
                self.phase(status, name, value);
            }
        }
        for name in FLAG_FIELDS {
            match status[name].as_bool() {
                Some(true) => self.is_good = true,
                Some(false) if !self.is_summed_up => {
                    self.unready(quote_field(status, name, &status[name]));
                }
                _ => {}
            }
        }
        if !self.is_good {
            self.lesser_fields(status);
        }
    }

    fn conditions(&mut self, object: &Value, status: &Value) {
        let all = Condition::all(status);
        let named = |name: &str| all.iter().find(|one| one.name().eq_ignore_ascii_case(name));
        let summary = SUMMARIES.into_iter().find_map(named);
        if let Some(stalled) = named("Stalled").filter(|found| found.unmet(object).is_none()) {
            self.failed = Some(stalled.quote());
        }
        if let Some(reconciling) = named("Reconciling").filter(|found| found.is_true()) {
            self.unready(reconciling.quote());
        }
        match summary.map(|summary| summary.unmet(object)) {
            Some(Some(why)) => self.unready(why),
            Some(None) => {
                self.is_good = true;
                self.is_summed_up = true;
            }
            None => {}
        }
        // A kind without `Ready` that reports `Failed` runs to an end, as a Job does.
        let failed = named("Failed").filter(|found| found.unmet(object).is_none());
        if let (Some(failed), None) = (failed, named("Ready")) {
            self.failed.get_or_insert(failed.quote());
        }
        for condition in &all {
            self.condition(object, *condition, summary.is_some());
        }
        if all.is_empty() && status["conditions"].is_array() {
            self.doubt = Some(NotReady::NoCondition("Ready".into()));
        }
    }

    fn condition(&mut self, object: &Value, condition: Condition, has_summary: bool) {
        let name = Words::of(condition.name());
        let reason = || Words::of(condition.reason());
        let says_done = || reason().says_done();
        match name.as_condition() {
            WordMeaning::Good if has_summary => {
                if name.is(MUST_NOT_BE_FALSE) && condition.is_false() {
                    self.unready(condition.quote());
                }
            }
            WordMeaning::Good => match condition.unmet(object) {
                None => self.is_good = true,
                // `Active` is false of much that is merely idle.
                Some(why) if name.ends_in("active") => self.doubt = Some(why),
                Some(why) => self.unready(why),
            },
            WordMeaning::Bad if condition.is_true() => {
                let is_about_whole = name.is_single() || condition.name() == "NotReady";
                if !has_summary || is_about_whole || name.has(MUST_NOT_BE_TRUE) {
                    self.unready(condition.quote());
                }
            }
            // As in a Deployment, `Progressing` may stay true once the work is done.
            WordMeaning::Busy if condition.is_true() && !says_done() => {
                self.unready(condition.quote())
            }
            // As in a Deployment, `Progressing` turns false with a bad reason when the controller gives up.
            WordMeaning::Busy
                if name.is("progressing") && reason().as_phase() == WordMeaning::Bad =>
            {
                self.unready(condition.quote());
            }
            WordMeaning::Bad | WordMeaning::Busy => {}
            WordMeaning::Unknown => match condition.unmet(object) {
                None if name.is_achievement() || says_done() => self.is_good = true,
                None => self.doubt = Some(NotReady::NoCondition("Ready".into())),
                Some(_) if name.has("paused suspended warning") => {}
                Some(why) => self.doubt = Some(why),
            },
        }
    }

    fn phase(&mut self, status: &Value, name: &str, value: &Value) {
        let Some(words) = non_empty(value).map(Words::of) else {
            return;
        };
        let why = || quote_field(status, name, value);
        match words.as_phase() {
            WordMeaning::Good => self.is_good = true,
            WordMeaning::Bad if words.is("failed") && !name.starts_with("health") => {
                self.failed.get_or_insert_with(why);
            }
            WordMeaning::Bad | WordMeaning::Busy => self.unready(why()),
            // The words for ready are few and known, so an unknown phase is probably a step on the way.
            WordMeaning::Unknown => self.doubt = Some(why()),
        }
    }

    fn still_running(&mut self, status: &Value) {
        for name in PHASE_FIELDS {
            let words = non_empty(&status[name]).map(Words::of);
            if words.is_some_and(|words| words.is("running started")) {
                self.unready(quote_field(status, name, &status[name]));
            }
        }
    }

    /// Error messages, and phases under names such as `clusterState`.
    fn lesser_fields(&mut self, status: &Value) {
        for (name, value) in entries(status) {
            let texts = [value, &value[0], &value["message"]].map(non_empty);
            let text = texts.into_iter().flatten().next();
            if let Some(text) = text.filter(|_| ERROR_FIELDS.contains(&&**name)) {
                self.unready(NotReady::Reported(format!("{name}: {text}").into()));
            }
            let field = Words::of(name);
            let is_phase = field.ends_in("phase state status health") && is_about_now(&field);
            match non_empty(value).filter(|_| is_phase).map(Words::of) {
                Some(words) if words.as_phase() == WordMeaning::Good => self.is_good = true,
                Some(words) if words.as_phase() != WordMeaning::Unknown => {
                    self.unready(quote_field(status, name, value));
                }
                _ => {}
            }
        }
    }

    /// Some kinds report for each parent or controller, as in `ancestors[].conditions`.
    fn read_parts(&mut self, object: &Value, whole: &Value, depth: usize) {
        let current = entries(whole)
            .filter(|(name, _)| *name != "conditions" && is_about_now(&Words::of(name)));
        let parts = current.flat_map(|(_, value)| match value {
            Value::Array(items) => &items[..],
            single => std::slice::from_ref(single),
        });
        for part in parts.filter(|part| part.is_object()) {
            let mut signs = Self::default();
            signs.read(object, part);
            if !signs.is_decided() && depth < MAX_DEPTH {
                signs.read_parts(object, part, depth + 1);
            }
            // The failure of one part is not the end of the whole.
            if let Some(why) = signs.failed.or(signs.unready) {
                return self.unready(why);
            }
        }
    }
}

fn is_about_now(field: &Words) -> bool {
    !field.has("desired expected history last previous target")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::testing::{object, rows, words};

    #[track_caller]
    fn check(table: &str) {
        for [status, expected] in rows(table) {
            let live = object(&format!("spec: {{replicas: 3}}, status: {status}"));
            assert_eq!(words(judge(&live)), expected, "{status}");
        }
    }

    #[test]
    fn a_status_must_be_of_the_current_generation() {
        check(
            "
            null | it has no status yet
            {} | it has no status yet
            {observedGeneration: '1'} | its status is from an older generation
            {observedGeneration: '2'} | ready
            {conditions: [Ready=True@1]} | its Ready condition is from an older generation
            {conditions: [Ready=True@2]} | ready
            {conditions: [Ready=True@0]} | ready
        ",
        );
    }

    #[test]
    fn conditions_count_by_their_polarity() {
        check(
            "
            {conditions: []} | it has no Ready condition yet
            {conditions: [Ready=Unknown]} | Ready is Unknown
            {conditions: [{type: Ready}]} | Ready is listed
            {conditions: [Ready=False, Ready=True]} | ready
            {conditions: [Ready=True, BackupReady=False, Paused=False]} | ready
            {conditions: [Ready=True, Synced=False/Denied]} | Denied
            {conditions: [Ready=True, Reconciling=True]} | Reconciling is True
            {conditions: [Available=True, RollingOut=True/RollingOut]} | RollingOut
            {conditions: [Available=True, ScalingDown=False/NotScalingDown]} | ready
            {conditions: [Available=True, Degraded=True]} | Degraded is True
            {conditions: [Available=True, Progressing=True/Upgrade]} | Upgrade
            {conditions: [Available=True, Progressing=True/NewReplicaSetAvailable]} | ready
            {conditions: [Available=True, Progressing=False/Aborted]} | Aborted
            {conditions: [Available=True, Progressing=False/AsExpected]} | ready
            {conditions: [Accepted=True, ResolvedRefs=False]} | ResolvedRefs is False
            {conditions: [Configured=True, Deployed=False]} | Deployed is False
            {conditions: [NotReady=True]} | NotReady is True
            {conditions: [Degraded=False]} | ready
            {conditions: [Created=True, Running=True]} | it has no Ready condition yet
            {conditions: [Created=True, Running=False, Succeeded=True]} | ready
            {conditions: [RecommendationProvided=True]} | ready
            {conditions: [{type: éError, status: 'True'}]} | éError is True
        ",
        );
    }

    #[test]
    fn only_a_definite_sign_is_a_failure() {
        check(
            "
            {conditions: [Ready=False/Broken]} | Broken
            {conditions: [Ready=False, Stalled=True/Quota]} | failed: Quota
            {conditions: [Stalled=True/Quota@1]} | Quota
            {conditions: [Failed=True/BackoffLimit]} | failed: BackoffLimit
            {conditions: [Ready=False/Retrying, Failed=True]} | Retrying
            {phase: Failed, message: no disk} | failed: phase is Failed: no disk
            {phase: Failed, observedGeneration: 1} | its status is from an older generation
            {phase: Failed, conditions: [Ready=True]} | phase is Failed
            {phase: Error} | phase is Error
            {members: [{state: Failed}]} | state is Failed
        ",
        );
    }

    #[test]
    fn a_kind_that_runs_to_an_end_is_not_ready_while_it_runs() {
        let live = object("kind: DatabaseMigration, status: {phase: Running}");
        assert_eq!(words(judge(&live)), "phase is Running");
    }

    #[test]
    fn phases_flags_and_counts_are_read() {
        check("
            {phase: Running} | ready
            Pending | status is Pending
            {state: CREATE_IN_PROGRESS} | state is CREATE_IN_PROGRESS
            {phase: Handshake} | phase is Handshake
            {phase: Handshake, conditions: [Ready=True]} | ready
            {phase: Ready, health: yellow} | health is yellow
            {health: {status: Degraded}} | health is Degraded
            {clusterState: Upgrading} | clusterState is Upgrading
            {lastBackupState: Failed} | ready
            {ready: false} | ready is false
            {applied: false} | applied is false
            {readyReplicas: 3, upToDateReplicas: 1} | upToDateReplicas is 1 of 3
            {error: no route} | error: no route
            {phase: Running, readyReplicas: 2} | readyReplicas is 2 of 3
            {replicas: 3, updatedReplicas: 3} | readyReplicas is 0 of 3
            {readyReplicas: 3, updatedReplicas: 3} | ready
            {availableNodes: 1, expectedNodes: 2} | availableNodes is 1 of 2
            {ancestors: [{conditions: [Accepted=True]}, {conditions: [Accepted=False]}]} | Accepted is False
            {url: x} | ready
        ");
    }
}
