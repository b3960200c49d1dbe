//! Why an object is in its state.

use std::sync::Arc;

use itertools::Itertools;

use crate::{
    inventory::{Claim, JobRun},
    object::{HookEvent, Key, Kind, marks},
    plan::{
        Drift, Hold, RequestFailure,
        short_list::{first_few, some_fields},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("it is marked syncpod.dev/apply: \"false\"")]
    MarkedNotToApply,
    #[error("it is marked {}", marks::LOCAL_CONFIG)]
    LocalConfig,
    #[error("{}", describe_events(.0))]
    HookOfOtherEvents(Vec<HookEvent>),
    #[error("it is a hook, and --no-hooks is given")]
    HooksAreOff,
    #[error("it would run as a {0} hook")]
    HookWouldRun(HookEvent),
    #[error("it would run as a {0} hook; not checked by the server: {1}")]
    HookUnchecked(HookEvent, NotPreviewed),
    #[error("another object of this revision is refused")]
    RevisionRefused,
    #[error("it is running as a {0} hook")]
    HookRunning(HookEvent),
    #[error("it ran as a {0} hook")]
    HookRan(HookEvent),
    #[error("it is a hook, and has no more to do in this revision")]
    HookDone,
    #[error("the {event} hook failed: {message}")]
    HookFailed { event: HookEvent, message: String },
    #[error("its turn in the release has not come")]
    Gated,
    #[error("it waits for {}", some_of(.0))]
    WaitsFor(Arc<[Key]>),
    #[error("it must pass {0}, which could not be applied")]
    WebhookNotApplied(Key),
    #[error("the API {0} is unavailable; check its APIService")]
    ApiUnavailable(Box<str>),
    #[error("the cluster does not serve {} in {api_version}", kind.name())]
    OptionalKindNotServed { kind: Kind, api_version: Box<str> },
    #[error("the cluster does not serve {} in {api_version}; {}", kind.name(), advice_on_versions(served))]
    KindNotServed {
        kind: Kind,
        api_version: Box<str>,
        /// The versions of the kind that it does serve.
        served: Vec<String>,
    },
    #[error("{0} still holds a placeholder; give it a value with a translation")]
    Placeholder(Box<str>),
    #[error("that name is taken by the set's own bookkeeping; rename the object")]
    ReservedName,
    #[error("the set's record does not cover it, so it could not be pruned later")]
    NotInRecord,
    #[error("this process is a standby")]
    Standby,
    #[error("the set is paused")]
    Paused,

    #[error("it belongs to {claim}")]
    OwnedBy { claim: Claim, can_be_taken: bool },
    #[error("it belongs to {claim}, and is not shared because the manifests differ{}", in_field(field.as_deref()))]
    ManifestsDiffer { claim: Claim, field: Option<String> },
    #[error("shared with {0}")]
    SharedWith(Claim),
    #[error("an object of that name exists and is not ours")]
    NameInUse,
    #[error("taken from {0}")]
    TakenFrom(Claim),
    #[error("it is terminating; it will be created again once it is gone")]
    Terminating,
    #[error("it is marked as protected")]
    Protected,
    #[error("its Namespace is marked as protected")]
    ProtectedByNamespace,
    #[error("it is not written, because its manifest has {0}")]
    ManifestMarked(&'static str),
    #[error("it is not written, because the live object has {0}")]
    LiveMarked(&'static str),
    #[error("{0}")]
    Drifted(Drift),
    #[error("it keeps being changed: {0}")]
    Contested(Drift),
    #[error("{} not updated, because that config is not what is live", .0.join(", "))]
    ChecksumsWithheld(Vec<String>),
    #[error("the server did not store {}; a feature gate may be off, or a webhook removes that", some_fields(.0))]
    NotStored(Vec<String>),
    /// A Job that has run and is gone.
    #[error("{}", describe_run(.0))]
    JobRan(JobRun),

    #[error("an immutable field changed")]
    ImmutableFieldChanged,
    #[error("{message}; {}{}", differences(fields), advice_on_recreation(*holds_data))]
    Immutable {
        message: String,
        /// Where the manifest differs, if the server's message does not say.
        fields: Vec<String>,
        holds_data: bool,
    },
    #[error("it cannot be updated, and is not recreated: {0}")]
    RecreationHeld(Hold),
    #[error("it cannot be updated, and is not recreated: its replacement was refused: {0}")]
    ReplacementRefused(RequestFailure),
    #[error("it cannot be updated, and is not recreated: {0} has the cluster IP that it asks for")]
    AddressTaken(Key),
    #[error(
        "it cannot be updated, and is not recreated: its replacement exceeds a quota, and the quotas could not be read: {0}"
    )]
    QuotasUnreadable(RequestFailure),
    #[error("it was deleted for recreation, but its finalizers have yet to run")]
    RecreationAwaitsFinalizers,
    #[error("it was deleted for recreation and put back as it was{}, because its replacement was refused: {refusal}", if *suspended { ", but suspended so that it does not run again" } else { "" })]
    PutBack {
        refusal: RequestFailure,
        suspended: bool,
    },
    #[error(
        "it was deleted for recreation, and is gone: its replacement was refused: {refusal}; and so was the original: {second}"
    )]
    NotPutBack {
        refusal: RequestFailure,
        second: RequestFailure,
    },

    #[error("{0}")]
    Held(Hold),
    #[error("its finalizers have yet to run{}", after_colon(.0))]
    AwaitsFinalizers(Vec<Box<str>>),
    #[error("it stays on the cluster without our marks")]
    Released,
    #[error("it stays on the cluster without our marks, because of its {0}")]
    Kept(&'static str),
    #[error("it stays on the cluster for {0}")]
    LeftTo(Claim),
    #[error("it moves to the set {0}")]
    MovesTo(Arc<str>),
    #[error("it has moved to the set {0}")]
    HasMoved(Arc<str>),

    #[error("a rollback, a retry or a newer release has replaced this revision")]
    Superseded,
    #[error("its revision is not recorded yet")]
    NotRecorded,
    #[error("a rollback leaves an object of this kind as it is")]
    KeptByRollback,
    #[error(
        "it is not restored, because the history has no copy of its Secret values; apply the bundle of that revision"
    )]
    NoCopy,
    #[error(
        "it is gone, and the history has no copy of its Secret values; apply the bundle of that revision"
    )]
    NoCopyToRestore,
    #[error("the history has no copy of its Secret values; give the bundle with -f")]
    NoCopyToApply,

    #[error("its pods restart")]
    Restarts,
    #[error("not compared, because this account may not read it")]
    NotReadable,
    #[error("only our marks")]
    OnlyMarksChange,
    #[error("not checked by the server: {0}")]
    NotPreviewed(NotPreviewed),

    #[error("{0}")]
    RequestFailed(RequestFailure),
    #[error("{failure}; the cause is {orphan}, which has left the bundle and is held")]
    RefusedByOrphan {
        failure: RequestFailure,
        orphan: Key,
    },
    /// The words of a status that another process wrote, such as a SyncTarget's.
    #[error("{0}")]
    Reported(String),
}

