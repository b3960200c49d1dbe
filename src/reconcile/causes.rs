//! Asks the pods and the controller of a workload or a hook why it is not ready.

use serde_json::Value;

use super::{Context, Mode};
use crate::{
    cluster::{Cluster, Detail, Query},
    health::{Crash, Diagnosis, PodSurvey},
    object::{Key, apis, selector},
    plan::apply::stuck_pod,
    report::{Diagnoses, Problem},
};

pub struct Causes<'a> {
    context: &'a Context,
    /// Its requests do not wait behind those of a pass.
    cluster: Cluster,
}

impl<'a> Causes<'a> {
    pub fn new(context: &'a Context) -> Self {
        let cluster = context.cluster.unqueued();
        Self { context, cluster }
    }

    /// Takes up to three requests for each of the first `limit` problems that may have pods.
    pub async fn find(&self, problems: &[Problem], limit: usize) -> Diagnoses {
        let with_pods = problems.iter().filter_map(|problem| self.subject(problem));
        let mut diagnoses = Diagnoses::new();
        for (key, on_cluster) in with_pods.take(limit) {
            diagnoses.extend(self.diagnose(&on_cluster).await.map(|it| (key.clone(), it)));
        }
        self.mask(diagnoses.values_mut());
        diagnoses
    }

    /// Reads why a hook has failed, before its delete policy or its TTL removes it with its pods.
    pub async fn keep(&self, hook: &Key, on_cluster: &Key) {
        let with_log = self.context.config.mode != Mode::Forever;
        let Some(mut diagnosis) = self.diagnose(on_cluster).await else {
            return;
        };
        self.mask([&mut diagnosis]);
        if let (true, Some(pod), Some(crash)) = (with_log, &diagnosis.pod, &mut diagnosis.crash) {
            let (container, lines) = (&crash.container, Crash::LOG_LINES);
            let log = self
                .cluster
                .log(&pod.key, container, crash.is_restarted, lines);
            crash.kept_log = log.await.ok();
        }
        self.context.outcomes.keep_failed_hook(hook, diagnosis);
    }

    fn mask<'d>(&self, diagnoses: impl IntoIterator<Item = &'d mut Diagnosis>) {
        let desired = self.context.desired();
        let redactor = desired.redactor();
        for diagnosis in diagnoses {
            diagnosis.scrub(&redactor);
            let mut secrets = diagnosis.pod.iter().flat_map(|pod| &pod.secrets);
            if secrets.all(|key| desired.get(key).is_some_and(|it| it.has_content())) {
                diagnosis.show_start_error(&redactor);
            }
        }
    }

    /// The problem's key, and that of the object to ask. They differ for a hook with `generateName`.
    fn subject<'p>(&self, problem: &'p Problem) -> Option<(&'p Key, Key)> {
        let key = problem.key().filter(|key| key.kind_str() != "Service")?;
        let of_hook = self.context.records().read(|record| {
            let mut events = record.revision.as_ref()?.runs.values().rev();
            Some(events.find_map(|runs| runs.get(key))?.object.clone())
        });
        let is_applied = matches!(problem, Problem::NotReady { .. });
        let on_cluster = of_hook.flatten().or(is_applied.then(|| key.clone()))?;
        Some((key, on_cluster))
    }

    /// `None` if the pods and the controller say nothing, or cannot be read.
    async fn diagnose(&self, key: &Key) -> Option<Diagnosis> {
        let api = self.context.api_of(&key.kind())?;
        let workload = self.cluster.get(&api, key).await.ok()??;
        let mut survey = PodSurvey::new(&workload);
        let mut replicas = Vec::new();
        if key.kind_str() == "Pod" {
            survey.add(&workload);
        } else {
            let selector = selector::to_query(workload["spec"].get("selector")?)?;
            let pods = Query::all(&apis::pods(), key.namespace(), Detail::Whole).labelled(selector);
            let add = |pod: Value| {
                survey.add(&pod);
                replicas.extend((key.kind_str() == "StatefulSet.apps").then_some(pod));
            };
            // Without the right to list pods, the controller's Events may still give a cause.
            let _ = self.cluster.list_each(&pods, add).await;
        }
        let stuck = stuck_pod::find(&workload, &replicas).and_then(|pod| {
            let name = pod["metadata"]["name"].as_str()?;
            let pod_key = Key::new(&apis::pods().kind, key.namespace(), name);
            PodSurvey::stuck(pod, &stuck_pod::command(&pod_key))
        });
        let Some(mut diagnosis) = stuck.or_else(|| survey.diagnosis()) else {
            return self.refused_pod(key, &workload).await;
        };
        if let Some(name) = diagnosis.pod.as_ref().and_then(|pod| pod.node.clone()) {
            let api = apis::nodes();
            let key = Key::new(&api.kind, None, &name);
            if let Ok(node) = self.cluster.get(&api, &key).await {
                diagnosis.add_node(&name, node.as_ref());
            }
        }
        Some(diagnosis)
    }

    async fn refused_pod(&self, key: &Key, workload: &Value) -> Option<Diagnosis> {
        let uid = workload["metadata"]["uid"].as_str();
        let uid = uid.filter(|_| PodSurvey::lacks_pods(workload))?;
        let query = Query {
            fields: format!("involvedObject.uid={uid},reason=FailedCreate"),
            ..Query::all(&apis::events(), key.namespace(), Detail::Whole)
        };
        let mut events = Vec::new();
        let listed = self.cluster.list_each(&query, |it: Value| events.push(it));
        listed.await.ok()?;
        let newest = events
            .iter()
            .max_by_key(|it| it["lastTimestamp"].as_str())?;
        Some(Diagnosis::refused_pod(newest["message"].as_str()?))
    }
}
