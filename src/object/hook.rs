//! The hook annotations of Helm and Argo CD.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Key,
    json::non_empty,
    marks,
    order::{self, InvalidOrder},
};

const HELM: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const HELM_TESTS: [&str; 3] = ["test", "test-success", "test-failure"];
const ARGO: &str = "argocd.argoproj.io/hook";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

/// When a hook runs. Records store these names.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum HookEvent {
    PreInstall,
    PreUpgrade,
    PreRollback,
    /// Argo CD's: in the hook's wave, after the wave's objects are applied.
    Sync,
    PostInstall,
    PostUpgrade,
    PostRollback,
    /// Argo CD's: when the revision has failed.
    SyncFail,
    PreDelete,
    PostDelete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// Empty for one that never runs, such as Argo CD's `Skip`.
    pub events: BTreeSet<HookEvent>,
    pub weight: i32,
    pub tool: HookTool,
    /// Whether it has `generateName` in place of a name.
    pub is_generated: bool,
    pub delete_before_creation: bool,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
}

/// The tool whose rules a hook follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookTool {
    /// Waits only for Jobs and Pods. Delete policies act at the end of each event, by the hook's own result.
    Helm,
    /// Waits for every kind. Delete policies act at the end of the sync, by its result.
    ArgoCd,
}

/// The annotation on a hook's Job or Pod that says which run it belongs to. A lost record is rebuilt from these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunMark {
    /// The id of the run in the record.
    pub id: String,
    pub hook: Key,
    pub event: HookEvent,
    /// The hash of the bundle.
    pub bundle: String,
}

impl RunMark {
    pub fn read(metadata: &Value) -> Option<Self> {
        marks::read_json(metadata, marks::HOOK_RUN)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHook {
    #[error(
        "{HELM} has the unknown event {0:?}; use pre- or post- with install, upgrade, rollback or delete"
    )]
    HelmEvent(String),
    #[error(
        "{ARGO} has the unknown event {0:?}; use PreSync, Sync, PostSync, SyncFail, PreDelete, PostDelete or Skip"
    )]
    ArgoEvent(String),
    #[error("{HELM_WEIGHT} is {0:?}; write a whole number in quotes, such as \"-5\"")]
    Weight(String),
    #[error(transparent)]
    Wave(#[from] InvalidOrder),
}

impl Hook {
    /// `None` for an ordinary object.
    pub fn read(metadata: &Value) -> Result<Option<Self>, InvalidHook> {
        // Argo CD ignores Helm's events on an object that has its own.
        let (tool, annotation) = match words(metadata, ARGO).next() {
            Some(_) => (HookTool::ArgoCd, ARGO),
            None => (HookTool::Helm, HELM),
        };
        // `crd-install` is Helm 2's way to install a CRD first, which the phases do anyway.
        let named = Vec::from_iter(words(metadata, annotation).filter(|it| *it != "crd-install"));
        if named.is_empty() {
            return Ok(None);
        }
        let mut events = BTreeSet::new();
        for word in named {
            events.extend(match tool {
                HookTool::Helm => helm_events(word)?,
                HookTool::ArgoCd => argo_events(word)?,
            });
        }
        let written = words(metadata, HELM_POLICY).chain(words(metadata, ARGO_POLICY));
        let policies = Vec::from_iter(written.filter_map(DeletePolicy::read));
        Ok(Some(Self {
            events,
            weight: read_weight(metadata, tool)?,
            tool,
            is_generated: metadata["name"].is_null(),
            // This is the default of both tools.
            delete_before_creation: policies.is_empty()
                || policies.contains(&DeletePolicy::BeforeCreation),
            delete_on_success: policies.contains(&DeletePolicy::Succeeded),
            delete_on_failure: policies.contains(&DeletePolicy::Failed),
        }))
    }

    /// A message for each delete policy that is unknown. Both tools ignore those.
    pub fn warnings(metadata: &Value) -> Vec<String> {
        let in_annotation = |annotation: &'static str, known: &'static str| {
            let unknown = words(metadata, annotation).filter(|it| DeletePolicy::read(it).is_none());
            unknown.filter(|_| Self::is_marked(metadata)).map(move |word| format!("{annotation} has the unknown policy {word:?}, which is ignored; use {known}"))
        };
        let of_helm = "before-hook-creation, hook-succeeded or hook-failed";
        let of_argo = "BeforeHookCreation, HookSucceeded or HookFailed";
        in_annotation(HELM_POLICY, of_helm)
            .chain(in_annotation(ARGO_POLICY, of_argo))
            .collect()
    }

    /// Whether Helm or Argo CD would delete the hook's object between one successful release and the next.
    pub fn is_disposable(&self) -> bool {
        self.delete_before_creation || self.delete_on_success
    }

    /// Whether its delete policies act at the end of the sync, and not at the end of this event.
    pub fn lasts_for_sync(&self, event: HookEvent) -> bool {
        self.tool == HookTool::ArgoCd && event.is_of_sync()
    }

    /// Whether the object says that it is a hook of either tool.
    pub fn is_marked(metadata: &Value) -> bool {
        words(metadata, HELM).next().is_some() || words(metadata, ARGO).next().is_some()
    }

    /// Whether it is a Helm hook that only `helm test` runs.
    pub fn is_test(metadata: &Value) -> bool {
        let events = metadata["annotations"][HELM].as_str();
        let is_test = |event: &str| HELM_TESTS.contains(&event.trim());
        events.is_some_and(|events| events.split(',').all(is_test))
    }
}

