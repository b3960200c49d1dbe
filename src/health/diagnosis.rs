//! Says in words why a workload's pods do not come up, and what still serves.

use std::fmt;

use serde_json::Value;

use super::{
    condition::Condition,
    trouble::{describe_unobserved, is_unobserved, node_trouble, pod_trouble, rollout_trouble},
};
use crate::object::{
    Key, NotReady,
    json::{is_terminating, non_empty},
    pod::{self, items, statuses},
    secret::Redactor,
};

/// The reasons for waiting whose messages come from the kubelet alone. Any other may quote the
/// container's command, its environment or the output of a lifecycle hook.
const KUBELET_REASONS: [&str; 8] = [
    "ContainerCreating",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "PodInitializing",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    /// Such as `new pod api-7fd6 cannot pull image X`. It stays the same from one try to the next.
    pub summary: Option<String>,
    /// The words of the kubelet or the scheduler.
    pub detail: Option<String>,
    /// In place of `detail`, a message that may quote a Secret. It is not displayed until it is masked.
    pub start_error: Option<String>,
    of_node: Option<String>,
    /// The words of the workload's controller.
    of_controller: Option<String>,
    old_pods_serving: usize,
    /// False for pods that may only be starting.
    pub is_fault: bool,
    pub is_suspended: bool,
    /// The pod that the summary is about.
    pub pod: Option<UnreadyPod>,
    pub crash: Option<Crash>,
    /// The masked end of the crash's log, where it is to be shown.
    pub log: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnreadyPod {
    pub key: Key,
    pub node: Option<String>,
    /// The Secrets that its containers can read.
    pub secrets: Vec<Key>,
}

/// A container that has ended with an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    pub container: String,
    pub exit_code: i64,
    /// Whether it runs again, so that the log of the crash is the previous one.
    pub is_restarted: bool,
    /// The end of its log, not masked, if that was read before the pod was deleted.
    pub kept_log: Option<String>,
}

impl Crash {
    pub const LOG_LINES: usize = 10;
}

impl Diagnosis {
    /// For a workload whose controller says why it cannot create a pod.
    pub fn refused_pod(words: &str) -> Self {
        Self {
            of_controller: Some(format!("its controller cannot create a pod: {words}")),
            is_fault: true,
            ..Self::default()
        }
    }

    /// A message of the cluster may quote a manifest.
    pub fn scrub(&mut self, redactor: &Redactor) {
        for words in [&mut self.detail, &mut self.of_controller] {
            *words = words.as_deref().map(|words| redactor.scrub(words));
        }
    }

    /// `redactor` must know the values of all of the pod's Secrets.
    pub fn show_start_error(&mut self, redactor: &Redactor) {
        if let Some(error) = &self.start_error {
            self.detail = Some(redactor.scrub(error));
        }
    }

    /// Adds the state of the pod's Node, which is `None` if it does not exist.
    pub fn add_node(&mut self, name: &str, node: Option<&Value>) {
        self.of_node = node_trouble(node).map(|trouble| format!("the node {name} {trouble}"));
        self.is_fault |= self.of_node.is_some();
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_pod = self.summary.as_ref().map(|summary| match &self.detail {
            Some(detail) => format!("{summary} ({detail})"),
            None => summary.clone(),
        });
        let serving = match self.old_pods_serving {
            0 => None,
            1 => Some("1 old pod still serves".into()),
            count => Some(format!("{count} old pods still serve")),
        };
        let (of_node, of_controller) = (self.of_node.clone(), self.of_controller.clone());
        let parts = [of_pod, of_node, of_controller, serving];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

/// Takes a workload's pods one at a time, and keeps the diagnosis of the pod with the highest [`Rank`].
pub struct PodSurvey<'a> {
    /// A workload, or a Pod that stands for itself.
    workload: &'a Value,
    old_pods_serving: usize,
    worst: Option<(Rank, Diagnosis)>,
}

/// In order of weight: the pod has a fault, it is not terminating, it is not known to be old, and its creation time.
type Rank = (bool, bool, bool, String);

impl<'a> PodSurvey<'a> {
    pub fn new(workload: &'a Value) -> Self {
        Self {
            workload,
            old_pods_serving: 0,
            worst: None,
        }
    }

    /// The diagnosis of an unready pod with an outdated template, which a StatefulSet's controller never replaces.
    /// `command` deletes the pod.
    pub fn stuck(pod: &Value, command: &str) -> Option<Diagnosis> {
        // Without its workload, the pod is called neither old nor new.
        let mut survey = PodSurvey::new(&Value::Null);
        survey.add(pod);
        Some(Diagnosis {
            of_controller: Some(format!(
                "its template is no longer wanted, and Kubernetes does not replace it: a sync that waits and may delete pods does, or run {command}"
            )),
            is_fault: true,
            ..survey.diagnosis()?
        })
    }

