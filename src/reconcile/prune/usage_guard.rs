//! Holds a ConfigMap, Secret, ServiceAccount or class that a pod needs, or that a workload will start a pod with.

use futures::future::try_join_all;
use serde_json::Value;

use super::{
    guard::{Consumer, Guard, GuardResult},
    owners,
};
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Key, Kind, Live, apis, pod},
    plan::{
        Hold,
        prune::usage::{self, PullSecrets},
    },
    reconcile::Context,
};

pub async fn check_pods(guard: &Guard<'_>, key: &Key) -> GuardResult {
    if !usage::is_usable(key) {
        return Ok(None);
    }
    let list = list_pods(guard.context, key.namespace());
    let pods = guard.reads.pods.get(key.namespace(), list).await?;
    Ok(remaining_user(guard, &pods, key).await.map(Hold::InUse))
}

pub async fn check_workloads(guard: &Guard<'_>, key: &Key) -> GuardResult {
    if !usage::is_needed_to_start(key) {
        return Ok(None);
    }
    let list = list_workloads(guard.context, key.namespace());
    let workloads = guard.reads.workloads.get(key.namespace(), list).await?;
    let user = remaining_user(guard, &workloads, key).await;
    Ok(user.map(Hold::InTemplate))
}

/// The first user of `key` that this pass's deletes do not take along.
async fn remaining_user(guard: &Guard<'_>, users: &[Consumer], key: &Key) -> Option<Key> {
    for (user, _) in users.iter().filter(|(_, needs)| needs.contains(key)) {
        let is_known = owners::read(guard, std::slice::from_ref(user))
            .await
            .is_ok();
        if !is_known || !guard.cascade.borrow().is_collected(&user.uid) {
            return Some(user.key.clone());
        }
    }
    None
}

async fn list_pods(context: &Context, namespace: Option<&str>) -> Result<Vec<Consumer>, ApiError> {
    let api = apis::pods();
    let query = Query {
        fields: "status.phase!=Succeeded,status.phase!=Failed".into(),
        ..Query::all(&api, namespace, Detail::Whole)
    };
    let mut users = Vec::new();
    let each = |pod: Value| {
        let needs = usage::needs(&pod["spec"], namespace, &PullSecrets::new());
        users.push((Live::new(&api.kind, &pod), needs));
    };
    context.cluster.list_each(&query, each).await?;
    Ok(users)
}

async fn list_workloads(
    context: &Context,
    namespace: Option<&str>,
) -> Result<Vec<Consumer>, ApiError> {
    let lists = usage::WORKLOADS.map(|kind| list_starting_pods(context, kind, namespace));
    let mut workloads = Vec::from_iter(try_join_all(lists).await?.into_iter().flatten());
    if workloads.is_empty() {
        return Ok(Vec::new());
    }
    workloads.extend(unlisted_jobs(context, &workloads).await?);
    let pull_secrets = match namespace {
        Some(_) => pull_secrets(context, namespace).await?,
        None => PullSecrets::new(),
    };
    let mut users = Vec::new();
    for (live, workload) in workloads {
        let namespace = live.key.namespace();
        let manifest = previewed_manifest(context, &live);
        let spec = pod::spec(manifest.as_ref().unwrap_or(&workload));
        let mut needs = usage::needs(spec, namespace, &pull_secrets);
        if let Some(name) = usage::partitioned_revision(&workload) {
            let key = Key::new(&"ControllerRevision.apps".into(), namespace, name);
            if let Some(revision) = get(context, &key).await? {
                needs.extend(usage::needs(
                    pod::spec(&revision["data"]),
                    namespace,
                    &pull_secrets,
                ));
            }
        }
        users.push((live, needs));
    }
    Ok(users)
}

async fn list_starting_pods(
    context: &Context,
    kind: &str,
    namespace: Option<&str>,
) -> Result<Vec<(Live, Value)>, ApiError> {
    let kind = Kind::from(kind);
    let mut workloads = Vec::new();
    let each = |mut workload: Value| {
        // The items of a list carry no kind.
        workload["kind"] = kind.name().into();
        if usage::will_start_pods(&workload) {
            let live = Live::new(&kind, &workload);
            workload["metadata"].take();
            workloads.push((live, workload));
        }
    };
    list(context, &kind, namespace, each).await?;
    Ok(workloads)
}

/// The active Jobs of CronJobs that the lists lack. Some roles allow `get` on Jobs, but not `list`.
async fn unlisted_jobs(
    context: &Context,
    workloads: &[(Live, Value)],
) -> Result<Vec<(Live, Value)>, ApiError> {
    let kind = Kind::from("Job.batch");
    let mut jobs = Vec::new();
    for (cron_job, workload) in workloads {
        for active in pod::items(&workload["status"]["active"]) {
            let name = active["name"].as_str().unwrap_or_default();
            let key = Key::new(&kind, cron_job.key.namespace(), name);
            if active["kind"] == "Job" && workloads.iter().all(|(listed, _)| listed.key != key) {
                let job = get(context, &key).await?.filter(usage::will_start_pods);
                jobs.extend(job.map(|job| (Live::new(&kind, &job), job)));
            }
        }
    }
    Ok(jobs)
}

async fn pull_secrets(context: &Context, namespace: Option<&str>) -> Result<PullSecrets, ApiError> {
    let kind = Kind::from("ServiceAccount");
    let mut pull_secrets = PullSecrets::new();
    let each = |account: Value| {
        let live = Live::new(&kind, &account);
        let account = previewed_manifest(context, &live).unwrap_or(account);
        let names =
            pod::items(&account["imagePullSecrets"]).filter_map(|secret| secret["name"].as_str());
        pull_secrets.insert(live.key.name().into(), names.map(Into::into).collect());
    };
    list(context, &kind, namespace, each).await?;
    Ok(pull_secrets)
}

/// In a preview, the manifest that a real pass would have written over this object by now.
fn previewed_manifest(context: &Context, live: &Live) -> Option<Value> {
    let desired = context.desired();
    let object = desired.get(&live.key)?;
    let is_protected = live.protected && object.directives.protectable;
    let is_written = desired.wants(&live.key) && !is_protected;
    (context.is_preview() && is_written).then(|| object.value())
}

async fn list(
    context: &Context,
    kind: &Kind,
    namespace: Option<&str>,
    each: impl FnMut(Value),
) -> Result<(), ApiError> {
    let api = context.api_of(kind);
    let Some(api) = api else { return Ok(()) };
    let query = Query::all(&api, namespace, Detail::Whole);
    match context.cluster.list_each(&query, each).await {
        Err(error) if !is_out_of_reach(&error) => Err(error),
        _ => Ok(()),
    }
}

async fn get(context: &Context, key: &Key) -> Result<Option<Value>, ApiError> {
    let api = context.api_of(&key.kind());
    let Some(api) = api else { return Ok(None) };
    match context.cluster.get(&api, key).await {
        Err(error) if is_out_of_reach(&error) => Ok(None),
        found => found,
    }
}

/// Roles that allow only the list of pods must still prune, so a kind that they leave out is skipped.
/// So is a custom kind whose CRD was deleted after discovery.
fn is_out_of_reach(error: &ApiError) -> bool {
    matches!(error.cause, Cause::Forbidden | Cause::NotServed)
}