#[derive(PartialEq, Eq)]
enum DeletePolicy {
    BeforeCreation,
    Succeeded,
    Failed,
}

impl DeletePolicy {
    fn read(word: &str) -> Option<Self> {
        match word.to_ascii_lowercase().replace('-', "").as_str() {
            "beforehookcreation" => Some(Self::BeforeCreation),
            "hooksucceeded" => Some(Self::Succeeded),
            "hookfailed" => Some(Self::Failed),
            _ => None,
        }
    }
}

/// Whether a hook of this kind runs to an end, which is waited for.
pub fn runs_to_completion(kind: &str) -> bool {
    matches!(kind, "Job.batch" | "Pod")
}

fn words<'a>(metadata: &'a Value, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = metadata["annotations"][annotation].as_str();
    marks::words(text.unwrap_or_default())
}

fn helm_events(word: &str) -> Result<&'static [HookEvent], InvalidHook> {
    Ok(match word.to_ascii_lowercase().as_str() {
        "pre-install" => &[HookEvent::PreInstall],
        "post-install" => &[HookEvent::PostInstall],
        "pre-upgrade" => &[HookEvent::PreUpgrade],
        "post-upgrade" => &[HookEvent::PostUpgrade],
        "pre-rollback" => &[HookEvent::PreRollback],
        "post-rollback" => &[HookEvent::PostRollback],
        "pre-delete" => &[HookEvent::PreDelete],
        "post-delete" => &[HookEvent::PostDelete],
        event if HELM_TESTS.contains(&event) => &[],
        _ => return Err(InvalidHook::HelmEvent(word.into())),
    })
}

fn argo_events(word: &str) -> Result<&'static [HookEvent], InvalidHook> {
    Ok(match word {
        "PreSync" => &[HookEvent::PreInstall, HookEvent::PreUpgrade],
        "Sync" => &[HookEvent::Sync],
        "PostSync" => &[HookEvent::PostInstall, HookEvent::PostUpgrade],
        "SyncFail" => &[HookEvent::SyncFail],
        "PreDelete" => &[HookEvent::PreDelete],
        "PostDelete" => &[HookEvent::PostDelete],
        "Skip" => &[],
        _ => return Err(InvalidHook::ArgoEvent(word.into())),
    })
}

/// A Helm hook is ordered by its weight. An Argo CD hook is ordered by its wave, or else by Helm's weight.
fn read_weight(metadata: &Value, tool: HookTool) -> Result<i32, InvalidHook> {
    let text = non_empty(&metadata["annotations"][HELM_WEIGHT]);
    let parse = |text: &str| {
        text.trim()
            .parse()
            .or(Err(InvalidHook::Weight(text.into())))
    };
    let weight = text.map(parse).transpose()?;
    let wave = match tool {
        HookTool::Helm => None,
        HookTool::ArgoCd => order::read_wave(metadata)?,
    };
    Ok(wave.or(weight).unwrap_or_default())
}

impl HookEvent {
    /// Whether it is part of an install or an upgrade.
    pub fn is_of_sync(self) -> bool {
        matches!(
            self,
            Self::PreInstall
                | Self::PreUpgrade
                | Self::Sync
                | Self::PostInstall
                | Self::PostUpgrade
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_weights_and_policies_of_both_tools_are_read() {
        let wave = "argocd.argoproj.io/sync-wave";
        for (annotations, expected) in [
            (json!({}), "no hook"),
            (json!({HELM: ""}), "no hook"),
            (json!({HELM: "crd-install"}), "no hook"),
            (
                json!({HELM: "Pre-Upgrade, pre-install,test,"}),
                "pre-install pre-upgrade; 0",
            ),
            (
                json!({HELM: "pre-delete", HELM_WEIGHT: "-5", wave: "2"}),
                "pre-delete; -5",
            ),
            (
                json!({HELM: "post-install", HELM_POLICY: "before-hook-creation,hook-succeeded"}),
                "post-install; 0; success",
            ),
            (
                json!({ARGO: "PreSync", HELM: "pre-delete", wave: "2"}),
                "pre-install pre-upgrade; 2",
            ),
            (
                json!({ARGO: "SyncFail", ARGO_POLICY: "HookFailed"}),
                "sync-fail; 0; failure",
            ),
            (json!({ARGO: "Skip"}), "; 0"),
            (json!({HELM: "pre-instal"}), "error"),
            (json!({ARGO: "pre-install"}), "error"),
            (json!({HELM: "pre-install", HELM_WEIGHT: "first"}), "error"),
            (
                json!({HELM: "pre-install", HELM_POLICY: "always"}),
                "pre-install; 0",
            ),
        ] {
            let found = match Hook::read(&json!({"annotations": annotations})) {
                Err(_) => "error".into(),
                Ok(None) => "no hook".into(),
                Ok(Some(hook)) => {
                    let events =
                        Vec::from_iter(hook.events.iter().map(ToString::to_string)).join(" ");
                    let success = if hook.delete_on_success {
                        "; success"
                    } else {
                        ""
                    };
                    let failure = if hook.delete_on_failure {
                        "; failure"
                    } else {
                        ""
                    };
                    format!("{events}; {}{success}{failure}", hook.weight)
                }
            };
            assert_eq!(found, expected, "{annotations}");
        }
    }
}