    pub fn add(&mut self, pod: &Value) {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let runs_to_end = matches!(self.workload["kind"].as_str(), Some("Job" | "Pod"));
        let is_over =
            status["phase"] == "Succeeded" || (status["phase"] == "Failed" && !runs_to_end);
        if is_over {
            return;
        }
        let is_new = is_new(self.workload, pod);
        let stays = !is_terminating(pod);
        if stays && Condition::find_true(status, "Ready").is_some() {
            self.old_pods_serving += usize::from(is_new == Some(false));
            return;
        }
        let fault = stays.then(|| fault(pod, runs_to_end)).flatten();
        let is_fault = fault.is_some();
        let (what, crash) = fault.unwrap_or_else(|| (delay(pod), None));
        let created = metadata["creationTimestamp"].as_str().unwrap_or_default();
        let rank = (is_fault, stays, is_new != Some(false), created.to_owned());
        if self.worst.as_ref().is_some_and(|(worst, _)| *worst >= rank) {
            return;
        }
        let age = is_new.map_or("", |is_new| if is_new { "new " } else { "old " });
        let name = metadata["name"].as_str().unwrap_or_default();
        let key = |kind: &str, name| Key::new(&kind.into(), metadata["namespace"].as_str(), name);
        let configs = pod::configs(&pod["spec"]).into_iter();
        let secrets = configs.filter(|(kind, _)| *kind == "Secret");
        let mut reasons = statuses(pod).filter_map(|it| it["state"]["waiting"]["reason"].as_str());
        let trouble = pod_trouble(pod).filter(|_| stays);
        let (detail, start_error) = match reasons.all(|it| KUBELET_REASONS.contains(&it)) {
            true => (trouble, None),
            false => (None, trouble),
        };
        let diagnosis = Diagnosis {
            summary: Some(format!("{age}pod {name} {what}")),
            detail,
            start_error,
            is_fault,
            pod: Some(UnreadyPod {
                key: key("Pod", name),
                node: non_empty(&pod["spec"]["nodeName"]).map(Into::into),
                secrets: secrets.map(|(kind, name)| key(kind, name)).collect(),
            }),
            crash,
            ..Diagnosis::default()
        };
        self.worst = Some((rank, diagnosis));
    }

    /// `None` if neither the pods nor the controller say anything.
    pub fn diagnosis(self) -> Option<Diagnosis> {
        if self.workload["kind"] == "Job" && self.workload["spec"]["suspend"] == true {
            return Some(Diagnosis {
                of_controller: Some(NotReady::JobSuspended.to_string()),
                is_suspended: true,
                ..Diagnosis::default()
            });
        }
        // Until the controller has seen the latest spec, the pods and conditions describe an earlier one.
        if is_unobserved(self.workload) {
            return Some(Diagnosis {
                of_controller: Some(describe_unobserved(self.workload)),
                ..Diagnosis::default()
            });
        }
        let of_pod = self.worst.map(|(_, diagnosis)| diagnosis);
        let has_lost_log = of_pod.as_ref().is_none_or(|it| it.crash.is_none())
            && Condition::find_true(&self.workload["status"], "Failed").is_some()
            && pod::spec(self.workload)["restartPolicy"] == "OnFailure";
        let lost_log = "Kubernetes has deleted its pod; with restartPolicy: Never the log stays";
        let of_controller =
            rollout_trouble(self.workload).or(has_lost_log.then(|| lost_log.into()));
        let of_pod = of_pod.or(of_controller.as_ref().map(|_| Diagnosis::default()))?;
        Some(Diagnosis {
            is_fault: of_pod.is_fault || of_controller.is_some(),
            of_controller,
            old_pods_serving: self.old_pods_serving,
            ..of_pod
        })
    }