/// Why a dry run cannot check a write.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotPreviewed {
    #[error("this account may only read")]
    ReadOnly,
    #[error("its kind is not served yet")]
    KindNotServedYet,
    #[error("its CRD changes first")]
    DefinitionChanges,
    #[error(
        "its managedFields name a version that its CRD has dropped or that lacks one of its fields, and are repaired first"
    )]
    StaleManagedFields,
    /// The server's message, which names an object that an earlier step would create.
    #[error("{0}")]
    NeedsEarlierWrite(String),
}

impl Reason {
    /// Whether a preview has found that this hook would run.
    pub fn is_hook_run(&self) -> bool {
        matches!(self, Self::HookWouldRun(_) | Self::HookUnchecked(..))
    }

    /// Whether trying again soon may give another result.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::RequestFailed(failure)
            | Self::ReplacementRefused(failure)
            | Self::QuotasUnreadable(failure) => failure.transient,
            Self::Held(hold) => hold.is_transient(),
            _ => false,
        }
    }

    /// The failed request behind this reason.
    pub fn failure(&self) -> Option<&RequestFailure> {
        match self {
            Self::RequestFailed(failure)
            | Self::ReplacementRefused(failure)
            | Self::RefusedByOrphan { failure, .. }
            | Self::NotPutBack {
                refusal: failure, ..
            }
            | Self::QuotasUnreadable(failure) => Some(failure),
            Self::Held(hold) | Self::RecreationHeld(hold) => hold.failure(),
            _ => None,
        }
    }
}

fn advice_on_versions(served: &[String]) -> String {
    match served {
        [] => "install its CRD, or mark the object syncpod.dev/if-served: \"true\"".into(),
        _ => format!("use {}", served.join(" or ")),
    }
}

fn in_field(field: Option<&str>) -> String {
    field
        .map(|field| format!(" in {field}"))
        .unwrap_or_default()
}

fn differences(fields: &[String]) -> String {
    match fields {
        [] => String::new(),
        _ => format!("the manifest differs in {}; ", fields.join(", ")),
    }
}

fn advice_on_recreation(holds_data: bool) -> String {
    let mark = marks::RECREATE.name();
    match holds_data {
        true => "an object of this kind is never recreated, so replace it by hand".into(),
        false => format!("to have it deleted and created again, mark it {mark}: \"true\""),
    }
}

fn describe_run(run: &JobRun) -> String {
    match run.succeeded {
        Some(true) => "it succeeded, and its TTL removed it".into(),
        Some(false) => format!("it failed, and its TTL removed it: {}", run.message),
        None => "it ran and is gone; its outcome is unknown".into(),
    }
}

fn describe_events(events: &[HookEvent]) -> String {
    match events {
        [] => "it is a hook that never runs".into(),
        _ => format!("it is a {} hook", events.iter().join(", ")),
    }
}

pub fn some_of(keys: &[Key]) -> String {
    first_few(keys.iter().map(Key::as_str), 3)
}

fn after_colon(names: &[Box<str>]) -> String {
    match names {
        [] => String::new(),
        _ => format!(": {}", names.join(", ")),
    }
}