    /// Whether the controller lacks pods, and is one that gives its reason only in an Event.
    pub fn lacks_pods(workload: &Value) -> bool {
        let status = &workload["status"];
        let count = |value: &Value| value.as_u64().unwrap_or(0);
        match workload["kind"].as_str() {
            Some("DaemonSet") => {
                count(&status["currentNumberScheduled"]) < count(&status["desiredNumberScheduled"])
            }
            Some("StatefulSet") => {
                count(&status["replicas"]) < count(&workload["spec"]["replicas"])
            }
            Some("Job") => {
                count(&status["active"]) == 0
                    && !Condition::all(status).iter().any(|it| it.is_true())
            }
            _ => false,
        }
    }
}

/// Whether the pod has the workload's latest template, if the two show that.
fn is_new(workload: &Value, pod: &Value) -> Option<bool> {
    let label = |name| pod["metadata"]["labels"][name].as_str();
    let status = &workload["status"];
    match workload["kind"].as_str()? {
        // Only this condition's message names the newest ReplicaSet.
        "Deployment" => {
            let words = Condition::find(status, "Progressing")?.describe();
            let suffix = format!("-{}\"", label("pod-template-hash")?);
            words.contains('"').then(|| words.contains(&suffix))
        }
        "StatefulSet" => {
            Some(label("controller-revision-hash")? == status["updateRevision"].as_str()?)
        }
        "DaemonSet" => {
            let annotations = &workload["metadata"]["annotations"];
            let latest = annotations["deprecated.daemonset.template.generation"].as_str()?;
            Some(label("pod-template-generation")? == latest)
        }
        _ => None,
    }
}

/// The names of the containers in a list of statuses for which `holds` does, if there are any.
fn names(list: &Value, holds: impl Fn(&Value) -> bool) -> Option<String> {
    let found = items(list).filter(|it| holds(it));
    let names = Vec::from_iter(found.filter_map(|it| it["name"].as_str()));
    (!names.is_empty()).then(|| names.join(", "))
}

fn is_running(container: &Value) -> bool {
    container["state"]["running"].is_object()
}

/// What a pod without a fault is waiting for.
fn delay(pod: &Value) -> String {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    let on_node = non_empty(&spec["nodeName"]).map(|node| format!(" on the node {node}"));
    let on_node = on_node.unwrap_or_default();
    if is_terminating(pod) {
        return format!("is still terminating{on_node}");
    }
    if status["phase"] != "Running" {
        let is_awaited = |it: &Value| is_running(it) && it["ready"] != true;
        return match names(&status["initContainerStatuses"], is_awaited) {
            Some(name) => format!("waits for its init container {name}"),
            None => format!("has not started{on_node}"),
        };
    }
    let unready = |list: &str| names(&status[list], |it| it["ready"] != true);
    if let Some(name) = unready("containerStatuses").or_else(|| unready("initContainerStatuses")) {
        return format!("runs, but its container {name} is not ready");
    }
    let mut gates = items(&spec["readinessGates"]).filter_map(|it| it["conditionType"].as_str());
    match gates.find(|gate| Condition::find_true(status, gate).is_none()) {
        Some(gate) => format!("waits for its readiness gate {gate}"),
        // When a node stops reporting, Kubernetes sets only the Ready condition of its pods to False.
        None => format!("is not ready{on_node}"),
    }
}

fn fault(pod: &Value, runs_to_end: bool) -> Option<(String, Option<Crash>)> {
    let status = &pod["status"];
    if Condition::find(status, "PodScheduled").is_some_and(Condition::is_false) {
        return Some(("cannot be scheduled".into(), None));
    }
    let init = &status["initContainerStatuses"];
    let main = &status["containerStatuses"];
    // The kubelet kills sidecars once the main containers have ended, so a main container's exit code is the cause and
    // comes first.
    let mut unready = items(main)
        .chain(items(init))
        .filter(|it| it["ready"] != true);
    let of_container = unready.find_map(|container| container_fault(pod, container));
    let has_finished = |it: &Value| it["state"]["terminated"]["exitCode"] == 0;
    let of_sidecar = || {
        let (finished, running) = (names(main, has_finished)?, names(main, is_running)?);
        let what = format!(
            "has finished its container {finished}, but its container {running} still runs"
        );
        runs_to_end.then_some((what, None))
    };
    let has_failed = (status["phase"] == "Failed").then(|| ("has failed".into(), None));
    of_container.or_else(of_sidecar).or(has_failed)
}

fn container_fault(pod: &Value, container: &Value) -> Option<(String, Option<Crash>)> {
    let state = &container["state"];
    let what = match non_empty(&state["waiting"]["reason"]) {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            let spec = &pod["spec"];
            let mut declared = items(&spec["initContainers"]).chain(items(&spec["containers"]));
            let declared = declared.find(|it| it["name"] == container["name"])?;
            let image = declared["image"].as_str()?;
            return Some((format!("cannot pull image {image}"), None));
        }
        Some("CrashLoopBackOff") => Some("keeps crashing"),
        None | Some("ContainerCreating" | "PodInitializing") => None,
        Some(_) => return Some(("cannot start".into(), None)),
    };
    let ended = state.get("terminated");
    let ended = ended.unwrap_or(&container["lastState"]["terminated"]);
    // A container that should keep running crashes even with the code 0.
    let exit_code = ended["exitCode"].as_i64();
    let Some(exit_code) = exit_code.filter(|code| *code != 0 || what.is_some()) else {
        return what.map(|what| (what.into(), None));
    };
    let is_final = pod["status"]["phase"] == "Failed"
        || (pod["spec"]["restartPolicy"] == "Never" && state["terminated"].is_object());
    let what = match is_final {
        true => "failed",
        false => "keeps crashing",
    };
    let running = names(&pod["status"]["containerStatuses"], is_running).filter(|_| is_final);
    let running = running.map(|name| format!(", but its container {name} still runs"));
    let why = match ended["reason"] == "OOMKilled" {
        true => ", out of memory",
        false => "",
    };
    let crash = Crash {
        container: container["name"].as_str()?.into(),
        exit_code,
        is_restarted: state.get("running").is_some(),
        kept_log: None,
    };
    let running = running.unwrap_or_default();
    let words = format!("{what} with exit code {exit_code}{why}{running}");
    Some((words, Some(crash)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(text: &str) -> Value {
        serde_yaml::from_str(text).unwrap()
    }

    fn words(workload: &str, pods: &[(&str, &str)]) -> String {
        let workload = yaml(workload);
        let mut survey = PodSurvey::new(&workload);
        for (hash, status) in pods {
            let labels = format!(
                "{{pod-template-hash: {hash}, controller-revision-hash: {hash}, pod-template-generation: {hash}}}"
            );
            survey.add(&yaml(&format!(
                "{{metadata: {{name: {hash}, labels: {labels}}}, spec: {{containers: [{{name: c, image: X}}]}}, status: {{{status}}}}}"
            )));
        }
        let diagnosis = survey.diagnosis();
        diagnosis.map(|it| it.to_string()).unwrap_or_default()
    }

    const READY: &str = "conditions: [{type: Ready, status: 'True'}]";

    #[test]
    fn a_pods_status_becomes_a_sentence() {
        let container = |fields: &str| format!("containerStatuses: [{{name: c, {fields}}}]");
        let ended = "terminated: {exitCode: 3, reason: Error, message: hush}";
        for (status, expected) in [
            (String::new(), "pod p has not started"),
            ("phase: Running".into(), "pod p is not ready"),
            (
                format!("phase: Running, {}", container("state: {running: {}}")),
                "pod p runs, but its container c is not ready",
            ),
            (
                "initContainerStatuses: [{name: i, state: {running: {}}}]".into(),
                "pod p waits for its init container i",
            ),
            (
                "containerStatuses: [{name: c, state: {terminated: {exitCode: 0}}}, {name: s, state: {running: {}}}]".into(),
                "pod p has finished its container c, but its container s still runs",
            ),
            (
                container("state: {waiting: {reason: RunContainerError, message: hush}}"),
                "pod p cannot start",
            ),
            (READY.into(), ""),
            (
                "conditions: [{type: PodScheduled, status: 'False', message: no room}]".into(),
                "pod p cannot be scheduled (no room)",
            ),
            (
                container("state: {waiting: {reason: ErrImagePull}}"),
                "pod p cannot pull image X (container c: ErrImagePull)",
            ),
            (
                container("state: {waiting: {reason: CreateContainerConfigError}}"),
                "pod p cannot start (container c: CreateContainerConfigError)",
            ),
            (
                container(&format!("state: {{running: {{}}}}, lastState: {{{ended}}}")),
                "pod p keeps crashing with exit code 3",
            ),
            (
                container("state: {terminated: {exitCode: 137, reason: OOMKilled}}"),
                "pod p keeps crashing with exit code 137, out of memory (container c: OOMKilled)",
            ),
            (
                format!(
                    "phase: Failed, {}",
                    container(&format!("state: {{{ended}}}"))
                ),
                "pod p failed with exit code 3 (container c: Error)",
            ),
            (
                "phase: Failed, reason: Evicted".into(),
                "pod p has failed (Evicted)",
            ),
        ] {
            assert_eq!(words("kind: Job", &[("p", &status)]), expected, "{status}");
        }
    }

    #[test]
    fn each_workload_tells_its_new_pods_from_its_old_ones() {
        for workload in [
            r#"{kind: Deployment, status: {conditions: [{type: Progressing, status: 'True', message: 'ReplicaSet "api-b" is progressing.'}]}}"#,
            "{kind: StatefulSet, status: {updateRevision: b}}",
            "{kind: DaemonSet, metadata: {annotations: {deprecated.daemonset.template.generation: b}}}",
        ] {
            let pods = [
                ("a", READY),
                ("b", ""),
                ("a", ""),
                ("b", READY),
                ("b", "phase: Failed"),
            ];
            assert_eq!(
                words(workload, &pods),
                "new pod b has not started; 1 old pod still serves"
            );
        }
    }
}
